//! Closes a window: reads every clock, and waits a bounded time for the stacks and names that it lacks.

use std::time::{Duration, Instant};

use anyhow::Result;
use profiler_common::control::Loss;
use profiler_common::place::PodKey;
use rustix::time::{ClockId, clock_gettime};

use super::Collector;
use crate::account::{ClosedWindow, Event, RemoteWait};
use crate::describe::{DatedWindow, Header};
use crate::health::Problem;
use crate::metrics::Lost;
use crate::replay::Input;
use crate::time::{Moment, boot_nanos};

/// How long a window waits for the rules that its stacks need. They are truncated after that.
const RULES_PATIENCE: Duration = Duration::from_secs(5);
/// How long past a deadline an inspector may take to answer. The window closes without it after that.
const LATENESS: Duration = Duration::from_millis(2500);
/// A cut leaves at least this much of its window. Closer ends could swap places on the wall clock.
const SHORTEST_REST: Duration = Duration::from_millis(1);
/// A read or a write of a remote file that has lasted this long shows a stalled mount.
const STALLED_READ: Duration = Duration::from_secs(5);

/// Longer than a thread takes from one try at a lock to the next.
const BETWEEN_TRIES: Duration = Duration::from_millis(5);

impl Collector {
    /// Loads the rules that the blocked threads need, and attaches to their runtimes, before the first
    /// window starts. Otherwise every thread's first samples would ask for them at once.
    pub(super) fn get_ready(&mut self) -> Result<()> {
        let deadline = self.kernel.clock.now() + RULES_PATIENCE;
        self.feed.take(Input::Start(&self.kernel.read_threads(Moment::ZERO)?, deadline))?;
        self.await_answers(deadline)?;
        self.kernel.steer(|control| control.sampling = 1)?;
        self.close_now(|_| Ok(()))?;
        self.current.number = 0;
        Ok(())
    }

    /// Closes the windows up to now.
    pub(super) fn close_now(
        &mut self,
        mut take: impl FnMut(DatedWindow) -> Result<()>,
    ) -> Result<()> {
        // An overloaded agent finds every end already past, so it must not wait for one that it can cut.
        let asked = self.kernel.clock.now();
        loop {
            self.end_by(Moment::ZERO)?;
            let end = self.current.end.monotonic;
            while self.kernel.clock.now() <= end {
                self.wait(end, None)?;
            }
            take(self.close_window()?)?;
            if end >= asked {
                return Ok(());
            }
        }
    }

    /// Cuts the current window at `deadline`, or as near as can be.
    pub(super) fn end_by(&mut self, deadline: Moment) -> Result<()> {
        let (soon, current) = (self.schedule.soonest(deadline), &mut self.current);
        if soon.monotonic + SHORTEST_REST >= current.end.monotonic {
            return Ok(());
        }
        current.later_ends.push(std::mem::replace(&mut current.end, soon));
        self.feed.take(Input::Boundary(soon.monotonic))?;
        self.kernel.steer(|control| control.boundary = soon.monotonic.0)
    }

    pub(super) fn close_window(&mut self) -> Result<DatedWindow> {
        let (start, end) = (self.current.start, self.current.end);
        // The clocks keep their totals at one boundary, so they are read before the next is set.
        let mut listing = self.kernel.read_threads(self.feed.accounts.detail_from())?;
        if self.feed.accounts.misses_a_try(&listing) {
            std::thread::sleep(BETWEEN_TRIES);
            listing = self.kernel.read_threads(self.feed.accounts.detail_from())?;
        }
        let put_off = self.current.later_ends.pop();
        let next = put_off.unwrap_or_else(|| self.schedule.next());
        self.kernel.steer(|control| control.boundary = next.monotonic.0)?;
        if put_off.is_none() {
            self.feed.take(Input::Boundary(next.monotonic))?;
        }
        (self.current.start, self.current.end) = (end, next);
        // The rest of the close can outlast a capture.
        if let Some(deadline) = self.capturing.captures.first_deadline_after(end.monotonic) {
            self.end_by(deadline)?;
        }
        let accounts = self.settle(&listing)?;

        self.report(&accounts)?;
        self.inspectors.tidy();
        let captures = self.capturing.mark(start.monotonic, end.monotonic);
        let used = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        let change = self.policy.end_window(self.kernel.clock.now(), used, !captures.is_empty());
        self.steering().apply(change)?;
        let stamp = self.schedule.stamp(start, end);
        let header = Header {
            number: self.current.number,
            start_unix_nanos: stamp.start_unix_nanos,
            start_boot_nanos: boot_nanos()
                - (self.schedule.now().unix_nanos - stamp.start_unix_nanos),
            duration_nanos: start.length_to(end),
            overlap_nanos: stamp.overlap_nanos,
            closed: Instant::now(),
            captures,
        };
        self.current.number += 1;
        Ok(DatedWindow { header, accounts, barred: self.membership.barred_pods(&mut self.kernel)? })
    }

