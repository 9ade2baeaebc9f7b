//! One profiler's turn on a running workload.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use aya::sys::{Stats, enable_stats};
use profiler_bench::stacks::share_through;
use profiler_e2e::Scratch;

use crate::profiler::{Profiler, Programs, Running};
use crate::timers;
use crate::workload::Workload;

/// In the agent's first windows it reads files that it then knows.
pub const WARM_UP: Duration = Duration::from_secs(30);
/// One of the agent's windows, so that a turn has each kind of its work once.
const STEADY: Duration = Duration::from_secs(10);
/// Tracing slows the timers' programs down, and the kernel's statistics do too, so each has a part of the turn.
const TRACED: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub cost: Cost,
    pub whole: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// In CPUs, in the steady state: its own process, its timers' handlers, and its other kernel programs.
    pub own: f64,
    pub timers: f64,
    pub kernel: f64,
    /// Its process's CPU time outside of the steady state.
    pub fixed_seconds: f64,
    pub megabytes: f64,
    pub peak_megabytes: f64,
}

impl Cost {
    pub fn cpus(&self) -> f64 {
        self.own + self.timers + self.kernel
    }
}

pub fn take(
    scratch: &Scratch,
    programs: &Programs,
    profiler: Profiler,
    workload: &Workload,
) -> Result<Turn> {
    let launched = Instant::now();
    let running = Running::start(scratch, programs, profiler, workload);
    let meter = running.meter();
    // The peers' work does not change with time.
    sleep(if matches!(running, Running::Agent(..)) { WARM_UP } else { WARM_UP / 10 });

    let (started, before) = (Instant::now(), meter.cpu_seconds()?);
    let timers = timers::measure(TRACED);
    let statistics = enable_stats(Stats::RunTime)?;
    let (counted, kernel_before) = (Instant::now(), meter.kernel_seconds()?);
    sleep(STEADY.saturating_sub(started.elapsed()));
    let own = (meter.cpu_seconds()? - before) / started.elapsed().as_secs_f64();
    let kernel = (meter.kernel_seconds()? - kernel_before) / counted.elapsed().as_secs_f64();
    drop(statistics);
    let (megabytes, peak_megabytes) = (meter.megabytes()?, meter.peak_megabytes()?);

    let recorded = launched.elapsed().as_secs_f64();
    let ended = running.stop()?;
    let cost = Cost {
        own: own + ended.report_seconds / recorded,
        timers,
        kernel,
        fixed_seconds: (ended.cpu_seconds - own * recorded).max(0.0),
        megabytes,
        peak_megabytes,
    };
    Ok(Turn { cost, whole: share_through(&ended.profile, workload.kind.roots()) })
}
