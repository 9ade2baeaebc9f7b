//! Measures what the agent costs, in turns with other profilers. profiler-bench/README.md gives the method.

mod churn;
mod meter;
mod pairs;
mod profiler;
mod results;
mod targets;
mod timers;
mod turn;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};
use profiler_bench::report::Report;
use profiler_e2e::Scratch;

use crate::profiler::{Profiler, Programs};
use crate::results::Results;
use crate::workload::{Kind, Workload};

/// Measures CPU, memory, slowdown and whole stacks. Each profiler is limited to the workload's processes.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench agent", args_override_self = true)]
struct Flags {
    /// The agent's program
    #[arg(long)]
    agent: PathBuf,
    /// profile-bee's program
    #[arg(long)]
    probee: PathBuf,
    /// Turns that each profiler has on each workload
    #[arg(long, default_value = "3")]
    rounds: usize,
    /// Only these workloads
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Kind>,
    /// Only these profilers
    #[arg(long, value_delimiter = ',')]
    profilers: Vec<Profiler>,
    /// Seconds of short turns with and without the agent, on Flink. Postgres and the pipes need and get less. 0 leaves all out
    #[arg(long, default_value = "480")]
    pairs: u32,
    /// Minutes of process churn, after the turns. 0 leaves it out
    #[arg(long, default_value = "60", value_parser = value_parser!(u64).range(..=1440))]
    churn: u64,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let (scratch, programs) =
        (Scratch::new(), Programs { agent: flags.agent, probee: flags.probee });
    let mut results = Results::default();
    let kinds = if flags.workloads.is_empty() { Kind::value_variants() } else { &flags.workloads };
    for &kind in kinds.iter().filter(|_| flags.rounds > 0 || flags.pairs > 0) {
        let workload = Workload::start(&scratch, kind);
        let mut profilers = Profiler::all_for(kind);
        profilers.retain(|it| flags.profilers.is_empty() || flags.profilers.contains(it));
        for _ in 0..flags.rounds {
            for &profiler in &profilers {
                let turn = turn::take(&scratch, &programs, profiler, &workload)?;
                eprintln!("{kind}, {profiler}: {turn:.5?}");
                results.add(kind, profiler, turn);
            }
            // No profiler always follows the same one.
            profilers.reverse();
        }
        let length = Duration::from_secs(flags.pairs.into());
        for &profiler in profilers.iter().filter(|_| flags.pairs > 0) {
            let slowdown = match (kind, profiler) {
                (Kind::Flink, Profiler::Agent) => {
                    pairs::of_agent(&scratch, &programs, profiler, &workload, length)?
                }
                (Kind::Postgres, Profiler::Agent | Profiler::AgentOnCpu) => {
                    pairs::of_agent(&scratch, &programs, profiler, &workload, length / 4)?
                }
                (Kind::Pipes, Profiler::Agent) => {
                    pairs::of_agent(&scratch, &programs, profiler, &workload, length / 16)?
                }
                (Kind::Pipes, Profiler::Offcputime) | (Kind::Postgres, Profiler::Perf) => {
                    pairs::of_peer(&scratch, &programs, profiler, &workload)?
                }
                _ => continue,
            };
            eprintln!("{kind}, {profiler}: {slowdown}");
            results.slowdowns.insert((kind, profiler), slowdown);
        }
    }
    let mut report = Report::default();
    targets::judge(&results, &mut report);
    println!("{results}");
    if flags.churn > 0 {
        churn::measure(&scratch, &programs, Duration::from_mins(flags.churn), &mut report)?;
    }
    println!("{report}");
    Ok(())
}
