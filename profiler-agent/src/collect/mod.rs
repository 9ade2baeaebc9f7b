//! The one thread that has the kernel's ring and the clock. It turns them into events for the accounts, carries
//! questions and answers, and closes each window when it is due. It never waits for a process or a file.

mod captures;
mod closing;
mod feed;
mod pace;
mod turns;
mod watching;

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use profiler_common::control::Loss;
use profiler_common::record::Reading;
use profiler_service::metrics::Busy;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::captures::Capturing;
use self::feed::Feed;
use self::turns::Turns;
pub use self::watching::Watched;
use self::watching::Watching;
use crate::account::Event;
use crate::describe::{DatedWindow, ThreadLabeller};
use crate::inspect::{self, InspectOptions, Inspectors, KernelParts};
use crate::kernel::records::Record;
use crate::kernel::requirements::{Survey, Verdict};
use crate::kernel::{self, Kernel, KernelOptions, Loaded, ResumeHook};
use crate::kubernetes::PodList;
use crate::metrics::Metrics;
use crate::replay::Input;
use crate::steer::{
    Board, Boundary, Calendar, Limits, Membership, Policy, Schedule, Scope, Steering,
};
use crate::sync::Wakeup;
use crate::time::{Moment, nanos};

/// How long after its end a window is closed, so that the short waits that span the end are over.
const GRACE: Duration = Duration::from_millis(50);
/// A thread that always waits in the same way still gets so many stacks in a window.
const ROUTINE_STACKS: u32 = 10;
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
    /// It counts if the kernel [sees allocations](KernelOptions::sees_allocations).
    pub watched: Watched,
    pub inspect: InspectOptions,
    pub board: Board,
    pub calendar: Arc<Calendar>,
    /// Where to keep the events for a replay.
    pub events: Option<PathBuf>,
    /// The length of a benchmark's turns.
    pub turns: Option<Duration>,
}

/// What the machine turned out to allow.
#[derive(Default)]
pub struct Abilities {
    pub features: Vec<&'static str>,
    /// What it does not, with the remedy.
    pub limits: Vec<String>,
}

/// The oldest open window.
struct Current {
    number: u64,
    start: Boundary,
    end: Boundary,
    /// The ends that cuts have put off, the next one last. They stay, so that no cut makes a window span a regular end.
    later_ends: Vec<Boundary>,
}

pub struct Collector {
    kernel: Kernel,
    feed: Feed,
    inspectors: Inspectors,
    membership: Membership,
    policy: Policy,
    capturing: Capturing,
    watching: Watching,
    schedule: Schedule,
    current: Current,
    /// See [`pace::pause`].
    stirred: Moment,
    turns: Option<Turns>,
    kernel_losses: [u64; Loss::ALL.len()],
    busy: Busy,
    metrics: Arc<Metrics>,
}

impl Collector {
    /// Loads the kernel programs and sets their scope. Sampling has begun when this returns.
    pub fn start(
        options: CollectorOptions,
        labeller: ThreadLabeller,
        metrics: Arc<Metrics>,
    ) -> Result<(Self, Abilities)> {
        let survey = Survey::take();
        let limits = survey.findings.iter().filter(|finding| finding.verdict == Verdict::Limited);
        let limits: Vec<String> = limits.map(|finding| finding.text.clone()).collect();
        let Loaded { mut kernel, introspection, pages, runtime_maps, resume_hook, sees_throttling } =
            kernel::load(survey, &options.kernel)?;
        for limit in &limits {
            tracing::warn!("{limit}");
        }
        tracing::debug!("resume hook: {resume_hook:?}");
        let features = [
            ("off_cpu", !options.kernel.on_cpu_only),
            ("resume_hook", resume_hook != ResumeHook::None),
            ("kernel_unwinding", introspection.finds_mappings()),
            ("throttling", sees_throttling),
            ("kubernetes", options.pods.is_some()),
        ];
        let features = features.into_iter().filter_map(|(name, has)| has.then_some(name)).collect();
        let (settings, clock) = (kernel.settings, kernel.clock);
        metrics.watch_ring(kernel.wakeup(), settings.ring_bytes)?;
        let parts = KernelParts { introspection, pages, maps: runtime_maps, settings, clock };
        let inspectors = inspect::start(options.inspect, parts, Arc::clone(&metrics))?;
        let sampling = Limits {
            period: options.kernel.period,
            max_frames: settings.max_frames,
            cpus: kernel::online_cpus()?.len(),
            off_cpu_stacks: options.off_cpu_budget,
            cpu_share: options.cpu_budget,
        };

        let schedule = Schedule { clock, window: options.window, calendar: options.calendar };
        let (start, end) = (schedule.now(), schedule.next());
        kernel.steer(|control| {
            control.boundary = end.monotonic.0;
            control.routine_interval = nanos(options.window / ROUTINE_STACKS);
        })?;
        options.board.wake_through(inspectors.waker());
        let membership = Membership::apply(options.scope, options.pods, &mut kernel)?;
        let mut feed = Feed::new(start.monotonic, &settings, options.events.as_deref())?;
        feed.take(Input::Boundary(end.monotonic))?;
        let mut collector = Self {
            kernel,
            feed,
            inspectors,
            membership,
            policy: Policy::new(sampling, start.monotonic),
            capturing: Capturing::new(options.board, labeller),
            watching: Watching::new(
                options.kernel.sees_allocations.then_some(options.watched),
                sampling.cpus,
            ),
            schedule,
            current: Current { number: 0, start, end, later_ends: Vec::new() },
            stirred: start.monotonic,
            turns: options.turns.map(|length| Turns::new(length, start.monotonic)),
            kernel_losses: Default::default(),
            busy: metrics.collector.start(),
            metrics,
        };
        collector.get_ready()?;
        Ok((collector, Abilities { features, limits }))
    }

