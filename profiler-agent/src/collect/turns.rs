//! Lets a benchmark compare a workload with the agent and without it, in turns far shorter than a start.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;

use crate::kernel::Kernel;
use crate::time::Moment;

pub(super) struct Turns {
    length: Duration,
    start: Moment,
    pub end: Moment,
}

impl Turns {
    pub fn new(length: Duration, now: Moment) -> Self {
        Self { length, start: now, end: now + length }
    }

    /// Keeps the work that a window has given the other threads within this turn.
    pub fn prolong(&mut self, now: Moment) {
        self.end = now + Duration::from_millis(250);
    }

    /// Rests if that is due, and prints the start and the end of the turn and then of the rest.
    pub fn take(&mut self, kernel: &mut Kernel) -> Result<()> {
        let (clock, end) = (kernel.clock, kernel.clock.now());
        if end < self.end {
            return Ok(());
        }
        let [from, until] = kernel.rest(|| {
            let from = clock.now();
            // A workload's own rhythm must not fall in with this one.
            std::thread::sleep(self.length.mul_f64(0.75 + fastrand::f64() / 2.0));
            [from, clock.now()]
        })?;
        writeln!(io::stdout(), "{} {} {} {}", self.start.0, end.0, from.0, until.0)?;
        *self = Self::new(self.length, clock.now());
        Ok(())
    }
}
