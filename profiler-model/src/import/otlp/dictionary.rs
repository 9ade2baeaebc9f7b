//! The tables that all profiles of a request share, with every reference checked.

use std::borrow::Cow;

use profiler_proto::otlp::{self, AnyValue, KeyValue, ValueType, any_value::Value};

use super::malformed;
use crate::{
    Frame, FrameId, FrameKind, FrameView, Place, TypeId, conventions,
    import::{Result, build_by_start, nameless, recording::Recorder},
    names::{java, native, python},
};

/// The frame type that OpenTelemetry's eBPF profiler gives the root of a stack which it could not unwind.
const ABORTED: &str = "abort-marker";
/// More attributes of one location or mapping are not looked at.
const MAX_ATTRIBUTES: usize = 64;

#[derive(Clone, Copy)]
pub struct Dictionary<'a>(pub &'a otlp::Dictionary);

/// Some senders leave out entry 0, if nothing follows it.
fn entry<'a, T>(table: &'a [T], what: &str, index: i32) -> Result<Option<&'a T>> {
    match usize::try_from(index).ok().and_then(|at| table.get(at)) {
        None if index != 0 => {
            Err(malformed(format_args!("it refers to {what} {index}, which it does not have")))
        }
        found => Ok(found),
    }
}

impl<'a> Dictionary<'a> {
    pub fn string(self, index: i32) -> Result<&'a str> {
        Ok(entry(&self.0.string_table, "string", index)?.map_or("", String::as_str))
    }

    /// The same, without what would be cut from a name in any case.
    fn short_string(self, index: i32) -> Result<&'a str> {
        self.string(index).map(|it| &it[..it.floor_char_boundary(Frame::MAX_NAME_BYTES)])
    }

    pub fn value_type(self, given: Option<ValueType>) -> Result<[&'a str; 2]> {
        let ValueType { type_strindex, unit_strindex } = given.unwrap_or_default();
        let part = |index| {
            self.string(index).map(|it| &it[..it.floor_char_boundary(TypeId::MAX_PART_BYTES)])
        };
        Ok([part(type_strindex)?, part(unit_strindex)?])
    }

    /// Empty for a value that is no text.
    pub fn text(self, value: Option<&'a AnyValue>) -> Result<&'a str> {
        match value.and_then(|it| it.value.as_ref()) {
            Some(Value::StringValue(text)) => Ok(text),
            Some(&Value::StringValueStrindex(index)) => self.string(index),
            _ => Ok(""),
        }
    }

    /// A resource's attribute.
    pub fn pair(self, pair: &'a KeyValue) -> Result<(&'a str, Option<&'a AnyValue>)> {
        let key = if pair.key.is_empty() { self.string(pair.key_strindex)? } else { &pair.key };
        Ok((key, pair.value.as_ref()))
    }

    /// Any other attribute.
    pub fn entry(self, index: i32) -> Result<(&'a str, Option<&'a AnyValue>)> {
        let found = entry(&self.0.attribute_table, "attribute", index)?;
        found.map_or(Ok(("", None)), |it| Ok((self.string(it.key_strindex)?, it.value.as_ref())))
    }

    /// The same, as its key and its text.
    pub fn attribute(self, index: i32) -> Result<(&'a str, &'a str)> {
        let (key, value) = self.entry(index)?;
        Ok((key, self.text(value)?))
    }

    /// The text of the first of these keys that the attributes have.
    pub fn find(self, indices: &[i32], keys: &[&str]) -> Result<&'a str> {
        let all = indices.iter().take(MAX_ATTRIBUTES).map(|&it| self.attribute(it));
        let all = all.collect::<Result<Vec<_>>>()?;
        let found =
            keys.iter().find_map(|key| all.iter().find(|it| it.0 == *key && !it.1.is_empty()));
        Ok(found.map_or("", |it| it.1))
    }

    pub fn check_link(self, index: i32) -> Result<()> {
        entry(&self.0.link_table, "link", index).map(drop)
    }

    /// Its locations, leaf first.
    pub fn stack(self, index: i32) -> Result<&'a [i32]> {
        Ok(entry(&self.0.stack_table, "stack", index)?.map_or(&[], |it| &it.location_indices))
    }

    /// A location's frames, outermost first. Those of our own exports keep their names.
    pub fn frames(
        self,
        index: i32,
        is_ours: bool,
        recorder: &mut Recorder,
    ) -> Result<Vec<FrameId>> {
        let none = otlp::Location::default();
        let location = entry(&self.0.location_table, "location", index)?.unwrap_or(&none);
        let mapping = entry(&self.0.mapping_table, "mapping", location.mapping_index)?;
        let build =
            self.find(mapping.map_or(&[], |it| &it.attribute_indices), &conventions::BUILDS)?;
        let by_file = nameless(self.short_string(mapping.map_or(0, |it| it.filename_strindex))?);
        let frame_type = self.find(&location.attribute_indices, &[conventions::FRAME_TYPE])?;
        if frame_type == ABORTED {
            return Ok(vec![
                recorder.frame(FrameView::new(Frame::TRUNCATED, FrameKind::Synthetic))?,
            ]);
        }
        let kind = conventions::kind_of(frame_type);

        let mut frames = Vec::new();
        for line in location.lines.iter().rev() {
            let function = entry(&self.0.function_table, "function", line.function_index)?;
            let function = function.copied().unwrap_or_default();
            let file = self.short_string(function.filename_strindex)?;
            let [name, symbol] = [function.name_strindex, function.system_name_strindex]
                .map(|it| self.short_string(it));
            let [line, start_line] =
                [line.line, function.start_line].map(|it| u32::try_from(it).unwrap_or(0));
            let name: Cow<str> = match (name?, symbol?) {
                (name, _) if is_ours => name.into(),
                ("", "") => by_file.clone(),
                ("", name) | (name, _) => as_the_agents(name, kind, file, line).into(),
            };
            let by_start = build_by_start(&name, start_line);
            let build = if build.is_empty() { &by_start } else { build };
            let place = Place { line, file, build, start_line, is_inlined: !frames.is_empty() };
            frames.push(recorder.frame(FrameView { name: &name, kind, place: Some(place) })?);
        }
        if frames.is_empty() {
            frames.push(recorder.frame(FrameView::new(&by_file, kind))?);
        }
        Ok(frames)
    }
}

fn as_the_agents(name: &str, kind: FrameKind, file: &str, line: u32) -> String {
    match kind {
        FrameKind::Java => {
            // The eBPF profiler writes `void a.B.run(int)`. The JVM's own stubs have no parameters, and stay as they are.
            let declared = name.strip_suffix(')').and_then(|it| it.split_once('('));
            let bare =
                declared.and_then(|(it, _)| it.split_once(' ').filter(|it| !it.1.is_empty()));
            let bare = bare.map(|it| it.1).or(declared.map(|it| it.0)).unwrap_or(name);
            let method = java::method(bare).unwrap_or_else(|| name.to_owned());
            // Generated classes have no lines.
            java::without_serials(&method).filter(|_| line == 0).unwrap_or(method)
        }
        FrameKind::Python => python::of_function(file, name),
        FrameKind::Native | FrameKind::Kernel => native::of_symbol(name).into(),
        FrameKind::Synthetic => name.to_owned(),
    }
}
