//! Measures how long the agent holds a process up, and what its accounts would cost on a large node. profiler-bench/README.md
//! gives the method.

use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Parser;
use profiler_bench::report::{Report, Row};
use profiler_e2e::programs::workload;
use profiler_e2e::{Agent, Collector, Outcome, Process, Scratch, wait_for};

const DELAYS: [(Row, &str); 3] = [
    (
        Row::new(0, "An event loop with 19,000 idle sockets", "p99.9 within the noise"),
        "sockets 19000",
    ),
    (
        Row::new(
            1,
            "A process that maps and unmaps, with 30,000 mappings",
            "p99.9 within the noise",
        ),
        "mappings 30000",
    ),
    (Row::new(2, "The same with 10,000 threads", "p99.9 within the noise"), "threads 10000"),
];
const ACCOUNTS: Row = Row::new(3, "The accounts of 128 CPUs and 20,000 threads", "Half a core");
const CPUS: usize = 128;
const THREADS: usize = 20_000;

#[derive(Parser)]
struct Flags {
    /// The agent's executable.
    #[arg(long)]
    agent: PathBuf,
    /// Turns with the agent, and as many without.
    #[arg(long, default_value_t = 5)]
    turns: usize,
    /// The length of a turn.
    #[arg(long, default_value_t = 5)]
    seconds: u32,
    /// Leave the accounts out, as for an agent that cannot replay.
    #[arg(long)]
    delays_only: bool,
}

fn main() {
    let (flags, scratch, mut report) = (Flags::parse(), Scratch::new(), Report::default());
    let collector = Collector::start();
    let start = |scope: &[&Process], more: &str| {
        let usual = Agent::command(&scratch, collector.url(), scope, more);
        Agent::launch(
            Command::new(&flags.agent).args(usual.get_args()).env("PROFILER_CPU_BUDGET", "100%"),
        )
    };
    for (row, arguments) in DELAYS {
        let mut ticker =
            Process::ready(workload(&format!("ticker {arguments}")).env("REAL_TIME", "1"));
        let (mut without, mut with) = (Vec::new(), Vec::new());
        for _ in 0..flags.turns {
            without.push(turn(&mut ticker, flags.seconds));
            let agent = start(&[&ticker], "");
            with.push(turn(&mut ticker, flags.seconds));
            agent.stop();
        }
        let ([typical, noise, worst], [own_typical, _, own_worst]) =
            (summary(without), summary(with));
        let text = format!(
            "p99.9 {own_typical:.2} ms and worst {own_worst:.1} ms; without the agent {typical:.2} (up to {noise:.2}) and {worst:.1}"
        );
        report.row(row, text, own_typical <= noise);
    }
    if !flags.delays_only {
        // Its threads keep every CPU busy, and wait often enough to use up the off-CPU budget.
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let mut load =
            vec![Process::ready(&mut workload(&format!("crowd {} 100", THREADS * cpus / CPUS)))];
        load.extend((0..cpus).map(|_| Process::working(&mut workload("steady compute"))));
        let events = scratch.path("events");
        let agent = start(
            &load.iter().collect::<Vec<_>>(),
            &format!("--window 10s --record-events {}", events.display()),
        );
        agent.await_windows(4);
        agent.stop();
        drop(load);
        replay(&flags.agent, &events, CPUS.div_ceil(cpus), &mut report);
    }
    println!("{report}");
}

/// The 99.9th percentile and the worst of the ticks' lateness, in milliseconds.
fn turn(ticker: &mut Process, seconds: u32) -> [f64; 2] {
    let before = ticker.stdout().len();
    ticker.send_line(&seconds.to_string());
    wait_for("the turn to end", || {
        let output = ticker.stdout();
        let (typical, worst) =
            output[before..].strip_prefix("late ")?.strip_suffix('\n')?.split_once(' ')?;
        Some([typical.parse::<f64>().ok()? / 1e6, worst.parse::<f64>().ok()? / 1e6])
    })
}

/// The median and the highest of the turns' percentiles, and the worst of all.
fn summary(mut turns: Vec<[f64; 2]>) -> [f64; 3] {
    turns.sort_by(|a, b| a[0].total_cmp(&b[0]));
    [
        turns[turns.len() / 2][0],
        turns[turns.len() - 1][0],
        turns.iter().map(|it| it[1]).fold(0.0, f64::max),
    ]
}

fn replay(agent: &Path, events: &Path, copies: usize, report: &mut Report) {
    let outcome = Outcome::of(
        Command::new(agent).arg("replay").arg(events).args(["--copies", &copies.to_string()]),
    )
    .succeeded();
    let cost: serde_json::Value =
        serde_json::from_str(&outcome.stdout).expect("a replay prints JSON");
    let rate = |name: &str| {
        cost[name].as_f64().unwrap_or(f64::NAN)
            / cost["recorded_seconds"].as_f64().unwrap_or(f64::NAN)
    };
    let text = format!(
        "{:.3} cores, for {} threads and {:.0} on-CPU and {:.0} off-CPU samples a second",
        rate("cpu_seconds"),
        cost["threads"],
        rate("on_cpu_samples"),
        rate("off_cpu_samples")
    );
    report.row(ACCOUNTS, text, rate("cpu_seconds") <= 0.5);
}
