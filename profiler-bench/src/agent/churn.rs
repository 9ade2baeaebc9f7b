//! A stream of processes that each run a program never seen before, and the agent's memory and files meanwhile.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use profiler_bench::report::Report;
use profiler_e2e::{Process, Scratch, programs};

use crate::profiler::{Programs, Running};
use crate::targets::CHURN;

/// Each program has a name, a function and unwind rules of its own, and is deleted once it has run.
const BUILD_AND_RUN_FOREVER: &str = r#"
    count=0
    while :; do
        count=$((count + 1))
        echo "void f$count(void) { volatile char room[16 * ($count % 4000 + 1)]; for (int i = 0; i < 50000000; i++) room[0] = i; }
              int main(void) { f$count(); }" >churn.c
        cc -O1 -fno-inline churn.c -o "churn-$count"
        "./churn-$count"
        rm "churn-$count"
        echo "$count"
    done"#;
const PAUSE: Duration = Duration::from_secs(1);
/// The last third's highest value may be this many times the middle third's.
const GROWTH: f64 = 1.05;

pub fn measure(
    scratch: &Scratch,
    programs: &Programs,
    length: Duration,
    report: &mut Report,
) -> Result<()> {
    let mut stream =
        Process::start(programs::shell(BUILD_AND_RUN_FOREVER).current_dir(scratch.root()));
    let agent = Running::agent(scratch, programs, &format!("--pid {}", stream.pid()));
    let (meter, started) = (agent.meter().context("the agent has a process")?, Instant::now());
    let (mut megabytes, mut files) = ([0.0_f64; 3], [0.0_f64; 3]);
    for third in 0..3 {
        while started.elapsed() < length * (u32::try_from(third)? + 1) / 3 {
            sleep(PAUSE);
            megabytes[third] = megabytes[third].max(meter.megabytes()?);
            files[third] = files[third].max(meter.open_files()? as f64);
        }
        eprintln!("Churn: {:.0} MB, {} files", megabytes[third], files[third]);
    }
    ensure!(stream.is_running(), "the stream of processes has ended: {}", stream.log());
    let thirds = |values: [f64; 3]| values.map(|it| format!("{it:.0}")).join(", ");
    report.row(
        CHURN,
        format!(
            "{} programs in {} minutes. The most in each third: {} MB; {} files",
            stream.stdout().lines().count(),
            length.as_secs() / 60,
            thirds(megabytes),
            thirds(files)
        ),
        length >= Duration::from_mins(30)
            && [megabytes, files].iter().all(|it| it[2] <= GROWTH * it[1]),
    );
    agent.stop().map(drop)
}
