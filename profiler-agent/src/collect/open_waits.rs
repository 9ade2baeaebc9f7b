//! Stacks for the waits that outlast a window, which the kernel has had no occasion to take.

use std::sync::Arc;

use bytemuck::Zeroable;
use profiler_common::clock::State;
use profiler_common::identity::ThreadId;
use profiler_common::record::{Reading, Sample, Wait, kind};
use profiler_unwind::End;
use rustc_hash::{FxHashMap, FxHashSet};

use super::intake::{Intake, add_wait};
use super::unwinder::Unwinder;
use crate::kernel::records::Listed;
use crate::label::WaitReason;
use crate::window::{Ledger, Stack, Windows};

/// A wait is unwound once, however many windows it spans.
struct Unwound {
    start: u64,
    stack: Arc<Stack>,
    reason: Option<WaitReason>,
    throttled: bool,
}

#[derive(Default)]
pub struct OpenWaits {
    unwound: FxHashMap<ThreadId, Unwound>,
    /// Waits that have a stack here and whose end the kernel has reported since, by thread and start.
    reported: FxHashSet<(ThreadId, u64)>,
    detail_from: u64,
}

fn is_waiting(reading: &Reading, before: u64) -> bool {
    reading.clock.state() != State::Running && reading.clock.since < before
}

impl OpenWaits {
    /// Every wait that began before this time has its stack already.
    pub fn detail_from(&self) -> u64 {
        self.detail_from
    }

    pub fn note_sample(&mut self, sample: &Sample) {
        let (thread, start) = (sample.subject.thread, sample.wait.start);
        if matches!(sample.kind, kind::OFF_CPU | kind::WAIT_ENDED)
            && self.unwound.get(&thread).is_some_and(|unwound| unwound.start == start)
        {
            self.reported.insert((thread, start));
        }
    }

    /// Has the waits unwound again whose stacks were cut for their depth.
    pub fn forget_cut_stacks(&mut self) {
        self.retry(End::TooDeep);
    }

    fn retry(&mut self, end: End) {
        for (_, unwound) in self.unwound.extract_if(|_, unwound| unwound.stack.trace.end == end) {
            self.detail_from = self.detail_from.min(unwound.start);
        }
    }

    fn stack_of(&self, reading: &Reading) -> Option<&Unwound> {
        self.unwound
            .get(&reading.subject.thread)
            .filter(|unwound| unwound.start == reading.clock.since)
    }

    /// Unwinds a thread that has waited since before `before` and has no stack yet. It answers `false` if
    /// rules are missing and the caller is `patient` enough to try again.
    pub fn unwind(
        &mut self,
        listed: &Listed,
        before: u64,
        patient: bool,
        unwinder: &mut Unwinder,
        intake: &mut Intake,
    ) -> Option<bool> {
        let Listed { reading, parked } = listed;
        if !is_waiting(reading, before) || self.stack_of(reading).is_some() {
            return None;
        }
        let (parked, kernel) = &**parked.as_ref()?;
        let Some(stack) = unwinder.unwind_parked(reading, parked, kernel, patient) else {
            return Some(false);
        };
        let reason = intake.reason_of_parked(reading, parked);
        let unwound =
            Unwound { start: reading.clock.since, stack, reason, throttled: parked.throttled != 0 };
        self.unwound.insert(reading.subject.thread, unwound);
        Some(true)
    }

    /// Discards the stacks of threads that have run since: they may have been read as they changed.
    pub fn verify(&mut self, listing: &[Listed]) {
        let waits = listing
            .iter()
            .map(|listed| (listed.reading.subject.thread, listed.reading.clock.since));
        let waits: FxHashMap<ThreadId, u64> = waits.collect();
        self.unwound.retain(|thread, unwound| waits.get(thread) == Some(&unwound.start));
    }

    /// Credits each open wait up to `end`. The kernel's sample of it, when it ends, counts from there.
    pub fn credit(&mut self, listing: &[Listed], end: u64, windows: &mut Windows, ledger: &Ledger) {
        self.verify(listing);
        self.detail_from = end;
        for Listed { reading, .. } in
            listing.iter().filter(|listed| is_waiting(&listed.reading, end))
        {
            let (start, woken) = (reading.clock.since, reading.clock.runnable_from(end));
            let Some(unwound) = self.stack_of(reading) else {
                self.detail_from = self.detail_from.min(start);
                continue;
            };
            if self.reported.contains(&(reading.subject.thread, start)) {
                continue;
            }
            let wait = Wait {
                start,
                woken,
                end,
                state: reading.clock.state,
                blocked_weight: woken - start,
                runnable_weight: end - woken,
                throttled: if unwound.throttled { end - woken } else { 0 },
                ..Wait::zeroed()
            };
            add_wait(windows, ledger, &reading.subject, &wait, &unwound.stack, unwound.reason);
        }
        self.reported.clear();
        // A stack that had to do without its rules gets another try in the next window.
        self.retry(End::RulesMissing);
    }
}
