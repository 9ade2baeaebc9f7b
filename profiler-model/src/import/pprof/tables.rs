//! The parts of `profile.proto` that samples refer to, with every reference checked.

use std::{borrow::Cow, collections::hash_map::Entry};

use foldhash::HashMap;

use super::{Process, malformed};
use crate::{
    Frame, FrameKind, Place,
    format::pprof::{FAMILY_COMMENT, KIND_FILES},
    import::{
        Budget, Result, build_by_start, nameless,
        protobuf::{fields, numbers},
    },
};

/// Those after them are not read.
const MAX_COMMENTS: usize = 8;

/// A name, as an index into the table of strings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Name {
    Function(u64),
    /// Code without a symbol, in the file of this name.
    File(u64),
}

/// A frame, whose texts are indexes into the table of strings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Line {
    pub name: Name,
    pub place: Place<u64>,
    /// If the mapping tells it, as those of our own files do.
    pub kind: Option<FrameKind>,
}

/// The name, the linker's name, the file and the start line.
type Function = [u64; 4];

#[derive(Clone, Copy, Default)]
struct Mapping {
    start: u64,
    file: u64,
    build_id: u64,
}

#[derive(Default)]
pub struct Tables<'a> {
    strings: Vec<&'a [u8]>,
    /// Each location's frames, innermost first.
    locations: HashMap<u64, Vec<Line>>,
    /// The strings of each type and unit.
    pub sample_types: Vec<[u64; 2]>,
    pub period_type: [u64; 2],
    pub period: i64,
    /// The first is the program's.
    mappings: Vec<Mapping>,
    pub samples: Vec<&'a [u8]>,
    pub time_nanos: i64,
    pub duration_nanos: i64,
    comments: Vec<u64>,
}

impl<'a> Tables<'a> {
    pub fn read(message: &'a [u8], budget: &mut Budget) -> Result<Self> {
        let mut tables = Self::default();
        let (mut mappings, mut functions) = (HashMap::default(), HashMap::default());
        let mut locations = Vec::new();
        for field in fields(message) {
            let (number, value) = field?;
            budget.count(1)?;
            match number {
                1 => tables.sample_types.push(numbers(value.bytes()?, [1, 2])?),
                2 => tables.samples.push(value.bytes()?),
                3 => {
                    let [id, start, file, build_id] = numbers(value.bytes()?, [1, 2, 5, 6])?;
                    tables.mappings.push(Mapping { start, file, build_id });
                    define(&mut mappings, "mapping", id, Mapping { start, file, build_id })?;
                }
                4 => locations.push(value.bytes()?),
                5 => {
                    let [id, function @ ..] = numbers(value.bytes()?, [1, 2, 3, 4, 5])?;
                    define(&mut functions, "function", id, function)?;
                }
                6 => tables.strings.push(value.bytes()?),
                9 => tables.time_nanos = value.number()?.cast_signed(),
                10 => tables.duration_nanos = value.number()?.cast_signed(),
                11 => tables.period_type = numbers(value.bytes()?, [1, 2])?,
                12 => tables.period = value.number()?.cast_signed(),
                13 => value.append_to(&mut tables.comments, MAX_COMMENTS)?,
                _ => {}
            }
        }
        if !tables.strings.first().is_some_and(|first| first.is_empty()) {
            return Err(malformed("its table of strings does not start with the empty one"));
        }
        for location in locations {
            let [id, mapping] = numbers(location, [1, 2])?;
            let mapping = mappings.get(&mapping).copied().unwrap_or_default();
            let frames = tables.frames(location, mapping, &functions, budget)?;
            define(&mut tables.locations, "location", id, frames)?;
        }
        Ok(tables)
    }

