//! Queries over much of a large fleet.

use std::{ops::Range, thread, time::Duration};

use anyhow::{Result, anyhow};
use profiler_bench::{report::Report, timing::percentile};
use rustc_hash::FxHashSet;

use crate::{fleet::service_name, process::Server, targets};

const MILLION: usize = 1_000_000;
const REPEATS: usize = 5;
/// Between two small graphs.
const PAUSE: Duration = Duration::from_millis(20);

/// A service's stacks, and its total.
pub type Service = (FxHashSet<u64>, u64);

/// `sent` are the seconds of all windows.
pub fn measure(
    server: &mut Server,
    services: &[Service],
    sent: &Range<u64>,
    report: &mut Report,
) -> Result<()> {
    let slots = sent.start / 300 * 300..sent.end.next_multiple_of(300);
    // As many services as it takes. Their stacks lie scattered among the others'.
    let (mut names, mut stacks, mut total) = (Vec::new(), FxHashSet::default(), 0);
    for (service, (own, time)) in (0..).zip(services) {
        if stacks.len() < MILLION {
            names.push(service_name(service));
            stacks.extend(own.iter().copied());
            total += time;
        }
    }
    let selector = format!("{{service_name=~\"{}\"}}", names.join("|"));
    let wide = |server: &Server| server.time_graph(&selector, &slots, total);
    server.restart_cold()?;
    let (cold, warm) = (wide(server)?, median(|| wide(server))?);
    report.row(
        targets::MILLION_STACKS,
        format!("{:.1} times: {cold:.2} s against {warm:.2} s", cold / warm),
        stacks.len() >= MILLION && cold <= 3.0 * warm,
    );
    report.note(format!(
        "A million stacks: {} of {} services, for all of their windows. The server's peak was {:.0} MB",
        stacks.len(),
        names.len(),
        server.peak_megabytes()?
    ));

    let all = services.iter().map(|(_, total)| total).sum();
    let (whole, ragged) =
        (median(|| server.time_ranking(&slots, all))?, median(|| server.time_ranking(sent, all))?);
    report.row(
        targets::RANKING,
        format!(
            "{:.1} times: {:.0} ms against {:.0} ms",
            ragged / whole,
            ragged * 1e3,
            whole * 1e3
        ),
        ragged <= 2.0 * whole,
    );

    server.restart_cold()?;
    let server = &*server;
    let of_last = format!("{{service_name=\"{}\"}}", service_name(services.len() as u64 - 1));
    let small = || server.time_graph(&of_last, &slots, services[services.len() - 1].1);
    let alone = median(small)?;
    // The wide graph is drawn cold, and then warm.
    let beside = thread::scope(|scope| {
        let (wide, mut times) =
            (scope.spawn(|| wide(server).and_then(|_| median(|| wide(server)))), Vec::new());
        while !wide.is_finished() {
            thread::sleep(PAUSE);
            times.push(small()?);
        }
        wide.join().map_err(|_| anyhow!("the wide graph failed"))?.map(|_| times)
    })?;
    let [usual, worst] = [50, 100].map(|percent| percentile(&beside, percent));
    report.row(
        targets::BESIDE,
        format!(
            "{:.1} times at worst: {:.0} ms against {:.0} ms; median {:.0} ms, of {}",
            worst / alone,
            worst * 1e3,
            alone * 1e3,
            usual * 1e3,
            beside.len()
        ),
        worst <= 5.0 * alone,
    );
    Ok(())
}

fn median(time: impl Fn() -> Result<f64>) -> Result<f64> {
    Ok(percentile(&(0..REPEATS).map(|_| time()).collect::<Result<Vec<_>>>()?, 50))
}
