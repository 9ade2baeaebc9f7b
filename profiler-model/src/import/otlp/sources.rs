//! Lists a request's profiles, each with its type, its time and what it is of.

use std::fmt::Write;

use foldhash::{HashMap, HashSet};
use profiler_proto::otlp::{AnyValue, KeyValue, Profile, ResourceProfiles, any_value::Value};

use super::{dictionary::Dictionary, malformed, measure::Measure};
use crate::{
    ProfileType, conventions,
    import::{Budget, ImportError, Result, types::is_counter},
};

/// A profile that has samples.
pub struct Source<'a> {
    /// Counted from 1, over the whole request.
    pub number: usize,
    pub profile: &'a Profile,
    /// Its resource's place in the request, and that one's attributes.
    pub resource: (usize, &'a [KeyValue]),
    scope: &'a str,
    pub profile_type: ProfileType,
    /// What a value of 1 is in the type's unit.
    pub scale: u64,
    pub time: Option<i64>,
    pub duration_nanos: i64,
    /// If its values are running totals: since when, or 0 for the program's start.
    pub counts_since: Option<u64>,
    /// How many profiles before it look the same, as Go's block and mutex profiles do.
    twins: usize,
}

/// Tells apart the sources of one request whose values must not be compared with each other.
pub type Origin<'a> = (usize, &'a str, &'a [i32], usize);

impl<'a> Source<'a> {
    pub fn is_ours(&self) -> bool {
        self.scope == conventions::SCOPE
    }

    /// Given if its values are compared with the same process's earlier ones, or replace them.
    pub fn origin(&self) -> Option<Origin<'a>> {
        (self.profile_type.is_snapshot() || self.counts_since.is_some()).then_some((
            self.resource.0,
            self.scope,
            &self.profile.attribute_indices,
            self.twins,
        ))
    }

    /// A text that is the same in every request of its origin. It has what is not stored too, such as the PID.
    pub fn describe(&self, dictionary: Dictionary<'a>, budget: &mut Budget) -> Result<String> {
        let of_resource = self.resource.1.iter().map(|it| dictionary.pair(it));
        let own = self.profile.attribute_indices.iter().map(|&it| dictionary.entry(it));
        let number = |value: Option<&AnyValue>| match value?.value {
            Some(Value::IntValue(number)) => Some(number),
            _ => None,
        };
        let mut all = Vec::new();
        for attribute in of_resource.chain(own) {
            let (key, value) = attribute?;
            let text = dictionary.text(value)?;
            budget.expand(key.len() + text.len() + 32)?;
            // Those describe the one profile.
            if !key.starts_with("pprof.") && !key.starts_with("profile.") {
                all.push((key, text, number(value).unwrap_or_default()));
            }
        }
        budget.expand(self.scope.len())?;
        budget.ask(2 * all.iter().map(|it| it.0.len() + it.1.len() + 32).sum::<usize>())?;
        all.sort_unstable();
        let start = format!("{}\0{}\0{}", self.scope, self.twins, self.counts_since.unwrap_or(0));
        Ok(all.into_iter().fold(start, |mut all, (key, text, number)| {
            _ = write!(all, "\0{key}\0{text}\0{number}");
            all
        }))
    }
}

pub fn list<'a>(
    resources: &'a [ResourceProfiles],
    dictionary: Dictionary<'a>,
) -> Result<Vec<Source<'a>>> {
    let (mut sources, mut numbers) = (Vec::new(), 1..);
    for (place, of_resource) in resources.iter().enumerate() {
        let attributes = of_resource.resource.as_ref().map_or(&[][..], |it| &it.attributes);
        for of_scope in &of_resource.scope_profiles {
            let scope = of_scope.scope.as_ref().map_or("", |it| &it.name);
            let scope = &scope[..scope.floor_char_boundary(256)];
            let profiles =
                of_scope.profiles.iter().zip(&mut numbers).filter(|it| !it.0.samples.is_empty());
            let measured = profiles.map(|it| Ok((it, Measure::of(it.0, dictionary)?)));
            let measured = measured.collect::<Result<Vec<_>>>()?;
            let given: HashSet<_> = measured
                .iter()
                .map(|((it, _), own)| (own.profile_type(), it.time_unix_nano))
                .collect();
            let heaps: HashSet<_> = (measured.iter().filter(|it| it.1.id.is_snapshot()))
                .map(|((it, _), _)| (it.time_unix_nano, it.duration_nano))
                .collect();
            let mut seen = HashMap::<_, usize>::default();
            for ((profile, number), own) in measured {
                // A converted pprof file has the same samples twice, as a count and as a time.
                let as_time = own.as_time(profile, dictionary)?;
                let as_time = as_time
                    .filter(|it| !given.contains(&(it.profile_type(), profile.time_unix_nano)));
                let measure = as_time.unwrap_or(own);
                let profile_type = measure.profile_type().ok_or_else(|| {
                    malformed(format_args!(
                        "the type {} is the sum of on_cpu and off_cpu",
                        measure.id
                    ))
                })?;
                let counts_since =
                    counts_since(profile, &heaps).filter(|_| is_counter(&measure.id));
                let (time, duration_nanos) =
                    window(profile, profile_type.is_snapshot() || counts_since.is_some());
                let twins = seen
                    .entry((measure.id, profile.time_unix_nano, &profile.attribute_indices))
                    .or_default();
                sources.push(Source {
                    number,
                    profile,
                    resource: (place, attributes),
                    scope,
                    profile_type,
                    scale: measure.scale,
                    time,
                    duration_nanos,
                    counts_since,
                    twins: std::mem::replace(twins, *twins + 1),
                });
            }
        }
    }
    Ok(sources)
}

/// Go's own files have no duration, and count from the program's start. A heap's may last from that start, or from the
/// previous one's end. Either way, one with a new start counts whole, and one with the same start by its increase.
fn counts_since(profile: &Profile, heaps: &HashSet<(u64, u64)>) -> Option<u64> {
    if profile.duration_nano > 0 {
        heaps
            .contains(&(profile.time_unix_nano, profile.duration_nano))
            .then_some(profile.time_unix_nano)
    } else {
        profile.samples.iter().all(|it| it.timestamps_unix_nano.is_empty()).then_some(0)
    }
}

/// Without a time of its own, a profile has that of its samples. What is a state belongs at its end.
fn window(profile: &Profile, is_state: bool) -> (Option<i64>, i64) {
    let times = || profile.samples.iter().flat_map(|it| it.timestamps_unix_nano.iter().copied());
    let (start, duration) = match (profile.time_unix_nano, times().min().zip(times().max())) {
        (0, Some((first, last))) => (first, profile.duration_nano.max(last - first)),
        (start, _) => (start, profile.duration_nano),
    };
    // Far enough in the future to be refused, and to add up without overflow.
    let [start, duration] = [start, duration].map(|it| it.min((1 << 62) - 1).cast_signed());
    let (time, duration) = if is_state { (start + duration, 0) } else { (start, duration) };
    ((start > 0).then_some(time), duration)
}

/// A file is stored as one window, in which a process's snapshots or running totals would add up.
pub fn check_moments(sources: &[Source]) -> Result<()> {
    let mut times = sources.iter().filter(|it| it.origin().is_some()).map(|it| it.time);
    match times.next() {
        Some(first) if times.any(|it| it != first) => Err(ImportError::Malformed(
            "the file has snapshots or running totals of several times; send it to /v1development/profiles, which \
             keeps each at its time"
                .to_owned(),
        )),
        _ => Ok(()),
    }
}
