//! Decides when a thread's objects are followed one by one, in search of a [rhythm](profiler_common::rhythm). That holds the thread
//! up for some milliseconds, so it is done less and less often while it brings nothing new.

use std::time::Duration;

use profiler_common::identity::ThreadId;
use profiler_common::record::{Sample, kind};
use profiler_common::rhythm::{HITS, MAX_LISTENERS, Periods};

use super::{Allocator, Allowance, CAPTURED_SHARE, OWN_SHARE, SAVED, Watch, Watches};
use crate::time::Moment;

/// The most of the budget that goes into it.
const SHARE: f64 = 0.2;
/// About what the kernel spends on an object's innermost frames.
const WALK: Duration = Duration::from_micros(3);
/// The least time between two tries, and the most outside and in a capture.
const SHORTEST_GAP: Duration = Duration::from_millis(125);
const LONGEST_GAPS: [Duration; 2] = [Duration::from_secs(16), Duration::from_secs(1)];
/// A thread that allocates too little to use up the hits is let go after this, or when its switches have cost as much as those would.
const LONGEST_TRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Curiosity {
    /// Since the last try.
    samples: u64,
    tried: Moment,
    gap: Duration,
    periods: [u32; Periods::KEPT],
}

struct Try {
    thread: ThreadId,
    since: Moment,
    /// What the thread's switches have cost while it had no turn.
    switches: Duration,
}

#[derive(Default)]
pub(super) struct Listening {
    allowance: Allowance,
    tries: Vec<Try>,
}

impl Listening {
    /// The part of the budget that the turns have. After a try they save up for the next, as its cost at once would end them all.
    pub fn leaves(&self, now: Moment) -> f64 {
        if self.allowance.is_spent(now - SAVED) { 1.0 - SHARE } else { 1.0 }
    }

    /// Says whether the thread is being tried.
    pub fn note_switches(&mut self, thread: ThreadId, cost: Duration) -> bool {
        self.tries.iter_mut().find(|it| it.thread == thread).map(|it| it.switches += cost).is_some()
    }
}

impl Watches {
    /// Takes the sample of an allocation or an object.
    pub fn note_sample(&mut self, sample: &Sample) {
        let Some(thread) = self.threads.get_mut(&sample.subject.thread) else { return };
        let Curiosity { samples, gap, periods, .. } = &mut thread.curiosity;
        let period = sample.beat.period;
        if sample.kind == kind::ALLOCATION {
            *samples += 1;
        } else if sample.bytes < period.into() && !periods.contains(&period) {
            // Code that is still being compiled will have yet another.
            periods.rotate_right(1);
            (periods[0], *gap) = (period, SHORTEST_GAP);
        }
    }

    /// What all the hits of a try cost.
    pub fn listening_cost(&self) -> Duration {
        (self.costs.hit + WALK) * HITS
    }

    pub fn charge_listening(&mut self, thread: ThreadId, cost: Duration, now: Moment) {
        let Some(thread) = self.threads.get_mut(&thread) else { return };
        let budget = self.budget.filter(|_| !thread.is_captured);
        if let Some(budget) = budget {
            // Nothing has been saved for the very first.
            if self.listening.allowance.0 == Moment::ZERO {
                self.allowance.spend(cost, budget, now);
            }
            self.listening.allowance.spend(cost, budget * SHARE, now);
        }
        thread.allowance.spend(cost, budget.map_or(CAPTURED_SHARE, |_| OWN_SHARE), now);
    }

