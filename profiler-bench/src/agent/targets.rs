//! Holds the results against the targets. A row is left out if its turns were.

use profiler_bench::report::{Report, Row};

use crate::pairs::Slowdown;
use crate::profiler::Profiler;
use crate::results::{Results, Spread};
use crate::turn::Cost;
use crate::workload::Kind;

/// A peer counts as giving whole, named stacks from this percentage on.
const WHOLE: f64 = 90.0;

pub const CHURN: Row = Row::new(7, "Process churn", "The heap is flat for an hour");

type Verdict = Option<(String, bool)>;

pub fn judge(results: &Results, report: &mut Report) {
    let all = |kinds: &[Kind], judge: fn(&Results, Kind) -> Verdict| {
        join(kinds.iter().map(|&kind| judge(results, kind)))
    };
    let rows = [
        (
            Row::new(1, "CPU on native workloads, on-CPU only", "Half of perf's whole cost"),
            all(&[Kind::C, Kind::Postgres, Kind::Compilers], native_cpu),
        ),
        (Row::new(2, "CPU on the Flink job, defaults", "0.5% of the machine"), flink_cpu(results)),
        (
            Row::new(3, "Memory, with maps", "Flink job: 100 MB. C program: half of profile-bee's"),
            join([flink_memory(results), c_memory(results)]),
        ),
        (
            Row::new(4, "Added to a context switch", "A twelfth of what `offcputime` adds"),
            switch(results),
        ),
        (
            Row::new(5, "Slowdown of `pgbench` and Flink", "Shown to be under 1%"),
            all(&[Kind::Postgres, Kind::Flink], slowdown),
        ),
        (Row::new(6, "10,000 mostly idle threads", "1% of one core"), idle_threads(results)),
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
    // perf's timer follows its process, and so is stopped and started at every switch. Only a slowdown shows that.
    let slowdown = |it| results.slowdowns.get(&(kind, it));
    let [our_switches, their_switches] =
        match slowdown(Profiler::AgentOnCpu).zip(slowdown(Profiler::Perf)) {
            // Each at the end of its interval that favours perf.
            Some((ours, theirs)) => [ours.share + ours.margin, theirs.share - theirs.margin]
                .map(|it| 100.0 * it.max(0.0)),
            None => [0.0; 2],
        };
    let ours = percent_of_a_core(results, kind, Profiler::AgentOnCpu)? + our_switches;
    let is_whole = results.whole(kind, Profiler::AgentOnCpu)?.median() >= WHOLE;
    if results.whole(kind, Profiler::Perf)?.median() < WHOLE {
        return Some((format!("{kind}: perf's stacks are not whole"), is_whole));
    }
    let share = ours / (percent_of_a_core(results, kind, Profiler::Perf)? + their_switches);
    Some((format!("{kind}: {share:.2}"), is_whole && share <= 0.5))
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

/// The machine's speed drifts, so each is a share of the time in its own pairs, and both are then shares of the same time.
fn switch(results: &Results) -> Verdict {
    let of = |profiler| results.slowdowns.get(&(Kind::Pipes, profiler));
    let (ours, theirs) = (of(Profiler::Agent)?, of(Profiler::Offcputime)?);
    // A round trip has two switches.
    let nanos = |it: &Slowdown| {
        let [added, margin] = [it.share, it.margin].map(|it| it * ours.seconds_alone * 0.5e9);
        format!("{added:.0} ns ± {margin:.0}")
    };
    let ratio = theirs.share / ours.share;
    let is_met = 12.0 * (ours.share + ours.margin) <= theirs.share - theirs.margin;
    Some((format!("{} against {}: 1 in {ratio:.1}", nanos(ours), nanos(theirs)), is_met))
}

fn slowdown(results: &Results, kind: Kind) -> Verdict {
    let found = results.slowdowns.get(&(kind, Profiler::Agent))?;
    Some((format!("{kind}: {found}"), found.share + found.margin < 0.01))
}

fn idle_threads(results: &Results) -> Verdict {
    percent_of_a_core(results, Kind::Threads, Profiler::Agent)
        .map(|ours| (format!("{ours:.2}%"), ours <= 1.0))
}
