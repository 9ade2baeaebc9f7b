//! Lists a request's profiles, each with its type, its time and its resource.

use std::fmt::Write;

use foldhash::HashSet;
use profiler_proto::otlp::{KeyValue, Profile, ResourceProfiles, any_value::Value};

use super::{dictionary::Dictionary, malformed, measure::Measure};
use crate::{
    ProfileType, conventions,
    import::{Budget, ImportError, Result, types::is_counter},
};

/// What some profiles are of.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    pub number: usize,
    attributes: &'a [KeyValue],
}

impl<'a> Resource<'a> {
    /// Each key with its text.
    pub fn attributes(self, dictionary: Dictionary<'a>) -> Result<Vec<(&'a str, &'a str)>> {
        let pair = |it: &'a KeyValue| {
            let key = if it.key.is_empty() { dictionary.string(it.key_strindex)? } else { &it.key };
            Ok((key, dictionary.text(it.value.as_ref())?))
        };
        self.attributes.iter().map(pair).collect()
    }

    /// A text that is the same in every request of one process. It has what is not stored too, such as the PID.
    pub fn describe(self, dictionary: Dictionary<'a>, budget: &mut Budget) -> Result<String> {
        let numbers = self.attributes.iter().map(|it| match it.value.as_ref()?.value {
            Some(Value::IntValue(number)) => Some(number),
            _ => None,
        });
        let mut all: Vec<_> = self.attributes(dictionary)?.into_iter().zip(numbers).collect();
        let bytes = all.iter().map(|((key, text), _)| key.len() + text.len() + 32).sum();
        budget.expand(bytes)?;
        budget.ask(2 * bytes)?;
        all.sort_unstable();
        Ok(all.into_iter().fold(String::new(), |mut all, ((key, text), number)| {
            _ = write!(all, "{key}\0{text}\0{}\0", number.unwrap_or_default());
            all
        }))
    }
}

/// A profile that has samples.
pub struct Source<'a> {
    /// Counted from 1, over the whole request.
    pub number: usize,
    pub profile: &'a Profile,
    pub resource: Resource<'a>,
    pub is_ours: bool,
    pub profile_type: ProfileType,
    /// What a value of 1 is in the type's unit.
    pub scale: u64,
    pub time: Option<i64>,
    pub duration_nanos: i64,
}

impl Source<'_> {
    /// Its type, if it counts from its program's start. Such a profile has no duration, as Go's own files have none.
    pub fn counter(&self) -> Option<ProfileType> {
        let is_counted = matches!(&self.profile_type, ProfileType::Imported(id) if is_counter(id));
        let has_times = self.profile.samples.iter().any(|it| !it.timestamps_unix_nano.is_empty());
        (is_counted && self.duration_nanos == 0 && !has_times).then(|| self.profile_type.clone())
    }

    /// Whether its values are compared with the same process's earlier ones, or replace them.
    pub fn is_of_one_process(&self) -> bool {
        self.profile_type.is_snapshot() || self.counter().is_some()
    }
}

pub fn list<'a>(
    resources: &'a [ResourceProfiles],
    dictionary: Dictionary<'a>,
) -> Result<Vec<Source<'a>>> {
    let (mut sources, mut numbers) = (Vec::new(), 1..);
    for (number, of_resource) in resources.iter().enumerate() {
        let attributes = of_resource.resource.as_ref().map_or(&[][..], |it| &it.attributes);
        for of_scope in &of_resource.scope_profiles {
            let profiles =
                of_scope.profiles.iter().zip(&mut numbers).filter(|it| !it.0.samples.is_empty());
            let measured = profiles.map(|it| Ok((it, Measure::of(it.0, dictionary)?)));
            let measured = measured.collect::<Result<Vec<_>>>()?;
            let given: HashSet<_> = measured
                .iter()
                .map(|((it, _), own)| (own.profile_type(), it.time_unix_nano))
                .collect();
            for ((profile, its_number), own) in measured {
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
                let (time, duration_nanos) = window(profile, profile_type.is_snapshot());
                sources.push(Source {
                    number: its_number,
                    profile,
                    resource: Resource { number, attributes },
                    is_ours: of_scope
                        .scope
                        .as_ref()
                        .is_some_and(|it| it.name == conventions::SCOPE),
                    profile_type,
                    scale: measure.scale,
                    time,
                    duration_nanos,
                });
            }
        }
    }
    Ok(sources)
}

/// Without a time of its own, a profile has that of its samples. A snapshot's duration may be its process's age.
fn window(profile: &Profile, is_snapshot: bool) -> (Option<i64>, i64) {
    let times = || profile.samples.iter().flat_map(|it| it.timestamps_unix_nano.iter().copied());
    let (start, duration) = match (profile.time_unix_nano, times().min().zip(times().max())) {
        (0, Some((first, last))) => (first, profile.duration_nano.max(last - first)),
        (start, _) => (start, profile.duration_nano),
    };
    // Far enough in the future to be refused, and to add up without overflow.
    let [start, duration] = [start, duration].map(|it| it.min((1 << 62) - 1).cast_signed());
    let (time, duration) = if is_snapshot { (start + duration, 0) } else { (start, duration) };
    ((start > 0).then_some(time), duration)
}

/// A file is stored as one window, in which a process's snapshots or running totals would add up.
pub fn check_moments(sources: &[Source]) -> Result<()> {
    let mut times = sources.iter().filter(|it| it.is_of_one_process()).map(|it| it.time);
    match times.next() {
        Some(first) if times.any(|it| it != first) => Err(ImportError::Malformed(
            "the file has snapshots or running totals of several times; send it to /v1development/profiles, which \
             keeps each at its time"
                .to_owned(),
        )),
        _ => Ok(()),
    }
}
