//! One service for hours: what it takes on disk, and how fast it is read.

use std::{
    ops::Range,
    path::Path,
    sync::{Mutex, PoisonError},
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use profiler_bench::{
    report::Report,
    timing::{in_parallel, percentile, timed, unix_seconds},
};
use rustc_hash::FxHashSet;

use crate::{
    baseline::Baseline,
    fleet::{Fleet, OPERATORS, WINDOW_SECONDS, service_name},
    process::Server,
    targets,
};

const SENDERS: usize = 4;
const OPERATOR_QUERIES: usize = 200;
const SERVICE_QUERIES: usize = 20;
/// Each range ends at some window within this many of the last, so that it seldom fits the slots of the rollups.
const ENDS: u64 = 30;

/// What was sent, for the answers to be checked against.
#[derive(Default)]
struct Sent {
    /// For each window, the time of each operator and then of all other threads.
    totals: Vec<[u64; OPERATORS.len() + 1]>,
    series: FxHashSet<u64>,
    stacks: FxHashSet<u64>,
    entries: usize,
}

struct History<'a> {
    server: &'a Server,
    baseline: Baseline,
    fleet: &'a Fleet,
    /// When window 0 starts.
    origin: u64,
    windows: u64,
    sent: Sent,
}

pub fn measure(
    program: &Path,
    folder: &Path,
    fleet: &Fleet,
    hours: u64,
    report: &mut Report,
) -> Result<()> {
    let server =
        Server::start(program, folder, &["--window-retention", "48h", "--rollup-delay", "2s"])?;
    let (end, windows) = ((unix_seconds() / 3600 - 1) * 3600, hours * 3600 / WINDOW_SECONDS);
    let sent =
        Sent { totals: vec![Default::default(); usize::try_from(windows)?], ..Sent::default() };
    let baseline = Baseline::new(&server)?;
    let mut history =
        History { server: &server, baseline, fleet, origin: end - hours * 3600, windows, sent };

    eprintln!("Loading {hours} hours of one service");
    let (hour, tenth) = (3600 / WINDOW_SECONDS, windows / 10);
    let narrow = hour.min(tenth - ENDS);
    history.load(windows - tenth..windows)?;
    let before = percentile(&history.time_operators(narrow)?, 50);
    history.load(0..windows - tenth)?;
    let after = percentile(&history.time_operators(narrow)?, 50);
    report.row(
        targets::TEN_TIMES,
        format!(
            "{:.2} times: {:.0} ms, then {:.0} ms, for {} minutes of an operator",
            after / before,
            before * 1e3,
            after * 1e3,
            narrow / 6
        ),
        after <= 1.5 * before,
    );

    let times = history.time_operators(hour)?;
    let [median, p95] = [50, 95].map(|percent| percentile(&times, percent) * 1e3);
    report.row(
        targets::OPERATOR,
        format!("{p95:.0} ms at p95; median {median:.0} ms"),
        p95 <= 100.0,
    );
    history.report_service(hours, report)?;
    history.report_disk(hours, report)
}

