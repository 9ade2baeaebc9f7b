//! A stream of processes that each run a program never seen before, and the agent's memory and files meanwhile.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use profiler_bench::report::Report;
use profiler_bench::timing::percentile;
use profiler_e2e::{Process, Scratch, programs};

use crate::meter::Meter;
use crate::profiler::{Profiler, Programs, start_agent};
use crate::targets::CHURN;

/// Each program has a name, a function and unwind rules of its own, waits for a pipe, and is deleted once it has run.
/// The agent holds some minutes' worth of them, so they come at a fixed rate.
const BUILD_AND_RUN_FOREVER: &str = r#"
    count=0
    while :; do
        count=$((count + 1))
        sleep 0.125 &
        echo "void f$count(void) { volatile char room[16 * ($count % 4000 + 1)]; for (int i = 0; i < 50000000; i++) room[0] = i; }
              int getchar(void); int main(void) { getchar(); f$count(); }" >churn.c
        cc -O1 -fno-inline churn.c -o "churn-$count"
        sleep 0.02 | "./churn-$count"
        rm "churn-$count"
        echo "$count"
        wait
    done"#;
const PAUSE: Duration = Duration::from_secs(1);
const PARTS: u32 = 6;
/// In the first part the caches fill. No later one may lie so many megabytes above the second.
const GROWTH: f64 = 0.5;
/// The same as a factor for open files.
const MORE_FILES: f64 = 1.05;

pub fn measure(
    scratch: &Scratch,
    programs: &Programs,
    length: Duration,
    report: &mut Report,
) -> Result<()> {
    let mut stream =
        Process::start(programs::shell(BUILD_AND_RUN_FOREVER).current_dir(scratch.root()));
    let (agent, _collector) =
        start_agent(scratch, programs, Profiler::Agent, &format!("--pid {}", stream.pid()));
    let (meter, started) = (Meter(agent.process.pid()), Instant::now());
    let (mut megabytes, mut files) = (Vec::new(), Vec::new());
    for part in 1..=PARTS {
        let mut readings = [Vec::new(), Vec::new()];
        while started.elapsed() < length * part / PARTS {
            sleep(PAUSE);
            readings[0].push(meter.heap_megabytes()? + meter.map_megabytes()?);
            readings[1].push(meter.open_files()? as f64);
        }
        megabytes.push(percentile(&readings[0], 50));
        files.push(percentile(&readings[1], 50));
        eprintln!("Churn: {megabytes:.1?} MB, {files:.0?} files");
    }
    ensure!(stream.is_running(), "the stream of processes has ended: {}", stream.log());
    let listed = |values: &[f64], digits: usize| {
        values.iter().map(|it| format!("{it:.digits$}")).collect::<Vec<_>>().join(", ")
    };
    report.row(
        CHURN,
        format!(
            "{} programs in {} minutes. The median in each sixth, with maps: {} MB; {} files",
            stream.stdout().lines().count(),
            length.as_secs() / 60,
            listed(&megabytes, 1),
            listed(&files, 0),
        ),
        length >= Duration::from_hours(1)
            && megabytes[2..].iter().all(|it| it - megabytes[1] <= GROWTH)
            && files[2..].iter().all(|it| it / files[1] <= MORE_FILES),
    );
    agent.stop();
    Ok(())
}
