//! Time by series and stack, with every frame, stack prefix and label set held once.

use foldhash::{HashMap, fast::RandomState};
use indexmap::{IndexMap, IndexSet};

use crate::{Frame, FrameKind, FrameView, Labels, Place, ProfileType, Selector};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u32);

        impl $name {
            /// Ids are dense and count from 0, so they can index a side table.
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }

            pub(crate) fn at(index: usize) -> Self {
                Self(u32::try_from(index).expect("memory runs out before 2^32 entries"))
            }
        }
    };
}

id!(
    /// A frame of one [`Profile`].
    FrameId
);
id!(
    /// A stack of one [`Profile`]. It is greater than the ids of its prefixes.
    StackId
);
id!(
    /// A series of one [`Profile`].
    SeriesId
);

impl StackId {
    /// The stack without frames: the root of the prefix tree.
    pub const EMPTY: Self = Self(0);
}

/// A profile type and a label set.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Series {
    /// What the values measure.
    pub profile_type: ProfileType,
    /// Whose time it is.
    pub labels: Labels,
}

/// The time of one series in one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sample {
    /// Whose time it is.
    pub series: SeriesId,
    /// Where it was spent.
    pub stack: StackId,
    /// In the unit of the series' type, and never 0.
    pub value: u64,
}

/// An interning builder of samples. Ids are only meaningful to the profile that gave them out, and using one
/// with another profile may panic.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    frames: IndexSet<Frame, RandomState>,
    /// Entry `n` is stack `n + 1`: its prefix and its leaf.
    stacks: IndexSet<(StackId, FrameId), RandomState>,
    series: IndexSet<Series, RandomState>,
    samples: IndexMap<(SeriesId, StackId), u64, RandomState>,
}

impl Profile {
    /// An empty profile.
    pub fn new() -> Self {
        Self::default()
    }

    /// Interns a frame without a line.
    pub fn frame(&mut self, name: &str, kind: FrameKind) -> FrameId {
        self.frame_of(FrameView::new(name, kind))
    }

    /// Interns a frame. Its name is cut to [`Frame::MAX_NAME_BYTES`], and its place to the limits of [`Place`].
    pub fn frame_of(&mut self, FrameView { name, kind, place }: FrameView) -> FrameId {
        let name = &name[..name.floor_char_boundary(Frame::MAX_NAME_BYTES)];
        let frame = FrameView { name, kind, place: place.and_then(Place::fitted) };
        let known = self.frames.get_index_of(&frame);
        FrameId::at(known.unwrap_or_else(|| self.frames.insert_full(frame.into()).0))
    }

    /// Interns a stack.
    pub fn stack(&mut self, root_first: impl IntoIterator<Item = FrameId>) -> StackId {
        root_first
            .into_iter()
            .fold(StackId::EMPTY, |prefix, frame| self.extend_stack(prefix, frame))
    }

    /// Interns the stack in which `prefix` calls `leaf`.
    pub fn extend_stack(&mut self, prefix: StackId, leaf: FrameId) -> StackId {
        StackId::at(self.stacks.insert_full((prefix, leaf)).0 + 1)
    }

    /// Interns a series.
    pub fn series(&mut self, profile_type: ProfileType, labels: Labels) -> SeriesId {
        SeriesId::at(self.series.insert_full(Series { profile_type, labels }).0)
    }

    /// Adds a value to a series and stack. Sums saturate.
    pub fn add(&mut self, series: SeriesId, stack: StackId, value: u64) {
        if value > 0 {
            let sum = self.samples.entry((series, stack)).or_default();
            *sum = sum.saturating_add(value);
        }
    }

