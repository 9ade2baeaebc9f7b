//! Holds the results against the targets. A row is left out if its turns were.

use profiler_bench::report::{Report, Row};

use crate::profiler::Profiler;
use crate::results::{Results, Spread};
use crate::turn::Cost;
use crate::workload::Kind;

/// A peer counts as giving whole, named stacks from this percentage on.
const WHOLE: f64 = 90.0;

pub const CHURN: Row =
    Row::new(7, "30 minutes of process churn", "Memory and open files level off");

type Verdict = Option<(String, bool)>;

pub fn judge(results: &Results, report: &mut Report) {
    let all = |kinds: &[Kind], judge: fn(&Results, Kind) -> Verdict| {
        join(kinds.iter().map(|&kind| judge(results, kind)))
    };
    let rows = [
        (
            Row::new(
                1,
                "CPU on native workloads, on-CPU only",
                "Half of the cheapest peer's that also gives whole, named stacks",
            ),
            all(&[Kind::C, Kind::Postgres, Kind::Compilers], native_cpu),
        ),
        (Row::new(2, "CPU on the Flink job, defaults", "0.5% of the machine"), flink_cpu(results)),
        (
            Row::new(3, "Memory, with maps", "Flink job: 100 MB. C program: half of profile-bee's"),
            join([flink_memory(results), c_memory(results)]),
        ),
        (
            Row::new(
                4,
                "Added to a context switch",
                "300 ns, and a tenth of what `offcputime` adds",
            ),
            switch(results),
        ),
        (
            Row::new(5, "Throughput of `pgbench` and Flink", "Within 1%, or within the noise"),
            all(&[Kind::Postgres, Kind::Flink], throughput),
        ),
        (Row::new(6, "10,000 mostly idle threads", "2% of one core"), idle_threads(results)),
    ];
    for (row, verdict) in rows {
        if let Some((measured, is_met)) = verdict {
            report.row(row, measured, is_met);
        }
    }
}

fn join(verdicts: impl IntoIterator<Item = Verdict>) -> Verdict {
    verdicts
        .into_iter()
        .flatten()
        .reduce(|one, other| (format!("{}. {}", one.0, other.0), one.1 && other.1))
}

fn percent_of_a_core(results: &Results, kind: Kind, profiler: Profiler) -> Option<f64> {
    Some(100.0 * results.cost(kind, profiler, Cost::cpus)?.median())
}

fn megabytes(results: &Results, kind: Kind, profiler: Profiler) -> Option<f64> {
    results.cost(kind, profiler, |cost| cost.megabytes).map(Spread::median)
}

fn native_cpu(results: &Results, kind: Kind) -> Verdict {
    let ours = percent_of_a_core(results, kind, Profiler::AgentOnCpu)?;
    let is_whole = results.whole(kind, Profiler::AgentOnCpu)?.median() >= WHOLE;
    let peers = [Profiler::ProfileBee, Profiler::Perf].into_iter();
    peers.clone().find_map(|peer| results.whole(kind, peer))?;
    let whole =
        peers.filter(|&peer| results.whole(kind, peer).is_some_and(|it| it.median() >= WHOLE));
    let costs = whole.filter_map(|peer| Some((peer, percent_of_a_core(results, kind, peer)?)));
    Some(match costs.min_by(|one, other| one.1.total_cmp(&other.1)) {
        Some((peer, theirs)) => {
            (format!("{kind}: {:.2} of {peer}'s", ours / theirs), is_whole && ours <= theirs / 2.0)
        }
        None => (format!("{kind}: no peer gives them"), is_whole),
    })
}

fn flink_cpu(results: &Results) -> Verdict {
    let cpus = std::thread::available_parallelism().ok()?.get();
    let share = percent_of_a_core(results, Kind::Flink, Profiler::Agent)? / cpus as f64;
    Some((format!("{share:.2}% of {cpus} CPUs"), share <= 0.5))
}

fn flink_memory(results: &Results) -> Verdict {
    megabytes(results, Kind::Flink, Profiler::Agent)
        .map(|ours| (format!("{ours:.0} MB"), ours <= 100.0))
}

fn c_memory(results: &Results) -> Verdict {
    let share = megabytes(results, Kind::C, Profiler::Agent)?
        / megabytes(results, Kind::C, Profiler::ProfileBee)?;
    Some((format!("{share:.2} of profile-bee's"), share <= 0.5))
}

fn switch(results: &Results) -> Verdict {
    let (ours, theirs) = (
        results.nanos_per_switch(Profiler::Agent)?,
        results.nanos_per_switch(Profiler::Offcputime)?,
    );
    Some((
        format!("{ours} ns; `offcputime` {theirs}"),
        ours.median() <= (theirs.median() / 10.0).min(300.0),
    ))
}

fn throughput(results: &Results, kind: Kind) -> Verdict {
    let (lost, noise) = (results.slowdown(kind, Profiler::Agent)?.median(), results.noise(kind)?);
    Some((format!("{kind}: {:+.1}%, noise {noise:.1}%", -lost), lost <= noise.max(1.0)))
}

fn idle_threads(results: &Results) -> Verdict {
    percent_of_a_core(results, Kind::Threads, Profiler::Agent)
        .map(|ours| (format!("{ours:.2}%"), ours <= 2.0))
}
