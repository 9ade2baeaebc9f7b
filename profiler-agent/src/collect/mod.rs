//! The thread that drains the kernel's records into windows, and closes each window when it is due.

mod budget;
mod capturing;
mod closing;
mod governor;
mod intake;
mod memory;
mod open_waits;
mod scope;
mod unwinder;

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use profiler_common::control::{FOCUSED_PID, Loss};
use profiler_common::record::{Exec, kind};
use profiler_service::metrics::Busy;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::budget::Budget;
pub use self::capturing::CaptureOptions;
use self::capturing::Capturing;
use self::governor::Governor;
use self::intake::Intake;
use self::open_waits::OpenWaits;
use self::scope::Membership;
pub use self::scope::Scope;
use self::unwinder::Unwinder;
use crate::code::Catalog;
use crate::kernel::records::Record;
use crate::kernel::requirements::{Survey, Verdict};
use crate::kernel::{self, Kernel, KernelOptions, Loaded, ResumeHook};
use crate::kubernetes::PodList;
use crate::label::{Processes, Rules};
use crate::metrics::{Lost, Metrics};
use crate::runtime::Runtimes;
use crate::window::{Boundary, Calendar, ClosedWindow, Divider, Ledger, Schedule, Windows};

/// How long records may lie in the ring if none is urgent.
const POLL: u64 = 100_000_000;
/// The same while none of them needs anything that may be gone by then. A capture's order waits as long.
const SLOW_POLL: u64 = 500_000_000;
/// How long after its end a window is closed, so that the short waits that span the end are over.
const GRACE: u64 = 50_000_000;
/// The most records taken before the collector looks at the time.
const DRAIN_BATCH: usize = 4096;

pub struct CollectorOptions {
    pub kernel: KernelOptions,
    pub scope: Scope,
    /// Present if [`KernelOptions::pods`] refers to it.
    pub pods: Option<PodList>,
    pub window: Duration,
    /// Off-CPU stacks a second for each CPU.
    pub off_cpu_budget: u32,
    /// A share of all CPUs.
    pub cpu_budget: f64,
    pub max_tasks: usize,
    pub rules: Rules,
    pub debug_dirs: Vec<PathBuf>,
    pub captures: CaptureOptions,
    pub calendar: Arc<Calendar>,
}

/// What the machine turned out to allow.
#[derive(Default)]
pub struct Abilities {
    pub features: Vec<&'static str>,
    /// What it does not, with the remedy.
    pub limits: Vec<String>,
}

pub struct Collector {
    kernel: Kernel,
    membership: Membership,
    schedule: Schedule,
    /// The start and the end of the oldest open window.
    start: Boundary,
    end: Boundary,
    /// The ends that cuts have put off, the next one last. They stay, so that no cut makes a window span a regular end.
    later_ends: Vec<Boundary>,
    unwinder: Unwinder,
    intake: Intake,
    open_waits: OpenWaits,
    budget: Budget,
    governor: Governor,
    cpus: usize,
    capturing: Capturing,
    processes: Processes,
    rules: Rules,
    ledger: Ledger,
    windows: Windows,
    divider: Divider,
    kernel_losses: [u64; Loss::ALL.len()],
    busy: Busy,
    metrics: Arc<Metrics>,
}

impl Collector {
    /// Loads the kernel programs and sets their scope. Sampling has begun when this returns.
    pub fn start(options: CollectorOptions, metrics: Arc<Metrics>) -> Result<(Self, Abilities)> {
        let survey = Survey::take();
        let limits = survey.findings.iter().filter(|finding| finding.verdict == Verdict::Limited);
        let limits: Vec<String> = limits.map(|finding| finding.text.clone()).collect();
        let Loaded { mut kernel, inspector, pages, runtime_maps, resume_hook, sees_throttling } =
            kernel::load(survey, &options.kernel)?;
        for limit in &limits {
            tracing::warn!("{limit}");
        }
        tracing::debug!("resume hook: {resume_hook:?}");
        let features = [
            ("off_cpu", !options.kernel.on_cpu_only),
            ("resume_hook", resume_hook != ResumeHook::None),
            ("kernel_unwinding", inspector.finds_mappings()),
            ("throttling", sees_throttling),
            ("kubernetes", options.pods.is_some()),
        ];
        let features = features.into_iter().filter_map(|(name, has)| has.then_some(name)).collect();
        metrics.watch_ring(kernel.wakeup(), kernel.settings.ring_bytes)?;
        let catalog = Catalog::new(inspector, pages, options.debug_dirs, Arc::clone(&metrics))?;
        let runtimes = Runtimes::new(runtime_maps, kernel.clock, Arc::clone(&metrics));
        let cpus = aya::util::online_cpus().map_or(1, |cpus| cpus.len());

        let schedule =
            Schedule { clock: kernel.clock, window: options.window, calendar: options.calendar };
        let (start, end) = (schedule.now(), schedule.next());
        kernel.steer(|control| control.boundary = end.monotonic)?;
        let membership = Membership::apply(options.scope, options.pods, &mut kernel)?;
        let mut windows = Windows::new(start.monotonic, options.max_tasks);
        windows.open_at(end.monotonic);
        let (settings, clock) = (kernel.settings, kernel.clock);
        let mut collector = Self {
            kernel,
            membership,
            schedule,
            start,
            end,
            later_ends: Vec::new(),
            unwinder: Unwinder::new(catalog, runtimes, clock, settings, Arc::clone(&metrics)),
            intake: Intake::new(settings, Arc::clone(&metrics)),
            open_waits: OpenWaits::default(),
            budget: Budget::new(
                f64::from(options.off_cpu_budget) * cpus as f64,
                settings.period,
                start.monotonic,
            ),
            governor: Governor::new(options.cpu_budget * cpus as f64, start.monotonic),
            cpus,
            capturing: Capturing::new(options.captures),
            processes: Processes::default(),
            rules: options.rules,
            ledger: Ledger::default(),
            windows,
            divider: Divider::default(),
            kernel_losses: Default::default(),
            busy: metrics.collector.start(),
            metrics,
        };
        collector.get_ready()?;
        Ok((collector, Abilities { features, limits }))
    }

