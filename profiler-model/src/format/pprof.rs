//! pprof's `profile.proto`: as a gzipped file, or as a message.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;
use profiler_proto::pprof::{Function, Line, Location, Mapping, Profile, Sample, ValueType};
use prost::Message;

use super::calls::{Strings, calls, each_stack, family};
use crate::{Coverage, FlameGraph, Frame, FrameKind, TypeId};

/// Starts the comment that holds the first part of the type's id. pprof does not show comments that start with `#`.
pub const FAMILY_COMMENT: &str = "#__name__=";
/// The mappings' files that tell the kinds which a frame's name does not.
pub const KIND_FILES: [(FrameKind, &str); 3] = [
    (FrameKind::Java, "[java]"),
    (FrameKind::Python, "[cpython]"),
    (FrameKind::Synthetic, "[synthetic]"),
];

/// The graph's stacks, with each frame under the name that `name_of` gives it.
pub fn message(
    graph: &FlameGraph,
    type_id: Option<&TypeId>,
    coverage: Coverage,
    name_of: fn(&Frame) -> String,
) -> Profile {
    let mut tables = Tables::new(graph.frames(), name_of);
    let (name, unit) = type_id.map_or(("", ""), |id| (id.sample_type(), id.sample_unit()));
    let sample_type = vec![tables.value_type(name, unit)];
    let period_type = type_id.map(|id| tables.value_type(id.period_type(), id.period_unit()));
    let notes = graph.several_builds().list().into_iter().map(|it| {
        tables.string(&format!("{} has several builds here, among them {}", it.function, it.build))
    });
    let comment = notes.collect();

    let mut sample = Vec::new();
    each_stack(graph, |stack, value| {
        let location_id = calls(graph.frames(), stack).map(|call| tables.location(call)).collect();
        sample.push(Sample { location_id, value: vec![value] });
    });
    Profile {
        sample_type,
        sample,
        time_nanos: coverage.range.from_unix_nanos,
        duration_nanos: coverage.duration_nanos(),
        period_type,
        comment,
        ..tables.finish()
    }
}

/// Interns what samples refer to. Ids count from 1.
struct Tables<'a> {
    frames: &'a [Frame],
    name_of: fn(&Frame) -> String,
    strings: Strings,
    /// A file and a build id.
    mappings: IndexSet<[u64; 2], RandomState>,
    /// A name, a file and a start line.
    functions: IndexSet<[u64; 3], RandomState>,
    /// By a frame and those inlined into it.
    location_ids: HashMap<Vec<usize>, u64>,
    locations: Vec<Location>,
}

impl<'a> Tables<'a> {
    fn new(frames: &'a [Frame], name_of: fn(&Frame) -> String) -> Self {
        let (strings, mappings, functions, location_ids, locations) = Default::default();
        Self { frames, name_of, strings, mappings, functions, location_ids, locations }
    }

    fn string(&mut self, text: &str) -> u64 {
        self.strings.index(text) as u64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { r#type: self.string(name), unit: self.string(unit) }
    }

    fn location(&mut self, call: &[usize]) -> u64 {
        if let Some(&known) = self.location_ids.get(call) {
            return known;
        }
        let (all, id) = (self.frames, self.locations.len() as u64 + 1);
        let line = call.iter().rev().map(|&frame| self.line(&all[frame])).collect();
        let outer = &all[call[0]];
        let file = KIND_FILES.iter().find(|it| it.0 == outer.kind).map_or("", |it| it.1);
        let mapping = [file, outer.place().unwrap_or_default().build].map(|it| self.string(it));
        let mapping_id = self.mappings.insert_full(mapping).0 as u64 + 1;
        self.locations.push(Location { id, mapping_id, line });
        self.location_ids.insert(call.to_vec(), id);
        id
    }

    fn line(&mut self, frame: &Frame) -> Line {
        let (name, place) = ((self.name_of)(frame), frame.place().unwrap_or_default());
        let function = [self.string(&name), self.string(place.file), place.start_line.into()];
        Line {
            function_id: self.functions.insert_full(function).0 as u64 + 1,
            line: place.line.into(),
        }
    }

    fn finish(self) -> Profile {
        // They say "already symbolized", which keeps pprof from looking for binaries. It would join any that touch.
        let mapping = (1..).zip(self.mappings).map(|(id, [filename, build_id])| Mapping {
            id,
            memory_start: id << 1,
            memory_limit: (id << 1) + 1,
            filename,
            build_id,
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        });
        let function = (1..)
            .zip(self.functions)
            .map(|(id, [name, filename, start_line])| Function { id, name, filename, start_line });
        Profile {
            mapping: mapping.collect(),
            location: self.locations,
            function: function.collect(),
            string_table: self.strings.into_list(),
            ..Profile::default()
        }
    }
}

pub(super) fn render(graph: &FlameGraph, title: &str, coverage: Coverage) -> Vec<u8> {
    let mut profile = message(graph, graph.type_id(), coverage, Frame::to_string);
    let family = graph.type_id().and_then(family).map(|name| format!("{FAMILY_COMMENT}{name}"));
    for (at, comment) in [title.to_owned()].into_iter().chain(family).enumerate() {
        profile.comment.insert(at, profile.string_table.len() as u64);
        profile.string_table.push(comment);
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&profile.encode_to_vec())
        .and_then(|()| gzip.finish())
        .expect("writing to memory cannot fail")
}
