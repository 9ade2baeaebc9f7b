//! A thread's exact time by state, kept by the scheduler hooks.

use bytemuck::{Pod, Zeroable};

/// What a thread is doing.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[repr(u8)]
pub enum State {
    /// On a CPU.
    Running,
    /// Waiting for a CPU.
    Runnable,
    /// Blocked, and a signal can wake it. Idle kernel threads and stopped threads count here too.
    Sleeping,
    /// Blocked, and no signal can wake it.
    Uninterruptible,
}

impl State {
    /// Every state, in the order of [`Totals`].
    pub const ALL: [Self; 4] =
        [Self::Running, Self::Runnable, Self::Sleeping, Self::Uninterruptible];

    /// The state that `state as u64` stands for.
    #[inline(always)]
    pub const fn from_code(code: u64) -> Self {
        match code {
            0 => Self::Running,
            1 => Self::Runnable,
            2 => Self::Sleeping,
            _ => Self::Uninterruptible,
        }
    }

    /// Whether the thread needs a wake-up before it can run.
    #[inline(always)]
    pub const fn is_blocked(self) -> bool {
        matches!(self, Self::Sleeping | Self::Uninterruptible)
    }
}

/// Nanoseconds in each [`State`].
pub type Totals = [u64; 4];

/// A wake-up that races with the thread's own switch-out is stamped at most this long before it.
const EARLY_WAKE: u64 = 100_000;

/// The clock of one thread. Only the CPU that switches the thread writes it, but for `woken`.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Clock {
    /// The last switch.
    pub since: u64,
    /// The [`State`] that the last switch left the thread in.
    pub state: u64,
    /// The last wake-up.
    pub woken: u64,
    /// The totals at `since`.
    pub totals: Totals,
    /// The last window boundary that a switch has passed.
    pub boundary: u64,
    /// The totals at `boundary`, kept so that it does not matter how late the agent reads them.
    pub at_boundary: Totals,
}

impl Clock {
    /// The state at `since`.
    #[inline(always)]
    pub const fn state(&self) -> State {
        State::from_code(self.state)
    }

    /// When the current wait turned from blocked to runnable, if it did so by `time`; else `time`.
    #[inline(always)]
    pub fn runnable_from(&self, time: u64) -> u64 {
        if !self.state().is_blocked() {
            self.since
        } else if self.woken >= self.since {
            self.woken.min(time)
        } else {
            time
        }
    }

    /// The totals at `time`, unless a switch since then has made them unknown.
    pub fn totals_at(&self, time: u64) -> Option<Totals> {
        if time == self.boundary {
            Some(self.at_boundary)
        } else {
            (time >= self.since).then(|| self.projected(time))
        }
    }

    /// Notes that the thread is about to run, which it cannot do without having been woken.
    #[inline(always)]
    pub fn ensure_woken(&mut self) {
        if self.woken < self.since && self.since - self.woken < EARLY_WAKE {
            self.woken = self.since;
        }
    }

    /// Enters `state` at `now`. `boundary` is the end of the agent's current window.
    #[inline(always)]
    pub fn switch(&mut self, now: u64, state: State, boundary: u64) {
        let now = now.max(self.since);
        if self.since < boundary && boundary <= now {
            self.at_boundary = self.projected(boundary);
            self.boundary = boundary;
        }
        self.totals = self.projected(now);
        self.since = now;
        self.state = state as u64;
    }

    #[inline(always)]
    fn projected(&self, time: u64) -> Totals {
        let [running, mut runnable, mut sleeping, mut uninterruptible] = self.totals;
        let woken = self.runnable_from(time);
        let (before, after) = (woken.wrapping_sub(self.since), time.wrapping_sub(woken));
        match self.state() {
            State::Running => {
                return [running.wrapping_add(after), runnable, sleeping, uninterruptible];
            }
            State::Runnable => {}
            State::Sleeping => sleeping = sleeping.wrapping_add(before),
            State::Uninterruptible => uninterruptible = uninterruptible.wrapping_add(before),
        }
        runnable = runnable.wrapping_add(after);
        [running, runnable, sleeping, uninterruptible]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn asleep_at_10ms() -> Clock {
        let mut clock = Clock::default();
        clock.switch(10 * MS, State::Sleeping, u64::MAX);
        clock
    }

    #[test]
    fn a_wake_up_splits_a_wait_into_blocked_and_runnable() {
        let mut clock = asleep_at_10ms();
        clock.woken = 40 * MS;
        clock.switch(45 * MS, State::Running, u64::MAX);
        assert_eq!(clock.totals_at(47 * MS), Some([12 * MS, 5 * MS, 30 * MS, 0]));
    }

    #[test]
    fn a_thread_that_never_wakes_keeps_gaining_time() {
        assert_eq!(asleep_at_10ms().totals_at(900 * MS), Some([10 * MS, 0, 890 * MS, 0]));
    }

    #[test]
    fn totals_at_the_boundary_outlive_later_switches() {
        let mut clock = asleep_at_10ms();
        clock.woken = 40 * MS;
        clock.switch(45 * MS, State::Running, 42 * MS);
        clock.switch(60 * MS, State::Uninterruptible, 42 * MS);
        assert_eq!(clock.totals_at(42 * MS), Some([10 * MS, 2 * MS, 30 * MS, 0]));
        assert_eq!(clock.totals_at(50 * MS), None);
    }

    #[test]
    fn a_wake_up_just_before_the_switch_out_makes_the_wait_runnable() {
        let mut clock = asleep_at_10ms();
        clock.woken = 10 * MS - 500;
        clock.ensure_woken();
        clock.switch(13 * MS, State::Running, u64::MAX);
        assert_eq!(clock.totals, [10 * MS, 3 * MS, 0, 0]);
    }

    #[test]
    fn an_old_wake_up_does_not_end_a_later_wait() {
        let mut clock = asleep_at_10ms();
        clock.woken = 2 * MS;
        clock.ensure_woken();
        clock.switch(13 * MS, State::Running, u64::MAX);
        assert_eq!(clock.totals, [10 * MS, 0, 3 * MS, 0]);
    }
}