    /// Takes the accounts through the end of the oldest window.
    fn settle(&mut self, listing: &[u8]) -> Result<ClosedWindow> {
        let deadline = self.kernel.clock.now() + RULES_PATIENCE;
        // Renames and exits that came before the listing go first.
        self.drain()?;
        self.feed.take(Input::End(listing, deadline))?;
        self.await_answers(deadline)?;
        let waits = self.feed.accounts.unverified();
        let open = waits.filter(|(_, wait)| self.kernel.has_lasted(wait.since_at, wait.start));
        let threads: Vec<_> = open.map(|(thread, _)| *thread).collect();
        self.feed.take(Input::Recheck(bytemuck::cast_slice(&threads)))?;
        // A wait that has ended meanwhile is in the ring, with the kernel's own stack.
        self.drain()?;
        self.feed.take(Input::Finish(deadline))?;
        self.await_answers(deadline)?;
        self.feed.close()
    }

    /// Carries on with all else until the latest round of questions is answered, or clearly late.
    pub(super) fn await_answers(&mut self, mut deadline: Moment) -> Result<()> {
        deadline = deadline.max(self.kernel.clock.now());
        let drained = self.drain()?;
        self.exchange(drained);
        while !self.feed.accounts.is_answered() && self.kernel.clock.now() < deadline + LATENESS {
            // A capture cannot start until the window is closed.
            if self.capturing.captures.is_awaited() && deadline > self.kernel.clock.now() {
                deadline = self.kernel.clock.now();
                self.feed.accounts.take(Event::Hurry);
                self.exchange(drained);
            }
            self.wait(deadline + LATENESS, None)?;
        }
        Ok(())
    }

    fn report(&mut self, window: &ClosedWindow) -> Result<()> {
        self.kernel.flush_log();
        for (loss, reported) in Loss::ALL.into_iter().zip(&mut self.kernel_losses) {
            let total = self.kernel.losses(loss)?;
            self.metrics.lose(Lost::from(loss), total - std::mem::replace(reported, total));
        }
        self.metrics.report_window(window.threads);
        self.metrics.set_deadlocks(window.deadlocks.len());

        let (problems, lasts) =
            (&self.metrics.health.problems, 2 * self.schedule.window + LATENESS);
        for RemoteWait { subject, file, .. } in
            window.remote_waits.iter().filter(|it| it.so_far >= STALLED_READ)
        {
            let (pid, pod) = (subject.process.pid, subject.place.pod);
            let name = window.processes.get(&subject.process).map_or("", |it| &it.executable);
            let text = format!(
                "process {pid} ({name}) waits for {file}, whose mount does not answer. Mend that mount"
            );
            problems.note(Problem { key: format!("{pid} remote"), pod, text, lasts });
        }
        match self.membership.lack().filter(|_| window.threads == 0 && self.current.number > 0) {
            Some(text) => problems.note(Problem {
                key: "scope".into(),
                pod: PodKey::NONE,
                text: text.into(),
                lasts,
            }),
            None => problems.clear("scope"),
        }
        Ok(())
    }
}
