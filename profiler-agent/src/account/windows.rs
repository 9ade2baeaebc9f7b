//! The open windows, with each thread's time and samples.

use std::collections::VecDeque;
use std::ops::Range;

use profiler_common::clock::{State, Totals};
use profiler_common::identity::{ProcessId, Subject};
use profiler_common::memory::{Bytes, MemoryUse};
use profiler_common::place::Place;
use rustc_hash::FxHashMap;

use super::counts::Ended;
use super::rhythms::Rhythms;
use super::share::{Cause, Evidence, Shares, Waker};
use super::sites::{self, Site};
use crate::time::Moment;

/// The most threads and renames of a process that a window tells apart. The rest are `[other]`.
const MAX_SUBJECTS: usize = 1 << 16;

/// The time and the samples of one thread while it has one name, or of all that share a task.
pub(super) struct Pool<W = Waker> {
    pub totals: Totals,
    /// Most threads have samples in one state at most.
    pub shares: [Option<Box<Shares<W>>>; 4],
    /// Classes, each with a number of waits that ended.
    pub counts: Vec<(usize, u64)>,
    /// Those that were sampled.
    pub ended: Vec<Ended<W>>,
    pub bytes: Bytes,
    /// The samples of those.
    pub sites: Vec<Site>,
    /// One thread's count of allocated bytes, before and after those.
    pub allocated: Range<u64>,
}

impl<W> Default for Pool<W> {
    fn default() -> Self {
        Self {
            totals: Totals::default(),
            shares: Default::default(),
            counts: Vec::new(),
            ended: Vec::new(),
            bytes: Bytes::default(),
            sites: Vec::new(),
            allocated: 0..0,
        }
    }
}

impl<W> Pool<W> {
    pub fn shares_in(&mut self, state: State) -> &mut Shares<W> {
        self.shares[state as usize].get_or_insert_default()
    }
}

type Threads = FxHashMap<Option<Subject>, Pool<Subject>>;

/// A window's time and samples. Threads get their tasks only once it has closed, when most is known of them.
#[derive(Default)]
pub struct Timesheet(pub(super) FxHashMap<(ProcessId, Place), Threads>);

impl Timesheet {
    pub(super) fn has(&self, subject: &Subject) -> bool {
        self.0
            .get(&(subject.process, subject.place))
            .is_some_and(|it| it.contains_key(&Some(*subject)))
    }
}

pub struct Windows {
    /// Each with its start, oldest first. The last one has no end yet.
    sheets: VecDeque<(Moment, Timesheet)>,
    pub(super) rhythms: Rhythms,
    /// Each thread's last samples of allocations in the window that has just closed.
    last_sites: FxHashMap<Subject, Vec<Site>>,
}

impl Windows {
    pub fn new(start: Moment) -> Self {
        let (rhythms, last_sites) = Default::default();
        Self { sheets: [(start, Timesheet::default())].into(), rhythms, last_sites }
    }

    /// Makes two of a window, at a time that nothing recorded so far lies beyond.
    pub fn split(&mut self, at: Moment) {
        let index = self.sheets.partition_point(|(start, _)| *start <= at);
        self.sheets.insert(index, (at, Timesheet::default()));
    }

    pub fn starts(&self) -> impl Iterator<Item = Moment> {
        self.sheets.iter().map(|(start, _)| *start)
    }

    pub fn oldest(&self) -> Range<Moment> {
        let mut starts = self.starts();
        starts.next().unwrap_or_default()..starts.next().unwrap_or(Moment::NEVER)
    }

    /// The threads that have had time or samples in the open windows, under each of their names.
    pub fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.sheets
            .iter()
            .flat_map(|(_, sheet)| sheet.0.values())
            .flat_map(Threads::keys)
            .flatten()
            .copied()
    }

    /// Those that have ended a wait in the oldest.
    pub fn wakers(&self) -> impl Iterator<Item = Subject> {
        let pools = self
            .sheets
            .iter()
            .take(1)
            .flat_map(|(_, sheet)| sheet.0.values())
            .flat_map(Threads::values);
        pools.flat_map(|pool| pool.shares.iter().flatten()).flat_map(|it| it.wakers()).copied()
    }

    /// The subject's pool in the window that holds `time`, or else in the oldest.
    pub(super) fn pool(&mut self, time: Moment, subject: &Subject) -> &mut Pool<Subject> {
        let index = self.sheets.iter().rposition(|(start, _)| *start <= time).unwrap_or(0);
        let pools = self.sheets[index].1.0.entry((subject.process, subject.place)).or_default();
        let fits = pools.len() < MAX_SUBJECTS || pools.contains_key(&Some(*subject));
        pools.entry(fits.then_some(*subject)).or_default()
    }

    /// Adds an on-CPU sample, unless its window has closed.
    pub fn add_sample(
        &mut self,
        subject: &Subject,
        at: Moment,
        cause: Cause<Subject>,
        weight: u64,
    ) {
        if at >= self.oldest().start {
            self.pool(at, subject).shares_in(State::Running).add(
                Evidence::Estimated,
                cause,
                weight,
            );
        }
    }

    /// The same for a sample of memory.
    pub fn add_site(&mut self, subject: &Subject, site: Site) {
        if site.span.end >= self.oldest().start {
            self.pool(site.span.end, subject).sites.push(site);
        }
    }

    /// Adds the part of a wait that each open window spans, times `scale`. Closed windows have had theirs.
    pub fn add_wait(
        &mut self,
        subject: &Subject,
        state: State,
        span: Range<Moment>,
        cause: &Cause<Subject>,
        (evidence, scale): (Evidence, f64),
    ) {
        for index in 0..self.sheets.len() {
            let start = span.start.max(self.sheets[index].0);
            let end = self.sheets.get(index + 1).map_or(span.end, |(next, _)| span.end.min(*next));
            if start < end {
                #[allow(
                    clippy::cast_possible_truncation,
                    clippy::cast_sign_loss,
                    reason = "a positive weight"
                )]
                let weight = (end.nanos_since(start) as f64 * scale) as u64;
                self.pool(start, subject).shares_in(state).add(evidence, cause.clone(), weight);
            }
        }
    }

    /// Removes the oldest window, which must have an end.
    pub fn close(&mut self) -> Timesheet {
        let mut sheet = self.sheets.pop_front().map(|(_, sheet)| sheet).unwrap_or_default();
        let mut last_sites = std::mem::take(&mut self.last_sites);
        for (subject, pool) in sheet.0.values_mut().flatten().filter(|it| !it.1.sites.is_empty()) {
            let total = pool.bytes[MemoryUse::Allocated as usize];
            let earlier = subject.and_then(|it| last_sites.remove(&it)).unwrap_or_default();
            let last = sites::fill_pauses(&mut pool.sites, earlier, total, &pool.allocated);
            if let Some(subject) = subject {
                self.last_sites.insert(*subject, last);
                self.rhythms.spread(subject.thread, &mut pool.sites);
            }
        }
        self.rhythms.tidy(self.oldest().start);
        sheet
    }
}