    /// Adds all samples of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.merge_samples(other, other.samples());
    }

    /// Adds some samples of `other`, with only the frames, stacks and series that they use.
    pub fn merge_samples(&mut self, other: &Self, samples: impl IntoIterator<Item = Sample>) {
        let mut stacks = StackCopier::new(other);
        let mut series = HashMap::default();
        for sample in samples {
            let id = *series.entry(sample.series).or_insert_with(|| {
                let Series { profile_type, labels } = other.get_series(sample.series).clone();
                self.series(profile_type, labels)
            });
            let stack = stacks.copy(sample.stack, self);
            self.add(id, stack, sample.value);
        }
    }

    /// The samples of the series that `selector` matches. With a `depth`, a stack keeps that many innermost frames,
    /// under the root [`Frame::TRUNCATED`].
    #[must_use]
    pub fn excerpt(&self, selector: &Selector, depth: Option<usize>) -> Self {
        let matches: Vec<bool> =
            self.series.iter().map(|it| selector.matches(&it.labels)).collect();
        let is_whole = |sample: &Sample| {
            depth.is_none_or(|depth| self.leaf_first(sample.stack).nth(depth).is_none())
        };
        let (whole, deep): (Vec<_>, Vec<_>) =
            self.samples().filter(|sample| matches[sample.series.index()]).partition(is_whole);
        let mut excerpt = Self::new();
        excerpt.merge_samples(self, whole);
        for sample in deep {
            let kept = self.leaf_first(sample.stack).take(depth.unwrap_or_default());
            let mut frames: Vec<_> = kept.map(|frame| excerpt.frame_of(frame.view())).collect();
            frames.push(excerpt.frame(Frame::TRUNCATED, FrameKind::Synthetic));
            let Series { profile_type, labels } = self.get_series(sample.series).clone();
            let (series, stack) =
                (excerpt.series(profile_type, labels), excerpt.stack(frames.into_iter().rev()));
            excerpt.add(series, stack, sample.value);
        }
        excerpt
    }

    /// A copy whose series `change` has seen. One for which it gives false keeps its total, without stacks.
    #[must_use]
    pub fn relabelled(&self, change: impl Fn(&mut Series) -> bool) -> Self {
        let (mut copy, mut stacks) = (Self::new(), StackCopier::new(self));
        let mut changed = Vec::new();
        for mut series in self.series.iter().cloned() {
            let keeps_stacks = change(&mut series);
            changed.push((copy.series(series.profile_type, series.labels), keeps_stacks));
        }
        for sample in self.samples() {
            let (series, keeps_stacks) = changed[sample.series.index()];
            let stack =
                if keeps_stacks { stacks.copy(sample.stack, &mut copy) } else { StackId::EMPTY };
            copy.add(series, stack, sample.value);
        }
        copy
    }

    /// Whether there is no sample.
    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    /// The sum of all samples, saturating.
    pub fn total(&self) -> u64 {
        self.samples.values().fold(0, |sum, value| sum.saturating_add(*value))
    }

    /// The samples, each pair of series and stack once.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample> {
        self.samples.iter().map(|(&(series, stack), &value)| Sample { series, stack, value })
    }

    /// The frames, in the order of their ids.
    pub fn frames(&self) -> impl ExactSizeIterator<Item = (FrameId, &Frame)> {
        self.frames.iter().enumerate().map(|(index, frame)| (FrameId::at(index), frame))
    }

    /// Every stack but the empty one as (id, prefix, leaf), prefixes first.
    pub fn stacks(
        &self,
    ) -> impl ExactSizeIterator<Item = (StackId, StackId, FrameId)> + DoubleEndedIterator {
        self.stacks
            .iter()
            .enumerate()
            .map(|(index, &(prefix, leaf))| (StackId::at(index + 1), prefix, leaf))
    }

    /// The series, in the order of their ids.
    pub fn all_series(&self) -> impl ExactSizeIterator<Item = (SeriesId, &Series)> {
        self.series.iter().enumerate().map(|(index, series)| (SeriesId::at(index), series))
    }

    /// The frame with this id.
    pub fn get_frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.index()]
    }

    /// The series with this id.
    pub fn get_series(&self, id: SeriesId) -> &Series {
        &self.series[id.index()]
    }

    /// A stack's prefix and leaf, unless it is empty.
    pub fn split_stack(&self, id: StackId) -> Option<(StackId, FrameId)> {
        id.index().checked_sub(1).map(|index| self.stacks[index])
    }

    /// A stack's frames, from the leaf to the root.
    pub fn leaf_first(&self, id: StackId) -> impl Iterator<Item = &Frame> {
        std::iter::successors(self.split_stack(id), |&(prefix, _)| self.split_stack(prefix))
            .map(|(_, leaf)| self.get_frame(leaf))
    }
}

/// Copies stacks from one profile into another, visiting each shared prefix once.
struct StackCopier<'a> {
    source: &'a Profile,
    frames: Vec<Option<FrameId>>,
    /// From the source's stack to the target's.
    copied: HashMap<StackId, StackId>,
    missing: Vec<(StackId, FrameId)>,
}

impl<'a> StackCopier<'a> {
    fn new(source: &'a Profile) -> Self {
        Self {
            source,
            frames: vec![None; source.frames.len()],
            copied: HashMap::default(),
            missing: Vec::new(),
        }
    }

    /// Every call must pass the same `target`.
    fn copy(&mut self, mut stack: StackId, target: &mut Profile) -> StackId {
        let mut copy = StackId::EMPTY;
        while let Some((prefix, leaf)) = self.source.split_stack(stack) {
            if let Some(&known) = self.copied.get(&stack) {
                copy = known;
                break;
            }
            self.missing.push((stack, leaf));
            stack = prefix;
        }
        while let Some((stack, leaf)) = self.missing.pop() {
            let frame = self.source.get_frame(leaf);
            let leaf =
                *self.frames[leaf.index()].get_or_insert_with(|| target.frame_of(frame.view()));
            copy = target.extend_stack(copy, leaf);
            self.copied.insert(stack, copy);
        }
        copy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_differ_by_name_and_kind() {
        let mut profile = Profile::new();
        let read = profile.frame("read", FrameKind::Native);
        assert_eq!(profile.frame("read", FrameKind::Native), read);
        assert_ne!(profile.frame("read", FrameKind::Kernel), read);
    }

    #[test]
    fn stacks_share_their_prefixes() {
        let mut profile = Profile::new();
        let [a, b, c] = ["a", "b", "c"].map(|name| profile.frame(name, FrameKind::Native));
        profile.stack([a, b, c]);
        let stack = profile.stack([a, b, a]);
        assert_eq!(profile.stacks().len(), 4);
        assert_eq!(
            profile.leaf_first(stack).map(ToString::to_string).collect::<Vec<_>>(),
            ["a", "b", "a"]
        );
    }

    #[test]
    fn no_time_makes_no_sample() {
        let mut profile = Profile::new();
        let series = profile.series(ProfileType::OnCpu, Labels::new());
        profile.add(series, StackId::EMPTY, 0);
        assert!(profile.is_empty());
    }
}