impl History<'_> {
    fn load(&mut self, windows: Range<u64>) -> Result<()> {
        let Self { server, baseline, fleet, origin, sent, .. } = self;
        let sent = Mutex::new(sent);
        in_parallel(SENDERS, (windows.end - windows.start) * fleet.nodes, |item| {
            let number = windows.start + item / fleet.nodes;
            let window = fleet.window(item % fleet.nodes, number, *origin);
            server.upload(&window.batch.encode())?;
            baseline.load(&Baseline::encode(&window))?;
            let mut sent = sent.lock().unwrap_or_else(PoisonError::into_inner);
            sent.entries += window.entries.len();
            for entry in window.entries.into_iter().filter(|it| it.is_time) {
                sent.totals[usize::try_from(number)?][entry.thread.min(OPERATORS.len())] +=
                    entry.value;
                sent.series.insert(entry.series);
                sent.stacks.insert(entry.stack);
            }
            Ok(())
        })?;
        server.await_rollups(unix_seconds())?;
        // Autovacuum and the checkpointer would do the same within minutes, but in the middle of the measurements.
        server.session()?.run("VACUUM ANALYZE")?;
        server.session()?.run("CHECKPOINT")
    }

    fn seconds(&self, windows: &Range<u64>) -> Range<u64> {
        self.origin + windows.start * WINDOW_SECONDS..self.origin + windows.end * WINDOW_SECONDS
    }

    fn total(&self, windows: &Range<u64>, threads: Range<usize>) -> Result<u64> {
        let totals =
            &self.sent.totals[usize::try_from(windows.start)?..usize::try_from(windows.end)?];
        Ok(totals.iter().flat_map(|window| &window[threads.clone()]).sum())
    }

    /// The same queries in the same order, whenever it is called.
    fn time_operators(&self, length: u64) -> Result<Vec<f64>> {
        let mut random = Rng::with_seed(length);
        let query = |_| {
            let (operator, end) =
                (random.usize(..OPERATORS.len()), self.windows - random.u64(..ENDS));
            let selector =
                format!("{{job=\"{}\",operator=\"{}\"}}", service_name(0), OPERATORS[operator]);
            let windows = end - length..end;
            self.server.time_graph(
                &selector,
                &self.seconds(&windows),
                self.total(&windows, operator..operator + 1)?,
            )
        };
        (0..OPERATOR_QUERIES).map(query).collect()
    }

    fn report_service(&self, hours: u64, report: &mut Report) -> Result<()> {
        let (selector, all) =
            (format!("{{service_name=\"{}\"}}", service_name(0)), 0..OPERATORS.len() + 1);
        let mut random = Rng::with_seed(hours);
        let ranges: Vec<_> = (0..SERVICE_QUERIES)
            .map(|_| random.u64(1..ENDS)..self.windows - random.u64(1..ENDS))
            .collect();
        let query = |windows| {
            self.server.time_graph(
                &selector,
                &self.seconds(windows),
                self.total(windows, all.clone())?,
            )
        };
        let times: Vec<f64> = ranges.iter().map(query).collect::<Result<_>>()?;

        self.baseline.index()?;
        let mut baseline = f64::INFINITY;
        for windows in &ranges[..2] {
            let (total, seconds) = timed(|| {
                self.baseline.sum(self.sent.series.iter().copied(), &self.seconds(windows))
            })?;
            ensure!(
                total == self.total(windows, all.clone())?,
                "the baseline's total is not what was sent"
            );
            baseline = baseline.min(seconds);
        }
        let median = percentile(&times, 50);
        report.row(
            targets::SERVICE,
            format!(
                "{hours} hours: {:.0} ms, and {:.0} ms the first time; baseline {baseline:.1} s, which is {:.0} times",
                median * 1e3,
                times[0] * 1e3,
                baseline / median
            ),
            baseline >= if self.fleet.entries <= 2000 { 50.0 } else { 25.0 } * median,
        );
        Ok(())
    }

    /// The baseline would need a dictionary too, and is charged with ours.
    fn report_disk(&self, hours: u64, report: &mut Report) -> Result<()> {
        let mut session = self.server.session()?;
        let mut per_entry =
            |tables| anyhow::Ok(session.bytes_of(tables)? as f64 / self.sent.entries as f64);
        let (windows, minutes, hourly) =
            (per_entry("windows")?, per_entry("rollups_5m")?, per_entry("rollups_1h")?);
        let dictionary = per_entry("owners|series|series_quotas|frames|stacks")?;
        let rest = per_entry("batches|chunks|rollup_work")?;
        let ours = windows + minutes + hourly + dictionary + rest;
        let baseline = self.baseline.bytes()? as f64 / self.sent.entries as f64 + dictionary;
        report.row(
            targets::DISK,
            format!(
                "{ours:.1} bytes an entry; baseline {baseline:.0}, which is {:.1} times",
                baseline / ours
            ),
            baseline >= 10.0 * ours,
        );
        report.note(format!(
            "History: {hours} hours of 100 pods, with {} entries, {} series and {} distinct stacks. Bytes an entry: windows \
             {windows:.2}, five minutes {minutes:.2}, hours {hourly:.2}, dictionary {dictionary:.2}, receipts and queue {rest:.2}",
            self.sent.entries,
            self.sent.series.len(),
            self.sent.stacks.len()
        ));
        Ok(())
    }
}
