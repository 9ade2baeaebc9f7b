//! Many nodes for a few minutes: how fast batches go in.

use std::{
    ops::Range,
    path::Path,
    sync::{Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use profiler_bench::{
    report::Report,
    timing::{in_parallel, percentile, timed, unix_seconds, wait_until},
};
use rustc_hash::FxHashSet;

use crate::{
    baseline::Baseline,
    fleet::{Fleet, WINDOW_SECONDS},
    process::Server,
    targets, wide,
};

/// The first window fills the dictionary. The next 30 are one slot of the rollups, and are sent as fast as they are
/// taken. The rest are sent at the target's pace while that slot is rolled up.
const FIRST: Range<u64> = 0..1;
const UNPACED: Range<u64> = 1..31;
const PACED: Range<u64> = 31..37;
const BASELINE_WINDOWS: u64 = 3;
const TARGET_RATE: u32 = 100;
/// The default.
const DELAY: &str = "30s";
const SENDERS: usize = 16;

/// Made before anything is timed, so that the simulator takes no CPU from the server.
struct Prepared {
    /// Window by window, and node by node.
    batches: Vec<Vec<u8>>,
    rows: Vec<Vec<u8>>,
    services: Vec<wide::Service>,
}

pub fn measure(program: &Path, folder: &Path, fleet: &Fleet, report: &mut Report) -> Result<()> {
    // An hour that is over, so that every stage of the rollups is due.
    let origin = (unix_seconds() / 3600 - 2) * 3600 + 300 - WINDOW_SECONDS;
    eprintln!("Making {} windows of {} nodes", PACED.end, fleet.nodes);
    let Prepared { batches, rows, services } = prepare(fleet, origin)?;
    let mut server = Server::start(program, folder, &["--rollup-delay", DELAY])?;

    let send = |windows: Range<u64>, pause: Duration| {
        let (started, first) = (Instant::now(), windows.start * fleet.nodes);
        let count = (windows.end - windows.start) * fleet.nodes;
        let waits = in_parallel(SENDERS, count, |item| {
            let due = started + pause * u32::try_from(item)?;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            server.upload(&batches[usize::try_from(first + item)?])?;
            Ok(due.elapsed().as_secs_f64())
        })?;
        anyhow::Ok((count as f64 / started.elapsed().as_secs_f64(), waits))
    };
    let (first_rate, _) = send(FIRST, Duration::ZERO)?;
    server.await_rollups(unix_seconds())?;
    let rolled_up = || server.metric("rolled_up_chunks_total");
    let (before, busy_before) = (rolled_up()?, busy_seconds()?);
    let (unpaced_rate, _) = send(UNPACED, Duration::ZERO)?;
    // Only the work keys of pods that have ended are due sooner.
    let pending = format!(
        "SELECT count(*) FROM rollup_work WHERE stage = 0 AND queued > now() - interval '{DELAY}'"
    );
    let mut session = server.session()?;
    wait_until("the rollups are due", || Ok(session.number(&pending)? == 0))?;
    let at_the_start = rolled_up()?;
    let ((paced_rate, waits), seconds) =
        timed(|| send(PACED, Duration::from_secs(1) / TARGET_RATE))?;
    let beside = rolled_up()? - at_the_start;
    server.await_rollups(unix_seconds())?;

    let count = ((PACED.end - UNPACED.start) * fleet.nodes) as f64;
    let rollup_rate = beside / (rolled_up()? - before) * count / seconds;
    let cpu = (busy_seconds()? - busy_before) / count;
    let (highest, megabytes) =
        (thread::available_parallelism()?.get() as f64 / cpu, server.peak_megabytes()?);
    let baseline_rate = baseline_rate(&server, &rows)?;
    report.row(
        targets::INGEST,
        format!(
            "{:.2} times: {highest:.0} batches/s against {baseline_rate:.0}",
            highest / baseline_rate
        ),
        highest >= 1.2 * baseline_rate,
    );
    report.row(
        targets::PACED,
        format!(
            "{paced_rate:.0}/s while {rollup_rate:.0}/s were rolled up; p99 {:.2} s; {megabytes:.0} MB",
            percentile(&waits, 99)
        ),
        highest >= TARGET_RATE.into() && paced_rate >= 0.99 * f64::from(TARGET_RATE) && megabytes < 1000.0,
    );
    report.note(format!(
        "Ingest: {} windows of {} nodes and {} services, {:.0} kB a batch, with {} series and {} distinct stacks. The \
         first window, which creates the series, went in at {first_rate:.0}/s, and the next at {unpaced_rate:.0}/s. A batch took {:.1} ms of CPU time, with its \
         rollups. The database ended at {:.1} GB",
        PACED.end,
        fleet.nodes,
        fleet.services,
        batches.iter().map(Vec::len).sum::<usize>() as f64 / batches.len() as f64 / 1e3,
        session.number("SELECT count(*) FROM series WHERE NOT is_service")?,
        services.iter().map(|(stacks, _)| stacks.len()).sum::<usize>(),
        cpu * 1e3,
        session.number("pg_database_size('postgres')")? as f64 / 1e9,
    ));
    drop((batches, session));

    let seconds = origin..origin + PACED.end * WINDOW_SECONDS;
    wide::measure(&mut server, &services, &seconds, report)
}

/// Of the whole machine, so with the senders' own.
fn busy_seconds() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/stat")?;
    let ticks: Vec<f64> =
        stat.split_whitespace().skip(1).take(7).map(str::parse).collect::<Result<_, _>>()?;
    let [idle, waiting_for_io] = [ticks[3], ticks[4]];
    Ok((ticks.iter().sum::<f64>() - idle - waiting_for_io)
        / rustix::param::clock_ticks_per_second() as f64)
}

fn prepare(fleet: &Fleet, origin: u64) -> Result<Prepared> {
    let services = Mutex::new(vec![(FxHashSet::default(), 0); usize::try_from(fleet.services)?]);
    let made =
        in_parallel(thread::available_parallelism()?.get(), PACED.end * fleet.nodes, |item| {
            let window = fleet.window(item % fleet.nodes, item / fleet.nodes, origin);
            let rows = (item < BASELINE_WINDOWS * fleet.nodes).then(|| Baseline::encode(&window));
            let mut batch = window.batch.encode();
            batch.shrink_to_fit();
            let mut services = services.lock().unwrap_or_else(PoisonError::into_inner);
            for entry in window.entries.into_iter().filter(|it| it.is_time) {
                let (stacks, total) = &mut services[usize::try_from(entry.service)?];
                stacks.insert(entry.stack);
                *total += entry.value;
            }
            Ok((batch, rows))
        })?;
    let (batches, rows): (Vec<_>, Vec<_>) = made.into_iter().unzip();
    let services = services.into_inner().unwrap_or_else(PoisonError::into_inner);
    Ok(Prepared { batches, rows: rows.into_iter().flatten().collect(), services })
}

/// Into an empty table, whose index fits in memory.
fn baseline_rate(server: &Server, rows: &[Vec<u8>]) -> Result<f64> {
    let baseline = Baseline::new(server)?;
    baseline.index()?;
    let load = |item| baseline.load(&rows[usize::try_from(item)?]);
    let (_, seconds) = timed(|| in_parallel(SENDERS / 2, rows.len() as u64, load))?;
    Ok(rows.len() as f64 / seconds)
}
