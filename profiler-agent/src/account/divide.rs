//! Pools a closed window's threads by their names, and divides each pool's time among its samples.

use std::sync::Arc;
use std::time::Duration;

use profiler_common::clock::State;
use profiler_common::counts::CLASSES;
use profiler_common::identity::{ProcessId, Subject};
use profiler_common::memory::MemoryUse;
use profiler_common::place::Place;
use profiler_model::memory::OomKill;
use profiler_model::{DeadlockLink, JobFact, labels};
use rustc_hash::{FxHashMap, FxHashSet};

use super::counts::{Durations, Ended, Kind};
use super::share::{Blame, Cause, Divider, Evidence, PoolKey, Quantity, Shares, Waker};
use super::windows::{Pool, Timesheet};
use crate::facts::{Stack, Task};

#[derive(Debug, Eq, Hash, PartialEq)]
pub struct ProcessNames {
    pub process: String,
    pub service: String,
}

/// Something of one kind of thread, in one state and with one cause.
pub struct Entry {
    pub process: Arc<ProcessNames>,
    pub place: Place,
    pub task: Arc<Task>,
    pub state: State,
    /// Absent if there is no sample to explain it.
    pub cause: Option<Cause>,
    pub measure: Measure,
}

/// All share the fate of their pod's time.
pub enum Measure {
    /// Nanoseconds, and those of them for which a lock's holder is known.
    Time(u64, Blame),
    /// Waits that have ended, with who mostly held their lock.
    Waits(Durations, Option<Waker>),
    Bytes(MemoryUse, u64),
    OomKill(OomKill),
    /// Each with its count.
    Facts(Vec<(JobFact, u64)>),
    /// The thread's place in a deadlock, and the name of the next.
    Deadlock(DeadlockLink, Waker),
}

impl Entry {
    /// Its own, and its holders'.
    pub fn stacks(&self) -> impl Iterator<Item = &Stack> {
        let blame = if let Measure::Time(_, blame) = &self.measure { &blame[..] } else { &[] };
        let holders = blame.iter().filter_map(|(holder, _)| holder.stack.as_deref());
        self.cause.iter().map(|cause| &*cause.stack).chain(holders)
    }

    pub fn nanoseconds(&self) -> u64 {
        if let Measure::Time(nanoseconds, _) = self.measure { nanoseconds } else { 0 }
    }
}

impl Pool {
    fn absorb(&mut self, pool: &mut Pool<Subject>, mut name_waker: impl FnMut(Subject) -> Waker) {
        for (state, shares) in State::ALL.into_iter().zip(&mut pool.shares) {
            self.totals[state as usize] += pool.totals[state as usize];
            if let Some(shares) = shares.take() {
                self.shares_in(state).merge(*shares, &mut name_waker);
            }
        }
        for (usage, bytes) in pool.bytes.into_iter().enumerate() {
            self.bytes[usage] += bytes;
        }
        self.sites.append(&mut pool.sites);
        self.counts.append(&mut pool.counts);
        for Ended { kind: Kind { state, cause, holder }, duration, weight } in pool.ended.drain(..)
        {
            let kind = Kind {
                state,
                cause: cause.map(&mut name_waker),
                holder: holder.map(&mut name_waker),
            };
            self.ended.push(Ended { kind, duration, weight });
        }
    }
}

