//! A workload's slowdown, from many short turns with a profiler, each beside one without.

use std::fmt;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use profiler_e2e::{Scratch, wait_until};
use rustix::time::{ClockId, clock_gettime};

use crate::profiler::{Profiler, Programs, Running, start_agent};
use crate::turn::WARM_UP;
use crate::workload::{Progress, Workload};

/// The agent works for less than half of the time, so its windows are twice as long and its budgets half as large.
const TAKING_TURNS: &str =
    "--take-turns 50ms --window 20s --off-cpu-budget 25 --allocation-budget 0.05%";
/// That of a peer, which has to be started for each.
const LONG_TURN: Duration = Duration::from_millis(500);
/// Neighbouring pairs share their noise, so they are summed into blocks, which hardly do.
const BLOCKS: usize = 20;
/// Student's t for 95% and so many blocks.
const T_95: f64 = 2.093;

/// With the profiler and without it, in seconds on the monotonic clock.
type Pair = [Range<f64>; 2];

/// The time that a piece of work gains, as a share of what it takes alone.
#[derive(Clone, Copy, Debug)]
pub struct Slowdown {
    pub share: f64,
    /// Half of the 95% confidence interval.
    pub margin: f64,
    pub pairs: usize,
    /// What a piece takes alone.
    pub seconds_alone: f64,
}

impl fmt::Display for Slowdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { share, margin, pairs, .. } = self;
        write!(f, "{:.2}% ± {:.2} in {pairs} pairs", 100.0 * share, 100.0 * margin)
    }
}

pub fn now() -> f64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_secs_f64()
}

pub fn of_agent(
    scratch: &Scratch,
    programs: &Programs,
    agent: Profiler,
    workload: &Workload,
    length: Duration,
) -> Result<Slowdown> {
    let flags = format!("--pid {} {TAKING_TURNS}", workload.all_pids());
    let (agent, _collector) = start_agent(scratch, programs, agent, &flags);
    sleep(WARM_UP.min(length / 4));
    let start = now();
    sleep(length);
    let pair = |line: &str| {
        let mut times = line.split(' ').map(|it| Some(it.parse::<f64>().ok()? / 1e9));
        Some([times.next()??..times.next()??, times.next()??..times.next()??])
    };
    let printed = agent.stop().stdout;
    let pairs: Vec<Pair> =
        printed.lines().filter_map(pair).filter(|it| it[0].start > start).collect();
    estimate(&pairs, workload)
}

pub fn of_peer(
    scratch: &Scratch,
    programs: &Programs,
    peer: Profiler,
    workload: &Workload,
) -> Result<Slowdown> {
    let turn = || {
        let start = now();
        sleep(LONG_TURN);
        start..now()
    };
    let pair = |_| {
        let running = Running::start(scratch, programs, peer, workload);
        let (meter, started) = (running.meter(), Instant::now());
        while !meter.has_hook()? {
            ensure!(started.elapsed() < WARM_UP, "{peer} has not attached");
            sleep(Duration::from_millis(50));
        }
        sleep(LONG_TURN);
        let with = turn();
        drop(running);
        sleep(LONG_TURN / 5);
        Ok([with, turn()])
    };
    estimate(&(0..BLOCKS).map(pair).collect::<Result<Vec<_>>>()?, workload)
}

fn estimate(pairs: &[Pair], workload: &Workload) -> Result<Slowdown> {
    ensure!(pairs.len() >= BLOCKS, "{} pairs are too few", pairs.len());
    let end = pairs[pairs.len() - 1][1].end;
    wait_until("the workload's progress", || workload.progress().at(end).is_some());
    compare(pairs, &workload.progress()).context("the workload's progress has a gap")
}

fn compare(pairs: &[Pair], progress: &Progress) -> Option<Slowdown> {
    let seconds_each = |pairs: &[Pair], side: usize| {
        let turns = pairs.iter().map(|it| &it[side]);
        let work = turns.clone().map(|it| Some(progress.at(it.end)? - progress.at(it.start)?));
        Some(turns.map(|it| it.end - it.start).sum::<f64>() / work.sum::<Option<f64>>()?)
    };
    let block = |index| {
        let pairs = &pairs[pairs.len() * index / BLOCKS..pairs.len() * (index + 1) / BLOCKS];
        Some(seconds_each(pairs, 0)? / seconds_each(pairs, 1)? - 1.0)
    };
    let (shares, count) = ((0..BLOCKS).map(block).collect::<Option<Vec<_>>>()?, BLOCKS as f64);
    let share = shares.iter().sum::<f64>() / count;
    let variance = shares.iter().map(|it| (it - share).powi(2)).sum::<f64>() / (count - 1.0);
    let margin = T_95 * (variance / count).sqrt();
    Some(Slowdown { share, margin, pairs: pairs.len(), seconds_alone: seconds_each(pairs, 1)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Half a percent, in noise and drift that are far larger.
    fn planted(seed: u64) -> Slowdown {
        let (mut random, mut points) = (fastrand::Rng::with_seed(seed), vec![[0.0; 2]]);
        for turn in 0..2002 {
            let drift = 1.0 + 0.3 * (f64::from(turn) / 100.0).sin();
            let work = drift * (0.9 + 0.2 * random.f64()) / if turn % 2 == 0 { 1.005 } else { 1.0 };
            points.push([f64::from(turn + 1), points[points.len() - 1][1] + work]);
        }
        let pair =
            |it: i32| [0, 1].map(|side| f64::from(2 * it + side)..f64::from(2 * it + side + 1));
        compare(&(0..1000).map(pair).collect::<Vec<_>>(), &Progress(points)).unwrap()
    }

    #[test]
    fn the_interval_holds_a_planted_slowdown_nineteen_times_in_twenty() {
        let found: Vec<_> = (0..200).map(planted).collect();
        let held = found.iter().filter(|it| (it.share - 0.005).abs() < it.margin).count();
        let mean = found.iter().map(|it| it.share).sum::<f64>() / 200.0;
        assert!((180..=198).contains(&held) && (mean - 0.005).abs() < 0.0006, "{held} {mean}");
    }
}
