//! Decodes a request within the budget, and refuses the revisions that would be misread.
//!
//! opentelemetry-proto 1.8 replaced most of a profile's fields. 1.9 renamed two in JSON, and 1.10 renumbered a sample's
//! values, attributes and link. None of them has a version in its messages.

use std::sync::LazyLock;

use foldhash::HashSet;
use profiler_proto::{
    json,
    otlp::{Dictionary, Profile, ProfilesData, Sample},
};
use prost::Message;
use regex::bytes::Regex;

use super::malformed;
use crate::import::{
    Budget, ImportError, Result,
    protobuf::{Damaged, Value, fields},
};

/// What a byte of packed numbers may take in a list that has doubled.
const NUMBER_BYTES: usize = 16;

/// How a request is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Binary.
    Protobuf,
    /// Protobuf's JSON.
    Json,
}

impl Encoding {
    /// That of a file which starts as OTLP does: with a resource that holds a profile, or a dictionary. pprof has numbers there.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        static JSON: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"^\u{feff}?\s*\{\s*"(resource_?[pP]rofiles|dictionary)"\s*:"#)
                .expect("it is valid")
        });
        fn first(message: &[u8], wanted: u32) -> Option<&[u8]> {
            fields(message)
                .map_while(std::result::Result::ok)
                .find(|it| it.0 == wanted)?
                .1
                .bytes()
                .ok()
        }
        if JSON.is_match(bytes) {
            return Some(Self::Json);
        }
        let profile = first(bytes, 1).and_then(|it| first(it, 2)).and_then(|it| first(it, 2));
        let strings = || first(bytes, 2).and_then(|it| first(it, 5));
        profile.or_else(strings).map(|_| Self::Protobuf)
    }
}

pub fn decode(bytes: &[u8], encoding: Encoding, budget: &mut Budget) -> Result<ProfilesData> {
    static OLD_JSON: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"[{,]\s*"sample"\s*:"#).expect("it is valid"));
    if encoding == Encoding::Json {
        if OLD_JSON.is_match(bytes) {
            return Err(old("1.8 or earlier"));
        }
        budget.count_json(bytes)?;
        return json::read(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
            .map_err(malformed);
    }
    let mut size = Size::default();
    size.add(bytes, Part::Request)
        .map_err(|_| malformed("it is not protobuf, or is damaged or cut short"))?;
    if let Some(revision) = size.revision {
        return Err(old(revision));
    }
    budget.count(size.entries)?;
    budget.ask(bytes.len() + NUMBER_BYTES * size.packed_bytes)?;
    let request = ProfilesData::decode(bytes).map_err(malformed)?;
    let has_links = request.dictionary.as_ref().is_some_and(|it| it.link_table.len() > 1);
    if (size.has_lone_values && has_links) || has_values_for_attributes(&request) {
        Err(old("1.8 or 1.9, or it is damaged"))
    } else {
        Ok(request)
    }
}

fn old(revision: &str) -> ImportError {
    ImportError::Malformed(format!(
        "these profiles are in an older revision of OTLP, that of opentelemetry-proto {revision}; upgrade the \
         sender to one with opentelemetry-proto 1.10 or later"
    ))
}

#[derive(Clone, Copy)]
enum Part {
    Request,
    Resource,
    Attributes,
    Scope,
    Profile,
    Sample,
    Dictionary,
    Location,
    Mapping,
    Stack,
}

/// An entry can take two bytes and a hundred once decoded, so they are counted first.
#[derive(Default)]
struct Size {
    entries: usize,
    packed_bytes: usize,
    /// Current senders pack them. Up to 1.9, that field was a link.
    has_lone_values: bool,
    /// An older one, which a field's wire type has shown.
    revision: Option<&'static str>,
}

impl Size {
    fn add(&mut self, message: &[u8], part: Part) -> std::result::Result<(), Damaged> {
        for field in fields(message) {
            let (number, value) = field?;
            let Value::Bytes(inner) = value else {
                // Numbers of a list need not be packed.
                self.packed_bytes += 1;
                self.has_lone_values |= matches!((part, number), (Part::Sample, 4));
                continue;
            };
            match (part, number) {
                (Part::Request, 1) => self.add(inner, Part::Resource)?,
                (Part::Request, 2) => self.add(inner, Part::Dictionary)?,
                (Part::Resource, 1) => self.add(inner, Part::Attributes)?,
                (Part::Resource, 2) => self.add(inner, Part::Scope)?,
                (Part::Scope, 2) => self.add(inner, Part::Profile)?,
                (Part::Profile, 2) => self.add(inner, Part::Sample)?,
                (Part::Dictionary, 1) => self.add(inner, Part::Mapping)?,
                (Part::Dictionary, 2) => self.add(inner, Part::Location)?,
                (Part::Dictionary, 7) => self.add(inner, Part::Stack)?,
                (Part::Profile, 3 | 4) => self.revision = Some("1.7 or earlier"),
                (Part::Sample, 3) => self.revision = self.revision.or(Some("1.9 or earlier")),
                (Part::Sample, 5) => {
                    self.packed_bytes += inner.len() / size_of::<u64>();
                    continue;
                }
                (Part::Sample | Part::Stack, _)
                | (Part::Profile, 11)
                | (Part::Location, 4)
                | (Part::Mapping, 5) => {
                    self.packed_bytes += inner.len();
                    continue;
                }
                _ => {}
            }
            self.entries += 1;
        }
        Ok(())
    }
}

/// Samples of 1.8 and 1.9 that have no attributes pass for current ones, with their values as attributes. There would
/// be as many as timestamps, and none would be an attribute that is meant for samples.
fn has_values_for_attributes(request: &ProfilesData) -> bool {
    let Some(Dictionary { attribute_table, location_table, mapping_table, .. }) =
        &request.dictionary
    else {
        return false;
    };
    let profiles = || {
        let scopes = request.resource_profiles.iter().flat_map(|it| &it.scope_profiles);
        scopes.flat_map(|it| &it.profiles)
    };
    let of_others: HashSet<_> = (location_table.iter().flat_map(|it| &it.attribute_indices))
        .chain(mapping_table.iter().flat_map(|it| &it.attribute_indices))
        .chain(profiles().flat_map(|it| &it.attribute_indices))
        .collect();
    let is_for_samples = |index: &i32| {
        usize::try_from(*index).is_ok_and(|at| (1..attribute_table.len()).contains(&at))
            && !of_others.contains(index)
    };
    let is_old = |Sample {
                      attribute_indices: indices,
                      timestamps_unix_nano: times,
                      values,
                      ..
                  }: &Sample| {
        values.is_empty()
            && !indices.is_empty()
            && (times.is_empty()
                || times.len() == indices.len() && !indices.iter().any(is_for_samples))
    };
    profiles().flat_map(|it: &Profile| &it.samples).any(is_old)
}
