//! Reads OpenTelemetry's profiles, as of opentelemetry-proto 1.10.
//!
//! A request holds many profiles, each of one type. One that cannot be stored is rejected, and the others are read.

mod attributes;
mod dictionary;
mod measure;
mod request;
mod samples;
mod sources;

use std::{collections::BTreeMap, fmt};

pub use self::request::Encoding;
use self::{dictionary::Dictionary, samples::Reader, sources::Source};
use super::{
    Budget, ImportError, Recording, Result, Settings,
    pprof::{self, Pprof},
};
use crate::{Labels, TimeRange, batch::Limit};

/// Each takes a transaction of its own.
const MAX_PARTS: usize = 4096;

/// The profiles of a request that have the same time, and so can be stored together.
#[derive(Debug)]
pub struct Part {
    /// Their samples and their time.
    pub read: Pprof,
    /// How many they are.
    pub profiles: usize,
    /// Given for values that mean something only beside the same process's others: snapshots and running totals.
    pub process: Option<Process>,
}

/// The same in every request of one process.
#[derive(Debug)]
pub struct Process {
    /// Its resource's.
    pub labels: Labels,
    /// All that tells it from others, as one text.
    pub attributes: String,
}

/// What was read of a request.
#[derive(Debug, Default)]
pub struct Export {
    /// In the order of their times.
    pub parts: Vec<Part>,
    /// The number of profiles that were rejected.
    pub rejected: usize,
    /// Why the first of those was.
    pub cause: Option<ImportError>,
}

impl Export {
    /// Passes on an error that is not about one profile alone.
    fn reject(&mut self, error: ImportError, number: usize) -> Result<()> {
        let error = error.at(format_args!("profile {number}"));
        match error {
            ImportError::OverLimit {
                limit: Limit::StackDepth | Limit::Labels | Limit::LabelValueBytes,
                ..
            }
            | ImportError::Negative { .. } => {}
            other => return Err(other),
        }
        self.rejected += 1;
        self.cause.get_or_insert(error);
        Ok(())
    }

    /// Gives how many of the profiles were read.
    fn read<'a>(&mut self, sources: &[Source<'a>], reader: &mut Reader<'a>) -> Result<usize> {
        let before = self.rejected;
        for source in sources {
            reader.add(source).or_else(|error| self.reject(error, source.number))?;
        }
        Ok(sources.len() - (self.rejected - before))
    }
}

/// Reads the body of an export, which is not compressed.
pub fn read_request(bytes: &[u8], encoding: Encoding, budget: &mut Budget) -> Result<Export> {
    let request = request::decode(bytes, encoding, budget)?;
    let (tables, settings) = (request.dictionary.unwrap_or_default(), Settings::default());
    let (dictionary, mut export) = (Dictionary(&tables), Export::default());
    let mut groups = BTreeMap::<_, Vec<Source>>::new();
    for source in sources::list(&request.resource_profiles, dictionary)? {
        let process = source.origin();
        groups.entry((source.time, source.duration_nanos, process)).or_default().push(source);
    }
    if groups.len() > MAX_PARTS {
        let problem =
            format!("the request has profiles of more than {MAX_PARTS} times or heaps; split it");
        return Err(ImportError::Malformed(problem));
    }
    for ((time_unix_nanos, duration_nanos, process), sources) in groups {
        let mut reader = Reader::new(dictionary, &settings, budget);
        let profiles = export.read(&sources, &mut reader)?;
        let counters = || sources.iter().filter(|it| it.counts_since.is_some());
        let first = counters().next().unwrap_or(&sources[0]);
        let process =
            process.filter(|_| profiles > 0).map(|_| reader.process(first)).transpose()?;
        let mut counters: Vec<_> = counters().map(|it| it.profile_type.clone()).collect();
        counters.sort();
        counters.dedup();
        let read = Pprof {
            profile: reader.finish()?,
            time_unix_nanos,
            duration_nanos,
            assumes_period: false,
            counters,
            has_gos_types: false,
            process: pprof::Process::default(),
        };
        export.parts.push(Part { read, profiles, process });
    }
    Ok(export)
}

/// Reads a file as one recording, whole or not at all.
pub fn read(bytes: &[u8], settings: &Settings, budget: &mut Budget) -> Result<Recording> {
    let request =
        request::decode(bytes, Encoding::of(bytes).unwrap_or(Encoding::Protobuf), budget)?;
    let tables = request.dictionary.unwrap_or_default();
    let (dictionary, mut export) = (Dictionary(&tables), Export::default());
    let sources = sources::list(&request.resource_profiles, dictionary)?;
    sources::check_moments(&sources)?;
    let mut reader = Reader::new(dictionary, settings, budget);
    export.read(&sources, &mut reader)?;
    let profile = reader.finish()?;
    let ranges = sources.iter().map(|it| {
        let start = it.time.unwrap_or_default();
        TimeRange::new(start, start.saturating_add(it.duration_nanos))
    });
    let whole = ranges.reduce(|all, it| {
        TimeRange::new(
            all.from_unix_nanos.min(it.from_unix_nanos),
            all.until_unix_nanos.max(it.until_unix_nanos),
        )
    });
    let duration_nanos = whole.unwrap_or_default().duration_nanos();
    export.cause.map_or(Ok(Recording { profile, duration_nanos, notes: Vec::new() }), Err)
}

fn malformed(reason: impl fmt::Display) -> ImportError {
    ImportError::Malformed(format!("these are not valid OTLP profiles: {reason}"))
}
