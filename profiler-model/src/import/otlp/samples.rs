//! Adds profiles' samples to one recording.

use foldhash::HashMap;
use profiler_proto::otlp::Sample;

use super::{Process, attributes, dictionary::Dictionary, malformed, sources::Source};
use crate::{
    FrameId, Labels, Profile, StackId,
    batch::Limit,
    import::{
        Budget, FRAME_COST, ImportError, Result, Settings, pushed_labels,
        recording::{Recorder, Thread},
        within,
    },
    labels::SERVICE_NAME,
};

/// An index into the dictionary, and whether a profile of our own refers to it.
type Reference = (i32, bool);

pub struct Reader<'a> {
    dictionary: Dictionary<'a>,
    of_upload: &'a Labels,
    recorder: Recorder<'a>,
    resources: HashMap<usize, Labels>,
    locations: HashMap<Reference, Vec<FrameId>>,
    stacks: HashMap<Reference, StackId>,
}

impl<'a> Reader<'a> {
    pub fn new(dictionary: Dictionary<'a>, settings: &'a Settings, budget: &'a mut Budget) -> Self {
        let recorder = Recorder::new(settings, budget);
        let (resources, locations, stacks) = Default::default();
        Self { dictionary, of_upload: &settings.labels, recorder, resources, locations, stacks }
    }

    /// Adds all of the profile's samples, or none.
    pub fn add(&mut self, source: &Source<'a>) -> Result<()> {
        let samples = &source.profile.samples;
        let negative = samples.iter().filter(|it| it.values.iter().any(|&value| value < 0)).count();
        if negative > 0 {
            let name = self.dictionary.value_type(source.profile.sample_type)?[0].to_owned();
            return Err(ImportError::Negative {
                samples: negative,
                negative: vec![name],
                others: Vec::new(),
            });
        }
        let of_resource = self.resource(source)?;
        let labels = self.with(of_resource, &source.profile.attribute_indices)?;

        let (mut threads, mut read) = (HashMap::<Vec<i32>, Thread>::default(), Vec::new());
        for sample in samples {
            self.dictionary.check_link(sample.link_index)?;
            // Before the look-up, so that samples which differ only in a thread's id cost no series each.
            let mut kept = Vec::new();
            for &index in &sample.attribute_indices {
                kept.extend(
                    attributes::is_kept(self.dictionary.attribute(index)?).then_some(index),
                );
            }
            let thread = if let Some(&known) = threads.get(&kept) {
                known
            } else {
                let own = attributes::complete(self.with(labels.clone(), &kept)?, self.of_upload);
                within(Limit::Labels, own.len(), self.recorder.budget.limits.labels)?;
                *threads.entry(kept).or_insert(self.recorder.thread_with(own)?)
            };
            let stack = self.stack((sample.stack_index, source.is_ours()))?;
            read.push((thread, stack, value(sample)?.saturating_mul(source.scale)));
        }
        (read.into_iter()).try_for_each(|(thread, stack, value)| {
            self.recorder.add(thread, &source.profile_type, stack, value)
        })
    }

    pub fn process(&mut self, source: &Source<'a>) -> Result<Process> {
        let labels = attributes::complete(self.resource(source)?, self.of_upload);
        Ok(Process { labels, attributes: source.describe(self.dictionary, self.recorder.budget)? })
    }

    pub fn finish(self) -> Result<Profile> {
        Ok(self.recorder.finish(0, Vec::new())?.profile)
    }

    fn resource(&mut self, source: &Source<'a>) -> Result<Labels> {
        if let Some(known) = self.resources.get(&source.resource.0) {
            return Ok(known.clone());
        }
        let text = |pair| {
            self.dictionary.pair(pair).and_then(|(key, it)| Ok((key, self.dictionary.text(it)?)))
        };
        let given = source.resource.1.iter().map(text).collect::<Result<_>>()?;
        let mut labels = self.of_upload.clone();
        labels.set(SERVICE_NAME, "");
        let labels = self.adding(pushed_labels(labels, [], self.recorder.budget)?, given)?;
        self.recorder.budget.count_labels(&labels)?;
        Ok(self.resources.entry(source.resource.0).or_insert(labels).clone())
    }

    fn with(&mut self, labels: Labels, indices: &[i32]) -> Result<Labels> {
        let given =
            indices.iter().map(|&it| self.dictionary.attribute(it)).collect::<Result<_>>()?;
        self.adding(labels, given)
    }

    fn adding(&mut self, labels: Labels, given: Vec<(&str, &str)>) -> Result<Labels> {
        let cost = |&it: &(&str, &str)| {
            FRAME_COST + if attributes::is_kept(it) { it.0.len() + it.1.len() } else { 0 }
        };
        self.recorder.budget.expand(given.iter().map(cost).sum())?;
        attributes::add(labels, given, self.recorder.budget)
    }

    fn stack(&mut self, reference: Reference) -> Result<StackId> {
        if let Some(&known) = self.stacks.get(&reference) {
            return Ok(known);
        }
        let (mut frames, is_ours) = (Vec::new(), reference.1);
        for &index in self.dictionary.stack(reference.0)?.iter().rev() {
            if !self.locations.contains_key(&(index, is_ours)) {
                let new = self.dictionary.frames(index, is_ours, &mut self.recorder)?;
                self.locations.insert((index, is_ours), new);
            }
            let of_location = &self.locations[&(index, is_ours)];
            self.recorder.budget.expand(FRAME_COST * of_location.len())?;
            frames.extend(of_location);
            within(Limit::StackDepth, frames.len(), self.recorder.budget.limits.stack_depth)?;
        }
        let stack = self.recorder.stack(StackId::EMPTY, frames)?;
        Ok(*self.stacks.entry(reference).or_insert(stack))
    }
}

/// A sample that has only timestamps counts 1 for each.
fn value(Sample { values, timestamps_unix_nano: times, .. }: &Sample) -> Result<u64> {
    match (values.len(), times.len()) {
        (0, 0) => Err(malformed("a sample has neither values nor timestamps")),
        (0, count) => Ok(count as u64),
        (count, other @ 1..) if count != other => {
            Err(malformed("a sample's values and timestamps differ in number"))
        }
        _ => Ok(values.iter().fold(0, |sum: u64, it| sum.saturating_add(it.unsigned_abs()))),
    }
}
