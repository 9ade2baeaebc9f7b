//! A profile as plain lists, the way a batch holds it. It takes no hashing and few allocations to make.

use std::ops::Range;

use crate::{
    FrameId, FrameKind, FrameView, Place, Profile, ProfileType, Sample, SeriesId, StackId,
};

/// Where a string is in the text.
pub(crate) type Span = Range<usize>;

/// Like a [`Profile`], but a frame, stack or series may be listed twice, and samples that are the same add up.
#[derive(Clone, Debug, Default)]
pub struct FlatProfile {
    pub(crate) text: String,
    pub(crate) frames: Vec<(Span, FrameKind)>,
    /// Those of the first frames. The other frames have none, like one with line 0.
    pub(crate) places: Vec<Place<Span>>,
    /// Entry `n` is stack `n + 1`: its prefix and its leaf.
    pub(crate) stacks: Vec<(StackId, FrameId)>,
    /// Each with its part of `labels`.
    pub(crate) series: Vec<(ProfileType, Range<usize>)>,
    pub(crate) labels: Vec<[Span; 2]>,
    pub(crate) samples: Vec<Sample>,
}

impl FlatProfile {
    /// Adds a frame.
    pub fn push_frame(&mut self, frame: FrameView) -> FrameId {
        let name = self.push_text(frame.name);
        if let Some(place) = frame.place.and_then(Place::fitted) {
            let place = place.map(|text| self.push_text(text));
            self.places.resize(self.frames.len(), Place::default());
            self.places.push(place);
        }
        self.frames.push((name, frame.kind));
        FrameId::at(self.frames.len() - 1)
    }

    /// Adds the stack in which `prefix` calls `leaf`.
    pub fn push_stack(&mut self, prefix: StackId, leaf: FrameId) -> StackId {
        self.stacks.push((prefix, leaf));
        StackId::at(self.stacks.len())
    }

    /// Adds a series. Its labels are sorted by name, and those without a value are left out.
    pub fn push_series<'a>(
        &mut self,
        profile_type: ProfileType,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> SeriesId {
        let first = self.labels.len();
        for (name, value) in labels.into_iter().filter(|(_, value)| !value.is_empty()) {
            let label = [self.push_text(name), self.push_text(value)];
            self.labels.push(label);
        }
        self.series.push((profile_type, first..self.labels.len()));
        SeriesId::at(self.series.len() - 1)
    }

    /// Adds a sample, unless its value is 0.
    pub fn push_sample(&mut self, sample: Sample) {
        if sample.value > 0 {
            self.samples.push(sample);
        }
    }

    fn push_text(&mut self, text: &str) -> Span {
        self.text.push_str(text);
        self.text.len() - text.len()..self.text.len()
    }

    /// The frames, in the order of their ids.
    pub fn frames(&self) -> impl ExactSizeIterator<Item = FrameView<'_>> {
        (0..self.frames.len()).map(|index| self.frame(FrameId::at(index)))
    }

    /// The frame with this id.
    #[inline]
    pub fn frame(&self, id: FrameId) -> FrameView<'_> {
        let ((name, kind), text) =
            (&self.frames[id.index()], |span: &Span| &self.text[span.clone()]);
        let place = self.places.get(id.index()).filter(|it| it.line > 0).map(|it| it.map(text));
        FrameView { name: text(name), kind: *kind, place }
    }

    /// The prefix and the leaf of stack 1, 2 and so on. A prefix comes before its stacks.
    #[inline]
    pub fn stacks(&self) -> &[(StackId, FrameId)] {
        &self.stacks
    }

    /// The series' types, in the order of their ids.
    pub fn types(&self) -> impl ExactSizeIterator<Item = (SeriesId, &ProfileType)> {
        self.series.iter().enumerate().map(|(index, series)| (SeriesId::at(index), &series.0))
    }

    /// A series' labels, sorted by name.
    #[inline]
    pub fn labels(&self, id: SeriesId) -> impl ExactSizeIterator<Item = (&str, &str)> + Clone {
        let labels = self.labels[self.series[id.index()].1.clone()].iter();
        labels.map(|[name, value]| (&self.text[name.clone()], &self.text[value.clone()]))
    }

    /// The length of all names, files, builds and labels.
    pub fn text_bytes(&self) -> usize {
        self.text.len()
    }

    /// The samples.
    pub fn samples(&self) -> &[Sample] {
        &self.samples
    }
}

impl From<&Profile> for FlatProfile {
    fn from(profile: &Profile) -> Self {
        let stacks = profile.stacks().map(|(_, prefix, leaf)| (prefix, leaf)).collect();
        let mut flat = Self { stacks, samples: profile.samples().collect(), ..Self::default() };
        for (_, frame) in profile.frames() {
            flat.push_frame(frame.view());
        }
        for (_, series) in profile.all_series() {
            flat.push_series(series.profile_type.clone(), series.labels.iter());
        }
        flat
    }
}

impl From<&FlatProfile> for Profile {
    fn from(flat: &FlatProfile) -> Self {
        let mut profile = Self::new();
        let frames: Vec<_> = flat.frames().map(|frame| profile.frame_of(frame)).collect();
        let mut stacks = vec![StackId::EMPTY];
        for (prefix, leaf) in &flat.stacks {
            stacks.push(profile.extend_stack(stacks[prefix.index()], frames[leaf.index()]));
        }
        let series: Vec<_> = flat
            .types()
            .map(|(id, kind)| profile.series(kind.clone(), flat.labels(id).collect()))
            .collect();
        for sample in &flat.samples {
            profile.add(series[sample.series.index()], stacks[sample.stack.index()], sample.value);
        }
        profile
    }
}