    /// Ends the tries that are over and starts one, for the thread with the most samples since its last. A thread's first try
    /// comes with its first turn.
    pub fn listen(&mut self, now: Moment, goes_on: impl Fn(ThreadId) -> bool) -> Vec<Watch> {
        let hits = self.listening_cost();
        let Listening { allowance, tries: tried } = &mut self.listening;
        let over = tried.extract_if(.., |&mut Try { thread: id, since, switches }| {
            let is_dear =
                |it: &Allocator| now >= since + SHORTEST_GAP && it.allowance.is_spent(now);
            now >= since + LONGEST_TRY
                || switches >= hits
                || self.threads.get(&id).is_none_or(is_dear)
                || !goes_on(id)
        });
        let mut changes: Vec<_> = over.map(|it| Watch::StopListening(it.thread)).collect();
        let has_budget = !allowance.is_spent(now);
        let due = self.threads.iter_mut().filter(|(id, thread)| {
            let Curiosity { samples, tried: at, gap, .. } = thread.curiosity;
            (samples > 0 || (gap.is_zero() && thread.turn.is_some()))
                && now >= at + gap.min(LONGEST_GAPS[usize::from(thread.is_captured)])
                && (thread.is_captured || has_budget)
                && !thread.allowance.is_spent(now)
                && tried.iter().all(|it| it.thread != **id)
        });
        let next = due.max_by_key(|(_, thread)| thread.curiosity.samples);
        if let Some((&id, thread)) = next.filter(|_| tried.len() < MAX_LISTENERS as usize) {
            let gap = (2 * thread.curiosity.gap).clamp(SHORTEST_GAP, LONGEST_GAPS[0]);
            thread.curiosity = Curiosity { samples: 0, tried: now, gap, ..thread.curiosity };
            tried.push(Try { thread: id, since: now, switches: Duration::ZERO });
            changes.push(Watch::Listen { thread: id, tid: thread.tid, top: thread.top });
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use profiler_common::record::Allocating;

    use super::*;
    use crate::kernel::WatchCosts;

    /// How often each of some threads is tried in 400 s, on so many CPUs, if all have samples and no rhythm.
    fn tries(threads: usize, cpus: usize) -> Vec<u32> {
        let hit = Duration::from_micros(2);
        let mut watches = Watches::new(Some(0.001), cpus, WatchCosts { hit, switch: hit });
        let mut tries = vec![0; threads];
        for now in (0..4000).map(|tick| Moment((1000 + tick) * 100_000_000)) {
            for born in 0..threads as u64 {
                let mut sample = Sample { kind: kind::ALLOCATION, ..Sample::zeroed() };
                sample.subject.thread.born = born;
                watches.note(&Allocating { subject: sample.subject, ..Allocating::zeroed() }, now);
                watches.note_sample(&sample);
            }
            for change in watches.listen(now, |_| false) {
                if let Watch::Listen { thread, .. } = change {
                    watches.charge_listening(thread, watches.listening_cost(), now);
                    tries[usize::try_from(thread.born).unwrap()] += 1;
                }
            }
        }
        tries
    }

    #[test]
    fn a_thread_without_a_rhythm_is_soon_tried_only_every_16_seconds() {
        // Seven in the first 8 s, and then at 16 s, 32 s and so on up to 384 s.
        assert_eq!(tries(1, 64), [7 + 384 / 16]);
    }

    #[test]
    fn many_threads_share_a_fifth_of_the_budget() {
        // That is 160 ms, and a try costs 1.6 ms.
        let tries = tries(20, 2);
        assert!((98..=101).contains(&tries.iter().sum::<u32>()), "{tries:?}");
        assert!(tries.iter().all(|it| (4..=6).contains(it)), "{tries:?}");
    }

    #[test]
    fn a_thread_that_only_polls_during_its_try_does_not_use_up_the_turns_of_others() {
        let cost = Duration::from_nanos(2500);
        let mut watches = Watches::new(Some(0.001), 2, WatchCosts { hit: cost, switch: cost });
        let (thread, start) = (ThreadId::zeroed(), Moment(100_000_000_000));
        let at = |tick: u32| start + Duration::from_millis(100) * tick;
        watches.note(&Allocating { bytes: 1, ..Allocating::zeroed() }, start);
        let (mut watchpoints, mut paid) = (0, Duration::ZERO);
        for now in (0..50).map(at) {
            if watchpoints > 0 {
                let cost = watches.note(&Allocating { switches: 300, ..Allocating::zeroed() }, now);
                watches.charge(thread, cost, now);
                paid += cost;
            }
            for change in
                watches.adjust(now, |_| false).iter().chain(&watches.listen(now, |_| true))
            {
                let is_new = matches!(change, Watch::Start { .. } | Watch::Listen { .. });
                watchpoints += if is_new { 1 } else { -1 };
            }
        }
        // The budget of those five seconds is 10 ms.
        assert!((2..=6).contains(&paid.as_millis()), "{paid:?}");
        assert!(watchpoints == 0 && watches.allowance.is_ample(at(50)));
    }

    #[test]
    fn a_try_that_is_saved_for_comes_with_the_first_turn_without_ending_it_and_ends_with_its_thread()
     {
        let hit = Duration::from_micros(5);
        let mut watches = Watches::new(Some(0.001), 2, WatchCosts { hit, switch: hit });
        let (thread, now) = (ThreadId::zeroed(), Moment(100_000_000_000));
        watches.note(&Allocating { bytes: 1, ..Allocating::zeroed() }, now);
        let earlier = now - Duration::from_secs(10);
        watches.charge_listening(thread, watches.listening_cost(), earlier);
        assert!(watches.allowance.is_spent(earlier));
        assert_eq!(watches.adjust(now, |_| false), [Watch::Start { thread, tid: 0, address: 0 }]);
        assert_eq!(watches.listen(now, |_| true), [Watch::Listen { thread, tid: 0, top: 0 }]);
        watches.charge_listening(thread, watches.listening_cost(), now);
        assert_eq!(watches.adjust(now, |_| false), []);
        assert_eq!(watches.listen(now, |_| true), []);
        watches.forget(thread);
        assert_eq!(watches.listen(now, |_| true), [Watch::StopListening(thread)]);
    }
}
