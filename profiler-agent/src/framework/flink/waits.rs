//! Tells a task that has no input from one that may not write.
//!
//! Both park in the mailbox with the same stack. The task's own gauges count each, so their gain during a
//! window says how to divide that window's wait.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::label::{StackReader, Verdict, WaitReason};
use crate::runtime::hotspot::heap::Object;

const IN_MAILBOX: &str = ".MailboxProcessor.processMailsWhenDefaultActionUnavailable";
const TAKING_MAIL: &str = ".TaskMailboxImpl.take";
/// A record that needs another buffer blocks for it, and a fetcher blocks when its queue is full.
const WAITING_FOR_ROOM: [&str; 3] = [
    ".LocalBufferPool.requestMemorySegmentBlocking",
    ".LocalBufferPool.requestBufferBuilderBlocking",
    ".FutureCompletingBlockingQueue.waitOnPut",
];
const WAITING_FOR_WORK: [&str; 3] =
    [".ThreadPoolExecutor.getTask", ".SplitFetcher.getNextTaskUnsafe", TAKING_MAIL];

/// Milliseconds idle and back-pressured.
type Reading = [i64; 2];

#[derive(Default)]
pub struct Gauges {
    /// At the start of the window, and latest.
    readings: Option<(Reading, Reading)>,
    /// The share of the last window that showed one, for a window too short to.
    earlier: Option<f64>,
}

impl Gauges {
    pub fn read(task: &Object) -> Option<Reading> {
        let now =
            i64::try_from(SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_millis()).ok()?;
        let metrics = task.get("metrics.ioMetrics")?;
        let total = |name| {
            let gauge = metrics.get(name)?;
            // A wait in progress has been counted up to the last update.
            let (counted, updated) =
                (gauge.long("accumulatedCount")?, gauge.long("currentUpdateTS")?);
            counted.checked_add(if updated == 0 { 0 } else { now.saturating_sub(updated).max(0) })
        };
        Some([total("idleTimePerSecond")?, total("softBackPressuredTimePerSecond")?])
    }

    pub fn update(&mut self, reading: Reading) {
        self.readings = Some((self.readings.map_or(reading, |(start, _)| start), reading));
    }

    /// The share of the window's time in the mailbox that was back pressure, if the gauges tell.
    pub fn backpressure(&self) -> Option<f64> {
        let (start, latest) = self.readings?;
        let [idle, pressured] =
            [0, 1].map(|gauge| latest[gauge].saturating_sub(start[gauge]).max(0) as f64);
        (idle + pressured > 0.0).then(|| pressured / (idle + pressured)).or(self.earlier)
    }

    pub fn end_window(&mut self) {
        self.earlier = self.backpressure();
        self.readings = self.readings.map(|(_, latest)| (latest, latest));
    }
}

fn has(frames: &[&str], endings: &[&str]) -> bool {
    frames.iter().any(|frame| endings.iter().any(|ending| frame.ends_with(ending)))
}

pub struct TaskWaits {
    pub backpressure: Option<f64>,
}

impl StackReader for TaskWaits {
    fn read(&self, frames: &[&str], verdict: &mut Verdict) {
        // An operator that yields takes mail too, but not from this caller.
        let is_parked = frames
            .windows(2)
            .any(|pair| pair[0].ends_with(IN_MAILBOX) && pair[1].ends_with(TAKING_MAIL));
        if has(frames, &WAITING_FOR_ROOM) {
            verdict.suggest(&[(WaitReason::Backpressure, 1.0)]);
        } else if let Some(share) = self.backpressure.filter(|_| is_parked) {
            verdict.suggest(&[(WaitReason::Backpressure, share), (WaitReason::Idle, 1.0 - share)]);
        }
    }
}

pub struct HelperWaits;

impl StackReader for HelperWaits {
    fn read(&self, frames: &[&str], verdict: &mut Verdict) {
        let pauses = |pair: &[&str]| {
            pair[0].ends_with("$OutputFlusher.run") && pair[1].starts_with("java.lang.Thread.sleep")
        };
        if has(frames, &WAITING_FOR_ROOM) {
            verdict.suggest(&[(WaitReason::Backpressure, 1.0)]);
        } else if has(frames, &WAITING_FOR_WORK) || frames.windows(2).any(pauses) {
            verdict.suggest(&[(WaitReason::Idle, 1.0)]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_window_is_divided_by_what_the_gauges_gained_in_it() {
        let mut gauges = Gauges::default();
        gauges.update([5_000, 0]);
        assert_eq!(gauges.backpressure(), None);
        gauges.update([5_250, 750]);
        assert_eq!(gauges.backpressure(), Some(0.75));
        gauges.end_window();
        gauges.update([6_250, 750]);
        assert_eq!(gauges.backpressure(), Some(0.0));
    }
}
