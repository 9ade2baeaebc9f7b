//! The one sampling policy. The budget, the governor and the captures are its inputs, and changes to the kernel's maps
//! its output. It does no I/O.

use std::time::Duration;

use profiler_common::control::{CAPTURED_PID, ThreadPolicy};
use profiler_common::identity::ThreadId;
use profiler_common::record::Sample;
use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::Budget;
use super::governor::{Governor, Ruling};
use crate::time::{Moment, nanos};

#[derive(Clone, Copy)]
pub struct Limits {
    pub period: Duration,
    pub max_frames: u64,
    pub cpus: usize,
    /// Off-CPU stacks a second for each CPU.
    pub off_cpu_stacks: u32,
    /// The agent's share of all CPUs.
    pub cpu_share: f64,
}

/// What a capture wants for some threads.
pub struct Demand<'a> {
    pub threads: &'a FxHashSet<ThreadId>,
    pub period: Duration,
    pub depth: u32,
    pub until: Moment,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    /// A process's off-CPU threshold, unless that is the lowest.
    Threshold(u32, Option<u64>),
    Thread(ThreadId, Option<ThreadPolicy>),
    /// The period of the second timer.
    FineTimer(Option<u64>),
    /// With the agent's share of all CPUs, which is the reason.
    Thinning {
        from: u32,
        to: u32,
        share: f64,
    },
}

pub struct Policy {
    limits: Limits,
    regular: Budget,
    /// The off-CPU stacks of captured threads have a budget of their own, so that they crowd out no others.
    fine: Option<Budget>,
    governor: Governor,
    threads: FxHashMap<ThreadId, ThreadPolicy>,
    depth: u64,
}

impl Policy {
    pub fn new(limits: Limits, now: Moment) -> Self {
        let cpus = limits.cpus as f64;
        Self {
            limits,
            regular: Budget::new(
                f64::from(limits.off_cpu_stacks) * cpus,
                nanos(limits.period),
                now,
            ),
            fine: None,
            governor: Governor::new(limits.cpu_share * cpus, now),
            threads: FxHashMap::default(),
            depth: limits.max_frames,
        }
    }

    /// The most frames that any stack may have.
    pub fn depth(&self) -> u64 {
        self.depth
    }

    pub fn is_captured(&self, thread: &ThreadId) -> bool {
        self.threads.contains_key(thread)
    }

    pub fn count(&mut self, sample: &Sample) {
        self.fine
            .as_mut()
            .filter(|_| sample.fine_period != 0)
            .unwrap_or(&mut self.regular)
            .count(sample);
        self.governor.charge(sample.cost.into());
    }

    /// Keeps the off-CPU stacks within their budgets.
    pub fn adjust(&mut self, now: Moment) -> Vec<Change> {
        let fine = self
            .fine
            .iter_mut()
            .flat_map(|budget| budget.adjust(now))
            .map(|(pid, it)| (pid | CAPTURED_PID, it));
        self.regular
            .adjust(now)
            .into_iter()
            .chain(fine)
            .map(|(pid, it)| Change::Threshold(pid, it))
            .collect()
    }

    /// Keeps the agent within its share, given all the CPU time that it has `used`. Whoever starts a capture has asked
    /// for its cost.
    pub fn end_window(&mut self, now: Moment, used: Duration, has_capture: bool) -> Option<Change> {
        let Ruling { thinning, used } = self.governor.judge(now, used, has_capture)?;
        let from = std::mem::replace(&mut self.regular.thinning, thinning);
        Some(Change::Thinning { from, to: thinning, share: used / self.limits.cpus as f64 })
    }

    /// Replaces all demands. A thread that is in several gets the most of each.
    pub fn meet<'a>(
        &mut self,
        demands: impl Iterator<Item = Demand<'a>>,
        now: Moment,
    ) -> Vec<Change> {
        let (mut wanted, mut finest) = (FxHashMap::<ThreadId, ThreadPolicy>::default(), None);
        self.depth = self.limits.max_frames;
        for demand in demands {
            let period = (demand.period < self.limits.period).then(|| nanos(demand.period));
            finest = finest.into_iter().chain(period).min();
            self.depth = self.depth.max(demand.depth.into());
            for &thread in demand.threads {
                let policy = wanted.entry(thread).or_default();
                policy.period = period
                    .into_iter()
                    .chain((policy.period > 0).then_some(policy.period))
                    .min()
                    .unwrap_or(0);
                policy.max_frames = policy.max_frames.max(demand.depth.into());
                policy.until = policy.until.max(demand.until.0);
            }
        }
        let mut changes = self.set_fine_period(finest, now);
        let before = std::mem::replace(&mut self.threads, wanted);
        let gone = before.keys().filter(|thread| !self.threads.contains_key(thread));
        changes.extend(gone.map(|&thread| Change::Thread(thread, None)));
        let new =
            self.threads.iter().filter(|&(thread, policy)| before.get(thread) != Some(policy));
        changes.extend(new.map(|(&thread, &policy)| Change::Thread(thread, Some(policy))));
        changes
    }

    /// Captures get as many off-CPU stacks as on-CPU samples, or as the regular budget if that is more.
    fn set_fine_period(&mut self, period: Option<u64>, now: Moment) -> Vec<Change> {
        if self.fine.as_ref().map(Budget::period) == period {
            return Vec::new();
        }
        let per_second =
            |period| self.regular.per_second().max(self.limits.cpus as f64 * 1e9 / period as f64);
        let before = std::mem::replace(
            &mut self.fine,
            period.map(|it| Budget::new(per_second(it), it, now)),
        );
        let lowered = before
            .iter()
            .flat_map(Budget::raised)
            .map(|pid| Change::Threshold(pid | CAPTURED_PID, None));
        lowered.chain([Change::FineTimer(period)]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_thread_in_two_captures_gets_the_most_of_each_and_only_changes_reach_the_kernel() {
        let limits = Limits {
            period: Duration::from_millis(20),
            max_frames: 100,
            cpus: 2,
            off_cpu_stacks: 200,
            cpu_share: 1.0,
        };
        let (mut policy, thread) = (Policy::new(limits, Moment::ZERO), ThreadId::default());
        let threads = [thread].into_iter().collect();
        let mut meet = |demands: &[(u64, u32, u64)]| {
            let demand = |&(period, depth, until)| Demand {
                threads: &threads,
                period: Duration::from_millis(period),
                depth,
                until: Moment(until),
            };
            (policy.meet(demands.iter().map(demand), Moment::ZERO), policy.depth())
        };
        let set = |period, max_frames, until| {
            Change::Thread(thread, Some(ThreadPolicy { period, max_frames, until }))
        };

        let both = [(10, 500, 3), (2, 0, 1)];
        assert_eq!(meet(&both), (vec![Change::FineTimer(Some(2 * MS)), set(2 * MS, 500, 3)], 500));
        assert_eq!(meet(&both), (vec![], 500));
        assert_eq!(meet(&[(20, 50, 3)]), (vec![Change::FineTimer(None), set(0, 50, 3)], 100));
        assert_eq!(meet(&[]), (vec![Change::Thread(thread, None)], 100));
    }
}
