//! The programs that are profiled. Each runs until it is dropped.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;
use std::{fmt, fs};

use clap::ValueEnum;
use profiler_e2e::java::{Flink, Jvm};
use profiler_e2e::{Outcome, Postgres, Process, Scratch, programs, unix_now};

use crate::pairs::now;

const JIT_TIME: Duration = Duration::from_secs(20);
const COMPILE_FOREVER: &str = r"
    echo 'int f(int n) { return n < 2 ? n : f(n - 1) + f(n - 2); }' >f.c
    while cc -O2 -c f.c; do :; done";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kind {
    C,
    Postgres,
    Flink,
    Compilers,
    Pipes,
    Threads,
}

impl Kind {
    /// A stack is whole and named if it has a frame that starts with one of these.
    pub fn roots(self) -> &'static [&'static str] {
        match self {
            Self::C | Self::Pipes => &["main", "work"],
            Self::Postgres => &["PostmasterMain"],
            Self::Flink => &["java.lang.Thread.run"],
            Self::Compilers => &["__libc_start_main", "_dl_start", "_start"],
            Self::Threads => &["work"],
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::C => "C program",
            Self::Postgres => "Postgres",
            Self::Flink => "Flink job",
            Self::Compilers => "Compilers",
            Self::Pipes => "Pipes",
            Self::Threads => "10,000 threads",
        })
    }
}

pub struct Workload {
    pub kind: Kind,
    /// The process that does the work, or that starts those that do.
    pub pid: u32,
    /// It prints the progress.
    driver: Process,
    /// With the log of `pgbench`.
    postgres: Option<(Postgres, PathBuf)>,
}

/// Seconds on the monotonic clock, each with the work done by then.
pub struct Progress(pub Vec<[f64; 2]>);

impl Progress {
    pub fn at(&self, time: f64) -> Option<f64> {
        let next = self.0.partition_point(|it| it[0] <= time);
        let ([from, before], [until, after]) =
            (self.0.get(next.checked_sub(1)?)?, self.0.get(next)?);
        Some(before + (after - before) * (time - from) / (until - from))
    }
}

impl Workload {
    pub fn start(scratch: &Scratch, kind: Kind) -> Self {
        let of_c = |line| Process::working(&mut programs::workload(line));
        let driver = match kind {
            Kind::Postgres => return Self::pgbench(scratch),
            Kind::C => of_c("steady compute"),
            Kind::Pipes => of_c("steady pipes"),
            Kind::Threads => Process::ready(&mut programs::workload("crowd 10000 10000")),
            Kind::Compilers => {
                Process::start(programs::shell(COMPILE_FOREVER).current_dir(scratch.root()))
            }
            Kind::Flink => {
                let job = Process::working(&mut Jvm::jdk(17).flink(
                    scratch,
                    Flink::V2_3,
                    "flat-out slow socket",
                ));
                sleep(JIT_TIME);
                job
            }
        };
        Self { kind, pid: driver.pid(), driver, postgres: None }
    }

    /// One client, so that the profilers that take one process see all of the work.
    fn pgbench(scratch: &Scratch) -> Self {
        let postgres = Postgres::create(scratch);
        let pgbench = |flags: &str| {
            let mut pgbench = postgres.tool("pgbench");
            pgbench.args(flags.split(' ')).args(["--username=test", "postgres"]);
            pgbench
        };
        Outcome::of(&mut pgbench("--initialize --scale=5")).assert_success();
        let folder = PathBuf::from(postgres.ask("SHOW data_directory"));
        let flags = "--select-only --time=86400 --progress=1 --log --sampling-rate=0.05";
        let mut driver = Process::start(pgbench(flags).current_dir(&folder));
        let log = folder.join(format!("pgbench_log.{}", driver.pid()));
        driver.await_log("progress: ");
        let backend =
            postgres.ask("SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench'");
        let pid = backend.parse().expect("pgbench has one connection");
        Self { kind: Kind::Postgres, pid, driver, postgres: Some((postgres, log)) }
    }

    /// With its client, as on a node where everything is profiled.
    pub fn all_pids(&self) -> String {
        format!("{},{}", self.pid, self.driver.pid())
    }

    pub fn progress(&self) -> Progress {
        let epoch = unix_now().as_secs_f64() - now();
        let text = match &self.postgres {
            Some((_, log)) => fs::read_to_string(log).unwrap_or_default(),
            None => self.driver.stdout(),
        };
        let point = |line: &str| {
            let numbers = line.strip_suffix('\n')?.split(' ').map(|it| it.parse::<f64>().ok());
            match numbers.collect::<Vec<_>>()[..] {
                [None, count, nanos] if line.starts_with("progress ") => {
                    Some([nanos? / 1e9, count?])
                }
                // The client, its transaction, the latency, the script and the time.
                [Some(_), count, _, _, seconds, micros] => {
                    Some([seconds? + micros? / 1e6 - epoch, count?])
                }
                _ => None,
            }
        };
        let mut points: Vec<_> = text.split_inclusive('\n').filter_map(point).collect();
        points.sort_by(|one, other| one[0].total_cmp(&other[0]));
        Progress(points)
    }
}
