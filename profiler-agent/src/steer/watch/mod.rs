//! Decides whose allocations are watched. Threads take turns within a budget, and those that have allocated most since their
//! last turn go first. It does no I/O.

mod listen;

use std::cmp::Reverse;
use std::time::Duration;

use profiler_common::control::MAX_WATCHED;
use profiler_common::identity::ThreadId;
use profiler_common::record::Allocating;
use rustc_hash::FxHashMap;

use self::listen::{Curiosity, Listening};
use crate::kernel::WatchCosts;
use crate::time::Moment;

/// The most of its own time that a thread pays, whatever the machine's budget allows.
const OWN_SHARE: f64 = 0.01;
/// The same in a capture, which is outside that budget.
const CAPTURED_SHARE: f64 = 0.1;
/// A budget that is not used is kept for so long.
const SAVED: Duration = Duration::from_secs(1);
/// The most threads that are watched outside captures.
const MAX_REGULAR: usize = 32;
/// A watch ends after this long if others wait for its place.
const TURN: Duration = Duration::from_secs(5);
/// The least time between two starts outside captures, in which the first shows what it costs.
const PAUSE: Duration = Duration::from_millis(90);
/// A thread that has told nothing for so long is forgotten.
const IDLE: Duration = Duration::from_mins(1);
/// A thread whose watchpoint was refused gets another try after this.
const RETRY: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub enum Watch {
    Start { thread: ThreadId, tid: u32, address: u64 },
    End(ThreadId),
    Listen { thread: ThreadId, tid: u32, top: u64 },
    StopListening(ThreadId),
}

impl Watch {
    pub fn thread(&self) -> ThreadId {
        let (Self::Start { thread, .. }
        | Self::End(thread)
        | Self::Listen { thread, .. }
        | Self::StopListening(thread)) = *self;
        thread
    }
}

/// The time by which all that was spent will have been earned.
#[derive(Clone, Copy, Default)]
struct Allowance(Moment);

impl Allowance {
    fn spend(&mut self, cost: Duration, share: f64, now: Moment) {
        self.0 = self.0.max(now - SAVED) + cost.div_f64(share);
    }

    fn is_spent(self, now: Moment) -> bool {
        self.0 > now
    }

    /// Whether there is enough for a turn that is worth its start.
    fn is_ample(self, now: Moment) -> bool {
        self.0 <= now - SAVED / 2
    }
}

#[derive(Default)]
struct Allocator {
    tid: u32,
    address: u64,
    top: u64,
    told: Moment,
    /// What it has allocated since its last turn.
    unseen: u64,
    /// When its turn began, and on which address.
    turn: Option<(Moment, u64)>,
    is_captured: bool,
    allowance: Allowance,
    curiosity: Curiosity,
}

pub struct Watches {
    /// In CPUs. Without one, every thread counts as captured.
    budget: Option<f64>,
    costs: WatchCosts,
    /// How many threads may start at once.
    cpus: usize,
    allowance: Allowance,
    next_start: Moment,
    threads: FxHashMap<ThreadId, Allocator>,
    gone: Vec<ThreadId>,
    listening: Listening,
}

impl Watches {
    /// `share` is of all `cpus`.
    pub fn new(share: Option<f64>, cpus: usize, costs: WatchCosts) -> Self {
        let (allowance, next_start, threads, gone, listening) = Default::default();
        let budget = share.map(|it| it * cpus as f64);
        Self { budget, costs, cpus, allowance, next_start, threads, gone, listening }
    }

    /// Gives what its hits and switches have cost.
    pub fn note(&mut self, record: &Allocating, now: Moment) -> Duration {
        let thread = self.threads.entry(record.subject.thread).or_default();
        (thread.tid, thread.told) = (record.subject.tid, now);
        (thread.address, thread.top) = (record.address, record.top);
        thread.unseen = thread.unseen.saturating_add(record.bytes);
        let times = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        self.costs.hit * times(record.hits) + self.costs.switch * times(record.switches)
    }

    pub fn charge(&mut self, id: ThreadId, cost: Duration, now: Moment) {
        let Some(thread) = self.threads.get_mut(&id) else { return };
        if thread.turn.is_none() && self.listening.note_switches(id, cost) {
            return self.charge_listening(id, cost, now);
        }
        match self.budget.filter(|_| !thread.is_captured) {
            Some(budget) => {
                self.allowance.spend(cost, budget * self.listening.leaves(now), now);
                thread.allowance.spend(cost, OWN_SHARE, now);
            }
            None => thread.allowance.spend(cost, CAPTURED_SHARE, now),
        }
    }

    /// The thread has exited or left the scope.
    pub fn forget(&mut self, thread: ThreadId) {
        if self.threads.remove(&thread).is_some_and(|it| it.turn.is_some()) {
            self.gone.push(thread);
        }
    }

