//! Measures this build beside another, on one Flink job at the same time. profiler-bench/README.md gives the method.

#[allow(dead_code, reason = "the agent's benchmark reads more")]
#[path = "../agent/meter.rs"]
mod meter;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use aya::sys::{Stats, enable_stats};
use clap::Parser;
use profiler_bench::report::{Report, Row};
use profiler_bench::timing::{percentile, timed};
use profiler_e2e::java::{Flink, Jvm};
use profiler_e2e::{Agent, Postgres, Process, Scratch, Server};

use self::meter::Meter;

const CPU: Row = Row::new(0, "The agent's CPU, % of a core", "1.1 times");
const DISK: Row = Row::new(1, "Disk, MB", "1.5 times");
const GRAPH: Row = Row::new(2, "A graph by function, ms", "1.1 times");
/// For the JIT compiler, and then for the agents' rules and names.
const WARM_UP: Duration = Duration::from_secs(30);
const QUERIES: usize = 201;

#[derive(Parser)]
struct Flags {
    /// The folder with this build's agent and server.
    #[arg(long)]
    programs: PathBuf,
    /// The one with the other build's.
    #[arg(long)]
    base: PathBuf,
    /// How long both profile the job.
    #[arg(long, default_value_t = 10)]
    minutes: u64,
}

struct Side {
    agent: Agent,
    server: Server,
    database: String,
}

impl Side {
    fn start(
        scratch: &Scratch,
        postgres: &Postgres,
        job: &Process,
        (name, programs): (&str, &Path),
    ) -> Self {
        postgres.ask(&format!("CREATE DATABASE {name}"));
        let (database, mut server) =
            (postgres.url_of(name), Command::new(programs.join("profiler-server")));
        let server = Server::of(Process::start(server.args([
            "--listen=127.0.0.1:0",
            "--database-url",
            &database,
        ])));
        let flags =
            format!("--window 10s --cpu-budget 100% --state-dir {}", scratch.path(name).display());
        let usual = Agent::command(scratch, &server.url, &[job], &flags);
        let agent =
            Agent::launch(Command::new(programs.join("profiler-agent")).args(usual.get_args()));
        Self { agent, server, database }
    }

    /// In its own threads, and in its kernel programs.
    fn seconds(&self) -> Result<[f64; 2]> {
        let meter = Meter(self.agent.process.pid());
        Ok([meter.cpu_seconds()?, meter.kernel_seconds()?])
    }
}

fn main() -> Result<()> {
    let (flags, scratch, mut report) = (Flags::parse(), Scratch::new(), Report::default());
    let postgres = Postgres::create(&scratch);
    let job =
        Process::working(&mut Jvm::jdk(17).flink(&scratch, Flink::V2_3, "flat-out slow socket"));
    sleep(WARM_UP);
    let sides = [("base", &*flags.base), ("own", &flags.programs)]
        .map(|it| Side::start(&scratch, &postgres, &job, it));
    sleep(WARM_UP);

    let (statistics, time) = (enable_stats(Stats::RunTime)?, Duration::from_mins(flags.minutes));
    let before = [sides[0].seconds()?, sides[1].seconds()?];
    sleep(time);
    let after = [sides[0].seconds()?, sides[1].seconds()?];
    drop(statistics);
    let percent = |side: usize, part: usize| {
        100.0 * (after[side][part] - before[side][part]) / time.as_secs_f64()
    };
    compare(&mut report, CPU, [0, 1].map(|side| percent(side, 0) + percent(side, 1)), 1.1);
    report.note(format!("In kernel programs: {:.2}% against {:.2}%", percent(1, 1), percent(0, 1)));

    let stopped = sides.map(|Side { agent, server, database }| {
        agent.stop();
        (server, database)
    });
    drop(job);
    let megabytes = stopped.each_ref().map(|(_, database)| {
        let size = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND oid >= 16384";
        let said = profiler_e2e::Outcome::of(postgres.tool("psql").args(["-Atc", size, database])).succeeded().stdout;
        said.trim().parse().map_or(f64::NAN, |bytes: f64| bytes / 1e6)
    });
    compare(&mut report, DISK, megabytes, 1.5);

    let mut times = [const { Vec::new() }; 3];
    for round in 0..QUERIES {
        for index in [round % 2, 1 - round % 2, 2] {
            let parameters = [("type", "full"), ("from", "now-1d"), ("lines", "true")];
            let (server, parameters) = (&stopped[index.min(1)].0, &parameters[..=index.max(1)]);
            times[index].push(1e3 * timed(|| Ok(server.get("flamegraph", parameters).bytes()))?.1);
        }
    }
    let [base, own, by_line] = times.map(|it| percentile(&it, 50));
    compare(&mut report, GRAPH, [base, own], 1.1);
    report.note(format!("A graph by line: {by_line:.2} ms"));
    println!("{report}");
    Ok(())
}

fn compare(report: &mut Report, row: Row, [base, own]: [f64; 2], most: f64) {
    report.row(
        row,
        format!("{:.2} times: {own:.2} against {base:.2}", own / base),
        own <= most * base,
    );
}
