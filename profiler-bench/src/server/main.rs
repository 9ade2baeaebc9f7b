//! Measures a real server and a real Postgres under a simulated fleet. profiler-bench/README.md gives the method.

mod baseline;
mod citus;
mod database;
mod fleet;
mod history;
mod ingest;
mod process;
mod targets;
mod wide;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};
use profiler_bench::report::Report;

/// Measures ingest, disk use and queries, beside a baseline that has a row for each sample.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench server", args_override_self = true)]
struct Flags {
    /// The server's program
    #[arg(long)]
    server: PathBuf,
    /// Where the databases are made, and removed again
    #[arg(long)]
    folder: PathBuf,
    /// Entries of a node in a window. Each value is a run
    #[arg(long, value_delimiter = ',', default_value = "2000,10000", value_parser = value_parser!(u64).range(600..=100_000))]
    entries: Vec<u64>,
    /// Nodes that send at once [default: 1,000 up to 2,000 entries, else 100]
    #[arg(long, value_parser = value_parser!(u64).range(4..))]
    nodes: Option<u64>,
    /// Hours of one service's history [default: 24 up to 2,000 entries, else 2]
    #[arg(long, value_parser = value_parser!(u64).range(2..=24))]
    hours: Option<u64>,
    /// Run only this half
    #[arg(long)]
    only: Option<Half>,
    /// In place of all else, measure the CPU time of each node of Citus with these numbers of workers, such as 1,2,4
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u8).range(1..))]
    citus: Vec<u8>,
    /// The same seed gives the same samples
    #[arg(long, default_value = "1")]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Half {
    /// Many nodes for a few minutes: ingest, and a million stacks
    Ingest,
    /// One service for hours: disk, and the other queries
    History,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    if !flags.citus.is_empty() {
        let fleet = fleet::Fleet::of_many_services(
            flags.seed,
            flags.nodes.unwrap_or(200),
            flags.entries[0],
        );
        return citus::measure(&flags.server, &flags.folder, &fleet, &flags.citus);
    }
    for &entries in &flags.entries {
        let mut report = Report::default();
        if flags.only != Some(Half::History) {
            let nodes = flags.nodes.unwrap_or(if entries <= 2000 { 1000 } else { 100 });
            let fleet = fleet::Fleet::of_many_services(flags.seed, nodes, entries);
            ingest::measure(&flags.server, &flags.folder, &fleet, &mut report)?;
        }
        if flags.only != Some(Half::Ingest) {
            let hours = flags.hours.unwrap_or(if entries <= 2000 { 24 } else { 2 });
            let fleet = fleet::Fleet::of_one_service(flags.seed, entries);
            history::measure(&flags.server, &flags.folder, &fleet, hours, &mut report)?;
        }
        println!("\n## {entries} entries for each node and window\n\n{report}");
    }
    Ok(())
}
