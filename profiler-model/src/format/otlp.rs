//! OpenTelemetry's `ProfilesData`, which is also the body of an export's request.

use std::{collections::BTreeMap, hash::Hash};

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;
use profiler_proto::otlp::{
    AnyValue, Attribute, Dictionary, Function, KeyValue, Line, Link, Location, Mapping, Profile,
    ProfilesData, Resource, ResourceProfiles, Sample, Scope, ScopeProfiles, Stack, ValueType,
    any_value::Value,
};
use prost::Message;

use super::calls::{Strings, calls, each_stack, family};
use crate::{Coverage, FlameGraph, Frame, FrameKind, conventions, labels::TASK};

/// The labels that the graph is grouped by become attributes, and are no frames.
pub(super) fn render(graph: &FlameGraph, coverage: Coverage) -> Vec<u8> {
    let (frames, mut tables) = (graph.frames(), Tables::new(graph.frames()));
    let mut resources = BTreeMap::<Vec<(&str, &str)>, Vec<Sample>>::new();
    each_stack(graph, |stack, value| {
        let labels: Vec<_> = stack.iter().map_while(|&it| as_label(&frames[it])).collect();
        let location_indices = calls(frames, &stack[labels.len()..]).map(|it| tables.location(it));
        let stack = Stack { location_indices: location_indices.collect() };
        let mut sample = Sample {
            stack_index: intern(&mut tables.stacks, stack),
            values: vec![value],
            ..Sample::default()
        };
        let mut resource = Vec::new();
        // A graph may be grouped by one label twice, and an attribute stands once.
        for (name, value) in BTreeMap::from_iter(labels).into_iter().filter(|it| !it.1.is_empty()) {
            match conventions::attribute_of(name) {
                Some(key) if name != TASK => resource.push((key, value)),
                key => sample.attribute_indices.push(tables.attribute(key.unwrap_or(name), value)),
            }
        }
        resources.entry(resource).or_default().push(sample);
    });

    let mut blank = Profile {
        time_unix_nano: coverage.range.from_unix_nanos.try_into().unwrap_or(0),
        duration_nano: coverage.duration_nanos().try_into().unwrap_or(0),
        ..Profile::default()
    };
    if let Some(id) = graph.type_id() {
        blank.sample_type = Some(tables.value_type(id.sample_type(), id.sample_unit()));
        blank.period_type = Some(tables.value_type(id.period_type(), id.period_unit()));
        blank
            .attribute_indices
            .extend(family(id).map(|it| tables.attribute(conventions::FAMILY, it)));
    }
    let resources = resources.into_iter().map(|(attributes, samples)| {
        let pair = |(key, value): (&str, &str)| KeyValue {
            key: key.to_owned(),
            value: Some(text(value)),
            key_strindex: 0,
        };
        ResourceProfiles {
            resource: Some(Resource { attributes: attributes.into_iter().map(pair).collect() }),
            scope_profiles: vec![ScopeProfiles {
                scope: Some(Scope { name: conventions::SCOPE.to_owned() }),
                profiles: vec![Profile { samples, ..blank.clone() }],
            }],
        }
    });
    ProfilesData { resource_profiles: resources.collect(), dictionary: Some(tables.finish()) }
        .encode_to_vec()
}

fn as_label(frame: &Frame) -> Option<(&str, &str)> {
    frame.name.split_once('=').filter(|_| frame.kind == FrameKind::Synthetic)
}

fn text(value: &str) -> AnyValue {
    AnyValue { value: Some(Value::StringValue(value.to_owned())) }
}

fn narrow(index: usize) -> i32 {
    i32::try_from(index).expect("a graph that fits in memory has fewer entries")
}

type Table<T> = IndexSet<T, RandomState>;

fn intern<T: Hash + Eq>(table: &mut Table<T>, entry: T) -> i32 {
    narrow(table.insert_full(entry).0)
}

fn table<T: Hash + Eq + Default>() -> Table<T> {
    Table::from_iter([T::default()])
}

struct Tables<'a> {
    frames: &'a [Frame],
    strings: Strings,
    attributes: Table<Attribute>,
    mappings: Table<Mapping>,
    functions: Table<Function>,
    stacks: Table<Stack>,
    locations: Vec<Location>,
    /// By a frame and those inlined into it.
    location_indices: HashMap<Vec<usize>, i32>,
}

impl<'a> Tables<'a> {
    fn new(frames: &'a [Frame]) -> Self {
        Self {
            frames,
            strings: Strings::default(),
            attributes: table(),
            mappings: table(),
            functions: table(),
            stacks: table(),
            locations: vec![Location::default()],
            location_indices: HashMap::default(),
        }
    }

    fn string(&mut self, text: &str) -> i32 {
        narrow(self.strings.index(text))
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { type_strindex: self.string(name), unit_strindex: self.string(unit) }
    }

    fn attribute(&mut self, key: &str, value: &str) -> i32 {
        let attribute = Attribute { key_strindex: self.string(key), value: Some(text(value)) };
        intern(&mut self.attributes, attribute)
    }

    fn location(&mut self, call: &[usize]) -> i32 {
        if let Some(&known) = self.location_indices.get(call) {
            return known;
        }
        let (all, index) = (self.frames, narrow(self.locations.len()));
        let (outer, mut mapping) = (&all[call[0]], Mapping::default());
        let build = outer.place().map(|it| it.build).filter(|it| !it.is_empty());
        mapping.attribute_indices.extend(build.map(|it| self.attribute(conventions::BUILD, it)));
        let frame_type = conventions::frame_type_of(outer.kind);
        let location = Location {
            mapping_index: intern(&mut self.mappings, mapping),
            lines: call.iter().rev().map(|&frame| self.line(&all[frame])).collect(),
            attribute_indices: vec![self.attribute(conventions::FRAME_TYPE, frame_type)],
        };
        self.locations.push(location);
        self.location_indices.insert(call.to_vec(), index);
        index
    }

    fn line(&mut self, frame: &Frame) -> Line {
        let place = frame.place().unwrap_or_default();
        let function = Function {
            name_strindex: self.string(&frame.name),
            system_name_strindex: 0,
            filename_strindex: self.string(place.file),
            start_line: place.start_line.into(),
        };
        Line { function_index: intern(&mut self.functions, function), line: place.line.into() }
    }

    fn finish(self) -> Dictionary {
        Dictionary {
            mapping_table: self.mappings.into_iter().collect(),
            location_table: self.locations,
            function_table: self.functions.into_iter().collect(),
            link_table: vec![Link::default()],
            string_table: self.strings.into_list(),
            attribute_table: self.attributes.into_iter().collect(),
            stack_table: self.stacks.into_iter().collect(),
        }
    }
}
