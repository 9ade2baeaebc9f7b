//! The time that windows are stamped with: the node's wall clock, unless that is set or is known to be wrong.
//!
//! Following a step backwards would put two windows at one time, and a clock far ahead would get batches refused. So a
//! step changes nothing, and the server's clock decides when the two disagree.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::Boundary;
use crate::kernel::KernelClock;

/// Clocks that differ by less count as agreeing.
pub const TOLERANCE: i64 = 1_000_000_000;

#[derive(Debug, Default)]
pub struct Calendar(Mutex<Offsets>);

#[derive(Debug, Default)]
struct Offsets {
    /// The wall clock less the monotonic one, when last seen.
    wall: Option<i64>,
    /// What is added to the wall clock.
    correction: i64,
}

impl Calendar {
    /// One reading both shows a step and is corrected for it, so no step can fall in between.
    pub fn now(&self, clock: KernelClock) -> Boundary {
        let mut offsets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Boundary::read(KernelClock::default());
        offsets.see(now);
        Boundary {
            monotonic: clock.of_default(now.monotonic),
            unix_nanos: now.unix_nanos + offsets.correction,
        }
    }

    /// Takes note of what the server's clock reads now.
    pub fn hear(&self, server_unix_nanos: i64) {
        let mut offsets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        offsets.hear(Boundary::read(KernelClock::default()), server_unix_nanos);
    }
}

impl Offsets {
    fn see(&mut self, now: Boundary) {
        let step = self.wall.replace(now.offset()).map_or(0, |before| now.offset() - before);
        if step.abs() > TOLERANCE {
            tracing::warn!(
                "the node's clock was set {} by {}; windows go on as before",
                pick(step, "forward", "back"),
                length(step)
            );
            self.correction -= step;
        }
    }

    fn hear(&mut self, now: Boundary, server: i64) {
        self.see(now);
        let needed = server.saturating_sub(now.unix_nanos);
        if needed.abs_diff(self.correction) <= TOLERANCE.unsigned_abs() {
            return;
        }
        self.correction = if needed.abs() > TOLERANCE / 2 { needed } else { 0 };
        if self.correction == 0 {
            tracing::info!("the node's clock agrees with the server's, and windows follow it");
        } else {
            tracing::warn!(
                "the node's clock is {} {} the server's, so windows get the server's time. Check NTP on both",
                length(needed),
                pick(needed, "behind", "ahead of")
            );
        }
    }
}

fn pick(nanos: i64, positive: &'static str, negative: &'static str) -> &'static str {
    if nanos > 0 { positive } else { negative }
}

fn length(nanos: i64) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(
        (nanos.unsigned_abs() + 500_000_000) / 1_000_000_000,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;

    fn at(monotonic: u64, wall: i64) -> Boundary {
        Boundary { monotonic: monotonic * SECOND.unsigned_abs(), unix_nanos: wall * SECOND }
    }

    #[test]
    fn a_step_to_the_wrong_time_and_back_changes_no_stamp() {
        let mut offsets = Offsets::default();
        for (now, right) in [(at(0, 9000), 9000), (at(10, 5410), 9010), (at(20, 9020), 9020)] {
            offsets.see(now);
            assert_eq!(now.unix_nanos + offsets.correction, right * SECOND);
            offsets.hear(now, right * SECOND + SECOND / 4);
            assert_eq!(now.unix_nanos + offsets.correction, right * SECOND);
        }
    }

    #[test]
    fn a_step_to_the_right_time_is_followed_once_the_server_agrees() {
        let mut offsets = Offsets::default();
        offsets.see(at(0, 100));
        offsets.see(at(10, 9010));
        assert_eq!(offsets.correction, -8900 * SECOND);
        offsets.hear(at(20, 9020), 9020 * SECOND + SECOND / 4);
        assert_eq!(offsets.correction, 0);
    }
}