    pub fn note_refusal(&mut self, thread: ThreadId, now: Moment) {
        if let Some(thread) = self.threads.get_mut(&thread) {
            (thread.turn, thread.allowance) = (None, Allowance(now + RETRY));
        }
    }

    /// The ends come first.
    pub fn adjust(&mut self, now: Moment, is_captured: impl Fn(&ThreadId) -> bool) -> Vec<Watch> {
        let mut changes: Vec<_> = self.gone.drain(..).map(Watch::End).collect();
        let (mut waiting, mut watched) = (Vec::new(), [0; 2]);
        for (id, thread) in &mut self.threads {
            thread.is_captured = self.budget.is_none() || is_captured(id);
            if thread.turn.is_some() {
                watched[usize::from(thread.is_captured)] += 1;
            } else if (thread.unseen > 0 || thread.is_captured) && thread.allowance.is_ample(now) {
                waiting.push((Reverse((thread.is_captured, thread.unseen)), *id));
            }
        }
        let room = [MAX_REGULAR, MAX_WATCHED as usize - MAX_REGULAR];
        let is_crowded = [false, true].map(|kind| {
            watched[usize::from(kind)] >= room[usize::from(kind)]
                && waiting.iter().any(|it| it.0.0.0 == kind)
        });
        self.threads.retain(|id, thread| {
            let is_idle = now >= thread.told + IDLE;
            let is_over = |&mut (since, address): &mut (Moment, u64)| {
                is_idle
                    || address != thread.address
                    || thread.allowance.is_spent(now)
                    || (!thread.is_captured && self.allowance.is_spent(now))
                    || (is_crowded[usize::from(thread.is_captured)] && now >= since + TURN)
            };
            if thread.turn.take_if(is_over).is_some() {
                watched[usize::from(thread.is_captured)] -= 1;
                thread.unseen = 0;
                changes.push(Watch::End(*id));
            }
            !is_idle
        });

        waiting.sort_unstable_by_key(|it| it.0);
        let may_start = now >= self.next_start && self.allowance.is_ample(now);
        let mut starts = if may_start { self.cpus } else { 0 };
        for (_, id) in waiting {
            let Some(thread) = self.threads.get_mut(&id) else { continue };
            let kind = usize::from(thread.is_captured);
            let is_full =
                watched[kind] >= room[kind] || watched[0] + watched[1] >= room[0] + room[1];
            if is_full || (!thread.is_captured && starts == 0) {
                continue;
            }
            if !thread.is_captured {
                (starts, self.next_start) = (starts - 1, now + PAUSE);
            }
            watched[kind] += 1;
            thread.turn = Some((now, thread.address));
            changes.push(Watch::Start { thread: id, tid: thread.tid, address: thread.address });
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    const HIT: Duration = Duration::from_micros(2);
    const SECONDS: u64 = 100;

    /// Threads that would have so many hits in each 10 ms, on 2 CPUs. Gives the share of its time that each has paid.
    fn paid(hits: &[u64], captured: &[u64]) -> Vec<f64> {
        let mut watches = Watches::new(Some(0.001), 2, WatchCosts { hit: HIT, switch: HIT });
        let (mut is_watched, mut paid) = (vec![false; hits.len()], vec![0.0; hits.len()]);
        for now in (0..SECONDS * 100).map(|tick| Moment((1000 + tick) * 10_000_000)) {
            for (index, &hits) in hits.iter().enumerate() {
                let mut record = Allocating { bytes: hits << 20, ..Allocating::zeroed() };
                (record.subject.thread.born, record.subject.tid) = (index as u64, 1);
                record.hits = if is_watched[index] { hits } else { 0 };
                let cost = watches.note(&record, now);
                watches.charge(record.subject.thread, cost, now);
                paid[index] += cost.as_secs_f64() / SECONDS as f64;
            }
            for change in watches.adjust(now, |it| captured.contains(&it.born)) {
                let thread = change.thread();
                is_watched[usize::try_from(thread.born).unwrap()] = change != Watch::End(thread);
            }
        }
        paid
    }

    #[test]
    fn all_get_turns_within_the_budget_and_the_largest_the_most() {
        let paid = paid(&[[100].as_slice(), &[10; 50]].concat(), &[]);
        assert!((0.0018..0.00205).contains(&paid.iter().sum::<f64>()), "{paid:?}");
        assert!(paid[1..].iter().all(|&it| it > 0.0 && it < paid[0]), "{paid:?}");
    }

    #[test]
    fn a_captured_thread_is_always_watched_unless_that_takes_a_tenth_of_its_time() {
        let paid = paid(&[100, 2000, 100], &[0, 1]);
        assert!((0.0199..0.0201).contains(&paid[0]), "{paid:?}");
        assert!((0.09..0.103).contains(&paid[1]), "{paid:?}");
        assert!((0.0018..0.00205).contains(&paid[2]), "{paid:?}");
    }
}