impl Divider {
    /// `length` is the window's. The two functions name a process and a thread.
    pub fn divide(
        &mut self,
        timesheet: Timesheet,
        length: Duration,
        mut names: impl FnMut(ProcessId) -> Arc<ProcessNames>,
        mut task_of: impl FnMut(&Subject) -> Arc<Task>,
    ) -> Vec<Entry> {
        let other = Arc::new(Task::named(labels::OTHER));
        let mut wakers: FxHashMap<Subject, Arc<str>> = FxHashMap::default();
        // Processes with the same names and place are pooled too, so that short-lived ones share their few samples.
        let mut pools: FxHashMap<PoolKey, Pool> = FxHashMap::default();
        for ((process, place), mut threads) in timesheet.0 {
            let names = names(process);
            let mut threads = Vec::from_iter(&mut threads);
            // If there are too many tasks, the oldest threads keep theirs, window after window.
            threads
                .sort_by_cached_key(|(subject, _)| subject.map(|it| (it.thread.born, it.renames)));
            let mut tasks = FxHashSet::default();
            let mut latest = Arc::clone(&other);
            let with_tasks = threads.into_iter().map(|(subject, pool)| {
                let task = subject.map(|subject| task_of(&subject));
                // Thousands of threads may share one task.
                if !task.as_ref().is_some_and(|it| Arc::ptr_eq(it, &latest)) {
                    let task = task.filter(|it| tasks.len() < self.max_tasks || tasks.contains(it));
                    tasks.extend(task.clone());
                    latest = task.unwrap_or_else(|| Arc::clone(&other));
                }
                (Arc::clone(&latest), pool)
            });
            for same in with_tasks
                .collect::<Vec<_>>()
                .chunk_by_mut(|one, next| Arc::ptr_eq(&one.0, &next.0))
            {
                let key = (Arc::clone(&names), place, Arc::clone(&same[0].0));
                let merged = pools.entry(key).or_default();
                let mut name_waker = |waker: Subject| {
                    let name =
                        wakers.entry(waker).or_insert_with(|| task_of(&waker).name.as_str().into());
                    Waker { name: Arc::clone(name), pod: waker.place.pod }
                };
                for (_, pool) in same {
                    merged.absorb(pool, &mut name_waker);
                }
            }
        }
        let mut entries = Vec::new();
        for (key, pool) in pools {
            let entry = |state, cause, measure| {
                let (process, place, task) = key.clone();
                Entry { process, place, task, state, cause, measure }
            };
            for (state, shares) in State::ALL.into_iter().zip(&pool.shares) {
                let parts = self.share_out(
                    (key.clone(), Quantity::Time(state)),
                    pool.totals[state as usize],
                    shares.as_deref().unwrap_or(&Shares::default()),
                );
                entries.extend(
                    parts.into_iter().map(|(cause, time, blame)| {
                        entry(state, cause, Measure::Time(time, blame))
                    }),
                );
            }
            for usage in MemoryUse::ALL {
                let parts = self.share_bytes(&key, &pool, usage);
                entries.extend(parts.map(|(cause, bytes)| {
                    entry(State::Running, cause, Measure::Bytes(usage, bytes))
                }));
            }
            if pool.counts.is_empty() {
                continue;
            }
            let counts = &mut [0; CLASSES];
            pool.counts.iter().for_each(|&(class, count)| counts[class] += count);
            let blocked = [State::Uninterruptible, State::Sleeping];
            let usual = blocked
                .into_iter()
                .max_by_key(|&it| pool.totals[it as usize])
                .unwrap_or(State::Sleeping);
            for (kind, durations) in
                self.remembered.entry(key.clone()).or_default().divide(counts, &pool.ended)
            {
                entries.push(match kind {
                    Some(Kind { state, cause, holder }) => {
                        entry(state, Some(cause), Measure::Waits(durations, holder))
                    }
                    None => entry(usual, None, Measure::Waits(durations, None)),
                });
            }
        }
        self.end_window(length);
        entries
    }

    fn share_bytes(
        &mut self,
        key: &PoolKey,
        pool: &Pool,
        usage: MemoryUse,
    ) -> impl Iterator<Item = (Option<Cause>, u64)> {
        let mut shares = Shares::default();
        for site in pool.sites.iter().filter(|it| it.usage == usage) {
            shares.add(Evidence::Estimated, Cause::new(Arc::clone(&site.stack), None), site.bytes);
        }
        let parts = self.share_out(
            (key.clone(), Quantity::Bytes(usage)),
            pool.bytes[usage as usize],
            &shares,
        );
        parts.into_iter().map(|(cause, bytes, _)| (cause, bytes))
    }
}
