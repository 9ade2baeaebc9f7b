//! The programs that are profiled. Each runs until it is dropped.

use std::fmt;
use std::thread::sleep;
use std::time::Duration;

use clap::ValueEnum;
use profiler_e2e::java::{Flink, Jvm};
use profiler_e2e::{Outcome, Postgres, Process, Scratch, programs, wait_for};

/// How long a rate is measured for. In the agent's turn that takes in the close of a window.
const RATE_TIME: Duration = Duration::from_secs(4);
const JIT_TIME: Duration = Duration::from_secs(20);
const COMPILE_FOREVER: &str = r#"
    echo 'int f(int n) { return n < 2 ? n : f(n - 1) + f(n - 2); }' >f.c
    count=0
    while cc -O2 -c f.c; do count=$((count + 1)); echo "progress $count $(date +%s%N)"; done"#;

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
    _postgres: Option<Postgres>,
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
        Self { kind, pid: driver.pid(), driver, _postgres: None }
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
        let mut driver = Process::start(&mut pgbench("--select-only --time=86400 --progress=1"));
        driver.await_log("progress: ");
        let backend =
            postgres.ask("SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench'");
        let pid = backend.parse().expect("pgbench has one connection");
        Self { kind: Kind::Postgres, pid, driver, _postgres: Some(postgres) }
    }

    /// Measures the work done in a second, unless the workload does none.
    pub fn rate(&self) -> Option<f64> {
        if self.kind == Kind::Threads {
            return None;
        }
        let reported = self.progress().len();
        let first = wait_for("the workload's progress", || self.progress().get(reported).copied());
        // Looking often would take CPU time from it.
        sleep(RATE_TIME);
        let is_late_enough = |last: &[f64; 2]| last[1] - first[1] > 0.8 * RATE_TIME.as_secs_f64();
        let last =
            wait_for("the workload's progress", || self.progress().pop().filter(is_late_enough));
        Some((last[0] - first[0]) / (last[1] - first[1]))
    }

    /// The work done by some times, and those times in seconds.
    fn progress(&self) -> Vec<[f64; 2]> {
        let numbers = |line: &str| {
            let mut numbers = line
                .strip_suffix('\n')?
                .strip_prefix("progress")?
                .split(' ')
                .filter_map(|it| it.parse::<f64>().ok());
            Some([numbers.next()?, numbers.next()?])
        };
        if self.kind != Kind::Postgres {
            let text = self.driver.stdout();
            return text
                .split_inclusive('\n')
                .filter_map(numbers)
                .map(|[count, nanos]| [count, nanos / 1e9])
                .collect();
        }
        // Its lines read "progress: 5.0 s, 20000.0 tps, ...".
        let add = |done: &mut f64, [seconds, rate]: [f64; 2]| {
            *done += rate;
            Some([*done, seconds])
        };
        self.driver.log().split_inclusive('\n').filter_map(numbers).scan(0.0, add).collect()
    }
}