    /// A location has a line for each function that was inlined there, and none if it has no symbol.
    fn frames(
        &self,
        location: &[u8],
        mapping: Mapping,
        functions: &HashMap<u64, Function>,
        budget: &mut Budget,
    ) -> Result<Vec<Line>> {
        let (mut frames, by_file) = (Vec::new(), Name::File(mapping.file));
        let file = self.bytes(mapping.file).unwrap_or_default();
        let kind = KIND_FILES.iter().find(|it| it.1.as_bytes() == file).map(|it| it.0);
        for field in fields(location) {
            let (4, line) = field? else { continue };
            budget.count(1)?;
            let [id, line] = numbers(line.bytes()?, [1, 2])?;
            let [names @ .., file, start_line] = match id {
                0 => Function::default(),
                id => *functions.get(&id).ok_or_else(|| dangling("function", id))?,
            };
            let name =
                names.into_iter().find(|&name| !self.bytes(name).is_ok_and(<[u8]>::is_empty));
            let [line, start_line] = [line, start_line].map(|it| u32::try_from(it).unwrap_or(0));
            let place = Place { line, file, build: mapping.build_id, start_line, is_inlined: true };
            frames.push(Line { name: name.map_or(by_file, Name::Function), place, kind });
        }
        match frames.last_mut() {
            Some(outermost) => outermost.place.is_inlined = false,
            None => frames.push(Line { name: by_file, place: Place::default(), kind: None }),
        }
        Ok(frames)
    }

    /// Go lists every executable mapping, used or not.
    pub fn process(&self) -> Process {
        let is_vdso = |it: &&Mapping| self.bytes(it.file).is_ok_and(|file| file == b"[vdso]");
        let build_id = self.mappings.first().and_then(|it| self.short_string(it.build_id).ok());
        Process {
            build_id: build_id.unwrap_or_default().into_owned(),
            vdso: self.mappings.iter().find(is_vdso).map_or(0, |it| it.start),
        }
    }

    pub fn location(&self, id: u64) -> Result<&[Line]> {
        self.locations.get(&id).map(Vec::as_slice).ok_or_else(|| dangling("location", id))
    }

    pub fn bytes(&self, index: u64) -> Result<&'a [u8]> {
        let string = usize::try_from(index).ok().and_then(|index| self.strings.get(index));
        string.copied().ok_or_else(|| dangling("string", index))
    }

    /// pprof's own tools take strings that are not UTF-8.
    pub fn string(&self, index: u64) -> Result<Cow<'a, str>> {
        Ok(String::from_utf8_lossy(self.bytes(index)?))
    }

    /// The same, without what would be cut from a name in any case. The margin spares the last whole character.
    pub fn short_string(&self, index: u64) -> Result<Cow<'a, str>> {
        let bytes = self.bytes(index)?;
        Ok(String::from_utf8_lossy(&bytes[..bytes.len().min(Frame::MAX_NAME_BYTES + 4)]))
    }

    /// A damaged text costs the frame only its line.
    pub fn place(&self, name: &str, place: Place<u64>) -> Option<Place<Cow<'a, str>>> {
        let (file, mut build) =
            (self.short_string(place.file).ok()?, self.short_string(place.build).ok()?);
        if build.is_empty() {
            build = build_by_start(name, place.start_line).into();
        }
        Some(Place { file, build, ..place.map(|_| Cow::default()) })
    }

    /// The first part of the type's id, in a file of our own.
    pub fn family(&self) -> Option<&'a str> {
        let mut comments = self.comments.iter().filter_map(|&it| self.bytes(it).ok());
        comments.find_map(|it| str::from_utf8(it.strip_prefix(FAMILY_COMMENT.as_bytes())?).ok())
    }

    pub fn name(&self, name: Name) -> Result<Cow<'a, str>> {
        match name {
            Name::Function(index) => self.short_string(index),
            Name::File(index) => Ok(nameless(&self.short_string(index)?)),
        }
    }
}

fn define<T>(table: &mut HashMap<u64, T>, what: &str, id: u64, entry: T) -> Result<()> {
    match table.entry(id) {
        _ if id == 0 => Err(malformed(format_args!("a {what} has the reserved id 0"))),
        Entry::Occupied(_) => Err(malformed(format_args!("two {what}s have the id {id}"))),
        Entry::Vacant(place) => {
            place.insert(entry);
            Ok(())
        }
    }
}

fn dangling(what: &str, id: u64) -> crate::import::ImportError {
    malformed(format_args!("it refers to {what} {id}, which it does not have"))
}