    /// When the first window began. Getting ready goes on for a while after that.
    pub fn began(&self) -> Instant {
        let now = Instant::now();
        now.checked_sub(self.kernel.clock.now() - self.current.start.monotonic).unwrap_or(now)
    }

    /// Sends a window after another until `stop` is raised, and then the last, partial one.
    pub fn run(mut self, stop: &Wakeup, output: impl Fn(DatedWindow) -> Result<()>) -> Result<()> {
        let metrics = Arc::clone(&self.metrics);
        let send = |window| {
            metrics.count_window();
            // If the next stage is behind, that is the one to be called stuck.
            metrics.health.collector.rest();
            output(window)
        };
        while !self.wait(self.current.end.monotonic + GRACE, Some(stop))? {
            if self.kernel.clock.now() >= self.current.end.monotonic + GRACE {
                send(self.close_window()?)?;
                self.turns.iter_mut().for_each(|it| it.prolong(self.kernel.clock.now()));
            }
            self.serve_captures()?;
        }
        self.capturing.captures.stop(self.kernel.clock.now(), |_| true);
        self.close_now(send)?;
        self.feed.finish()
    }

    /// Sleeps until `deadline` at the latest, then handles what has come. Says whether `stop` is raised.
    fn wait(&mut self, deadline: Moment, stop: Option<&Wakeup>) -> Result<bool> {
        self.metrics.health.collector.step();
        let now = self.kernel.clock.now();
        let is_calm =
            stop.is_some() && self.capturing.captures.is_empty() && self.membership.is_settled();
        let is_watchful = self.inspectors.has_runtimes() || self.membership.follows_pods();
        let pause = if is_calm { pace::pause(self.stirred, now, is_watchful) } else { pace::BRISK };
        self.kernel.set_dozing(pause > pace::BRISK)?;
        let turn_end = self.turns.as_ref().filter(|_| stop.is_some()).map(|it| it.end);
        let latest = turn_end.into_iter().fold(deadline.min(now + pause), Moment::min);
        let until = self.inspectors.next_visit(latest);
        let sources = [self.kernel.wakeup(), self.inspectors.wakeup()]
            .into_iter()
            .chain(stop.map(AsFd::as_fd));
        let mut sources: Vec<PollFd> =
            sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
        let timeout = Timespec::try_from(until - now)?;
        match self.busy.pause(|| poll(&mut sources, Some(&timeout))) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let stopped = sources.get(2).is_some_and(|stop| !stop.revents().is_empty());
        if let (Some(turns), Some(_)) = (&mut self.turns, stop) {
            turns.take(&mut self.kernel)?;
        }
        let drained = self.drain()?;
        self.exchange(drained);
        self.membership.refresh(&mut self.kernel)?;
        self.kernel.follow_cpus()?;
        Ok(stopped)
    }

    /// Takes every record that was made before now, and perhaps some more. Gives that time.
    fn drain(&mut self) -> Result<Moment> {
        let (clock, mut taken) = (self.kernel.clock, 0);
        let until = clock.now();
        while let Some(bytes) = self.kernel.next_record() {
            let mut at = Moment::ZERO;
            self.feed.take_record(&bytes, |record| {
                self.watching.observe(record, until, &self.metrics);
                match record {
                    Record::Sample(sample, _) => {
                        at = Moment(sample.at);
                        self.metrics.ring_wait.observe(clock.now() - at);
                        self.metrics
                            .count_sample(sample.kind, Duration::from_nanos(sample.cost.into()));
                        self.policy.count(sample);
                    }
                    Record::Reading(counted) => {
                        let Reading { subject, at: read_at, .. } = counted.reading;
                        at = Moment(read_at);
                        // A fork has no record of its own until it ends.
                        if subject.tid == subject.process.pid {
                            self.stirred = until;
                        }
                    }
                    Record::Release(release) => at = Moment(release.hold.until),
                    Record::CgroupChanged => self.membership.note_change(),
                    Record::StackCopy(_) | Record::Exec(_) => self.stirred = until,
                    Record::WholeName(_) | Record::Allocating(_) => {}
                }
            })?;
            taken += 1;
            // Under a flood the ring never runs empty.
            if taken >= DRAIN_BATCH && at > until {
                break;
            }
        }
        let changes = self.policy.adjust(clock.now());
        self.steering().apply(changes)?;
        self.watching.adjust(&mut self.kernel, &self.policy, &self.metrics);
        Ok(until)
    }

    /// Gives the inspectors the accounts' questions, and the accounts the answers so far.
    fn exchange(&mut self, drained: Moment) {
        let accounts = &mut self.feed.accounts;
        for answer in self.inspectors.exchange(accounts.inquiries(), drained) {
            accounts.take(Event::Answer(answer));
        }
    }

    fn steering(&mut self) -> Steering<'_> {
        Steering { kernel: &mut self.kernel, metrics: &self.metrics }
    }
}
