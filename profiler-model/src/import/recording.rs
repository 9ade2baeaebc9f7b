//! What is read from the formats that list their samples one by one.

use foldhash::HashMap;

use super::{Budget, Result, check_total, pushed_labels, types::WALL};
use crate::{
    FrameId, FrameView, Labels, Profile, ProfileType, SeriesId, StackId, TypeId,
    labels::{TASK, shorten_value},
};

/// What an upload says about its recording.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The labels of every series.
    pub labels: Labels,
    /// The time between two samples, for a file that does not say.
    pub period_nanos: Option<u64>,
}

/// A file's samples.
#[derive(Clone, Debug, Default)]
pub struct Recording {
    /// The samples.
    pub profile: Profile,
    /// Over how long they were taken, or 0.
    pub duration_nanos: i64,
    /// What was assumed or left out.
    pub notes: Vec<String>,
}

/// The labels that a thread's samples have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Thread(usize);

/// Builds a profile, and counts all that is new in it against the budget.
pub(super) struct Recorder<'a> {
    pub budget: &'a mut Budget,
    profile: Profile,
    labels: &'a Labels,
    threads: Vec<Labels>,
    series: HashMap<(Thread, ProfileType), SeriesId>,
}

impl<'a> Recorder<'a> {
    pub fn new(settings: &'a Settings, budget: &'a mut Budget) -> Self {
        let (profile, threads, series) = Default::default();
        Self { budget, profile, labels: &settings.labels, threads, series }
    }

    /// The name may be empty.
    pub fn thread(&mut self, name: &str, more: &[(&str, &str)]) -> Result<Thread> {
        let pairs = [(TASK, shorten_value(name))].into_iter().chain(more.iter().copied());
        self.thread_with(pushed_labels(self.labels.clone(), pairs, self.budget)?)
    }

    /// One with exactly these labels.
    pub fn thread_with(&mut self, labels: Labels) -> Result<Thread> {
        self.budget.count_labels(&labels)?;
        self.threads.push(labels);
        Ok(Thread(self.threads.len() - 1))
    }

    pub fn frame(&mut self, frame: FrameView) -> Result<FrameId> {
        self.budget.expand(frame.bytes())?;
        self.budget.ask(frame.bytes())?;
        self.grow(|profile| profile.frame_of(frame))
    }

    pub fn stack(
        &mut self,
        prefix: StackId,
        root_first: impl IntoIterator<Item = FrameId>,
    ) -> Result<StackId> {
        self.grow(|it| root_first.into_iter().fold(prefix, |id, leaf| it.extend_stack(id, leaf)))
    }

    pub fn add(
        &mut self,
        thread: Thread,
        measured: &ProfileType,
        stack: StackId,
        value: u64,
    ) -> Result<()> {
        if value == 0 {
            return Ok(());
        }
        let key = (thread, measured.clone());
        let series = if let Some(&known) = self.series.get(&key) {
            known
        } else {
            let labels = &self.threads[thread.0];
            self.budget.count_labels(labels)?;
            *self.series.entry(key).or_insert(self.profile.series(measured.clone(), labels.clone()))
        };
        self.grow(|profile| profile.add(series, stack, value))
    }

    pub fn finish(self, duration_nanos: u64, notes: Vec<String>) -> Result<Recording> {
        check_total(&self.profile)?;
        let duration_nanos = duration_nanos.try_into().unwrap_or(i64::MAX);
        Ok(Recording { profile: self.profile, duration_nanos, notes })
    }

    fn grow<T>(&mut self, add: impl FnOnce(&mut Profile) -> T) -> Result<T> {
        self.budget.grow(&mut self.profile, |profile, _| Ok(add(profile)))
    }
}

/// A type that agents do not measure.
pub(super) fn imported(parts: [&str; 5]) -> ProfileType {
    ProfileType::Imported(TypeId::new(parts))
}

pub(super) fn wall() -> ProfileType {
    imported(WALL)
}