    /// Sends a window after another until `stop` becomes readable, and then the last, partial one.
    pub fn run(
        mut self,
        stop: &OwnedFd,
        output: impl Fn(ClosedWindow) -> Result<()>,
    ) -> Result<()> {
        let metrics = Arc::clone(&self.metrics);
        let send = |window| {
            metrics.count_window();
            output(window)
        };
        while !self.wait(self.end.monotonic + GRACE, Some(stop))? {
            if self.kernel.clock.now() >= self.end.monotonic + GRACE {
                send(self.close_window()?)?;
            }
            self.serve_captures()?;
        }
        self.capturing.captures.stop(self.kernel.clock.now(), |_| true);
        self.close_now(send)
    }

    /// Sleeps until `deadline` at the latest, then handles what has come. Says whether `stop` is readable.
    fn wait(&mut self, deadline: u64, stop: Option<&OwnedFd>) -> Result<bool> {
        let is_calm = stop.is_some()
            && self.kernel.settings.on_cpu_only != 0
            && self.unwinder.runtimes.is_empty()
            && self.capturing.captures.is_empty()
            && self.membership.is_settled();
        let longest = self.unwinder.patience(if is_calm { SLOW_POLL } else { POLL });
        let nanos = deadline.saturating_sub(self.kernel.clock.now()).min(longest);
        let sources = [self.kernel.wakeup(), self.unwinder.catalog.wakeup()]
            .into_iter()
            .chain(stop.map(AsFd::as_fd));
        let mut sources: Vec<PollFd> =
            sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
        let timeout = Timespec { tv_sec: 0, tv_nsec: nanos.cast_signed() };
        match self.busy.pause(|| poll(&mut sources, Some(&timeout))) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let stopped = sources.get(2).is_some_and(|stop| !stop.revents().is_empty());
        self.work()?;
        Ok(stopped)
    }

    /// Everything that must not wait for long, whatever else the collector is doing.
    fn work(&mut self) -> Result<()> {
        self.drain(self.kernel.clock.now());
        self.unwinder.advance();
        self.file_samples();
        self.membership.refresh(&mut self.kernel)
    }

    /// Puts the samples whose stacks are complete into their windows.
    fn file_samples(&mut self) {
        while let Some((sample, stack)) = self.unwinder.next_finished() {
            self.intake.add(&mut self.windows, &self.ledger, &sample, &stack);
        }
    }

    /// Takes every record that was made before `until`, and perhaps some more.
    fn drain(&mut self, until: u64) {
        let mut taken = 0;
        while let Some(record) = self.kernel.next_record() {
            let at = self.take(record);
            taken += 1;
            // Under a flood the ring never runs empty.
            if taken >= DRAIN_BATCH && at > until {
                break;
            }
        }
        let now = self.kernel.clock.now();
        let fine = self.capturing.budget.iter_mut().flat_map(|budget| budget.adjust(now));
        let fine = fine.map(|(pid, threshold)| (pid | FOCUSED_PID, threshold));
        for (pid, threshold) in self.budget.adjust(now).into_iter().chain(fine) {
            if !self.kernel.set_threshold(pid, threshold) {
                self.metrics.lose(Lost::ThresholdsFull, 1);
            }
        }
    }

    /// Gives the record's time, if it has one.
    fn take(&mut self, record: Record) -> u64 {
        match record {
            Record::Sample(sample, trace) => {
                let at = sample.at;
                let waited = self.kernel.clock.now().saturating_sub(at);
                self.metrics.ring_wait.observe(Duration::from_nanos(waited));
                let fine = self.capturing.budget.as_mut().filter(|_| sample.fine_period != 0);
                fine.unwrap_or(&mut self.budget).count(&sample);
                self.governor.charge(sample.cost.into());
                self.open_waits.note_sample(&sample);
                self.unwinder.take_sample(sample, trace);
                self.file_samples();
                return at;
            }
            Record::StackCopy(copy) => self.unwinder.take_copy(copy),
            Record::Reading(reading) => {
                self.unwinder.runtimes.retire(&reading.subject, reading.kind == kind::DEPARTURE);
                if reading.kind == kind::DEPARTURE {
                    self.unwinder.note_departure(reading.subject.thread);
                }
                self.processes.observe(reading.subject.process, &reading.origin, reading.at);
                self.ledger.credit(&mut self.windows, &reading, reading.at);
                return reading.at;
            }
            Record::Exec(exec) => {
                let Exec { subject, origin, file, .. } = &*exec;
                self.unwinder.note_exec(subject, *file);
                self.unwinder.runtimes.note_end(origin.parent);
                self.processes.observe(subject.process, origin, self.kernel.clock.now());
            }
            Record::WholeName(name) => self.unwinder.runtimes.take_name(&name),
            Record::CgroupChanged => self.membership.note_change(),
        }
        0
    }
}
