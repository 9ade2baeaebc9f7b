//! A chunk stands alone: a header, and events. Some of those describe its classes, and some hold its constants.
//!
//! Values stay as bytes until they are asked for, so memory grows with the constants alone.

use std::borrow::Cow;

use foldhash::HashMap;

use super::{
    MAGIC,
    bytes::{Bytes, Text},
    damaged,
    metadata::{self, Class, Classes, Field, Shape},
};
use crate::{
    Frame,
    import::{Budget, ImportError, Result},
};

const HEADER_BYTES: usize = 68;
const METADATA: u64 = 0;
const CONSTANTS: u64 = 1;
/// Of values within values, and of constants that stand for a string.
const MAX_DEPTH: usize = 8;

pub struct Chunk<'a> {
    pub start_nanos: u64,
    pub duration_nanos: u64,
    start_ticks: u64,
    ticks_per_second: u64,
    events: &'a [u8],
    pub classes: Classes<'a>,
    /// The class of the pool of strings.
    strings: u64,
    /// By class and key.
    constants: HashMap<(u64, u64), &'a [u8]>,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// Also what a missing field or constant reads as, and a `double`.
    Nothing,
    Number(u64),
    Float(f32),
    Text(Text<'a>),
    Constant {
        class: u64,
        key: u64,
    },
    Object(&'a Class<'a>, Bytes<'a>),
    List(&'a Field<'a>, usize, Bytes<'a>),
}

impl Value<'_> {
    /// 0 unless it is a number. Of a constant, its key.
    pub fn number(self) -> u64 {
        match self {
            Self::Number(number) | Self::Constant { key: number, .. } => number,
            _ => 0,
        }
    }
}

/// Takes an event off the front, and gives its type and its fields. The size counts itself.
fn next_event<'a>(rest: &mut &'a [u8]) -> Result<(u64, Bytes<'a>)> {
    let size = usize::try_from(Bytes(rest).number()?).unwrap_or(usize::MAX);
    let event =
        rest.split_off(..size).ok_or_else(|| damaged("an event runs past its chunk's end"))?;
    let mut event = Bytes(event);
    event.number()?;
    Ok((event.number()?, event))
}

impl<'a> Chunk<'a> {
    /// Takes a chunk off the front.
    pub fn read(rest: &mut &'a [u8], budget: &mut Budget) -> Result<Self> {
        const UNFINISHED: &str = "it is cut short, or was copied while it was being written";
        let header: &[u8; HEADER_BYTES] = rest.first_chunk().ok_or_else(|| damaged(UNFINISHED))?;
        if !header.starts_with(MAGIC) {
            return Err(damaged("it has other bytes where a chunk should start"));
        }
        let has_packed_numbers = header[HEADER_BYTES - 1] & 1 == 1;
        if !matches!(header[4..6], [0, 1 | 2]) || !has_packed_numbers {
            return Err(ImportError::Unsupported {
                what: "JFR in a version other than that of OpenJDK 8u262 and later",
                remedy: "record with such a JDK, or with async-profiler",
            });
        }
        let words = header[8..].as_chunks().0;
        let [size, _, metadata, start_nanos, duration_nanos, start_ticks, ticks_per_second] =
            std::array::from_fn(|at| u64::from_be_bytes(words[at]));
        let [size, metadata] = [size, metadata].map(|it| usize::try_from(it).unwrap_or(usize::MAX));
        let bytes = rest.split_off(..size).filter(|_| (HEADER_BYTES..size).contains(&metadata));
        let bytes = bytes.ok_or_else(|| damaged(UNFINISHED))?;
        let (METADATA, metadata) = next_event(&mut &bytes[metadata..])? else {
            return Err(damaged("its metadata is not where its header says"));
        };
        if ticks_per_second == 0 {
            return Err(damaged("its clock does not tick"));
        }
        let classes = metadata::read(metadata, budget)?;
        let strings = classes.iter().filter(|it| it.1.shape == Shape::Text).map(|it| *it.0).min();
        let mut chunk = Self {
            start_nanos,
            duration_nanos,
            start_ticks,
            ticks_per_second,
            events: &bytes[HEADER_BYTES..],
            strings: strings.unwrap_or_default(),
            classes,
            constants: HashMap::default(),
        };
        let mut events = chunk.events;
        while !events.is_empty() {
            if let (CONSTANTS, pools) = next_event(&mut events)? {
                chunk.add_constants(pools, budget)?;
            }
        }
        Ok(chunk)
    }

    fn add_constants(&mut self, mut pools: Bytes<'a>, budget: &mut Budget) -> Result<()> {
        let _start_duration_link_and_purpose =
            (pools.number()?, pools.number()?, pools.number()?, pools.byte()?);
        for _ in 0..pools.count()? {
            let (class, count) = (pools.number()?, pools.count()?);
            budget.hold(count)?;
            for _ in 0..count {
                let key = pools.number()?;
                let start = pools.0;
                let mut rest = Bytes(start);
                self.inline(class, &mut rest, 0)?;
                let length = start.len() - rest.0.len();
                self.constants.entry((class, key)).or_insert(pools.take(length)?);
            }
        }
        Ok(())
    }

    /// A tick's Unix time in nanoseconds. One from before the chunk reads as its start.
    pub fn time(&self, tick: u64) -> u64 {
        let ticks = tick.saturating_sub(self.start_ticks);
        self.start_nanos.saturating_add(self.nanos(self.start_ticks, ticks))
    }

    /// The nanoseconds of `ticks` from the tick `from` on. Both ends are rounded, as the JDK's own reader does.
    pub fn nanos(&self, from: u64, ticks: u64) -> u64 {
        let since_start = i128::from(from) - i128::from(self.start_ticks);
        let nanos = |ticks: i128| ticks * 1_000_000_000 / i128::from(self.ticks_per_second);
        (nanos(since_start + i128::from(ticks)) - nanos(since_start)).try_into().unwrap_or(u64::MAX)
    }
}

impl Chunk<'_> {
    /// Visits all events of the classes that it describes.
    pub fn each_event<'a>(
        &'a self,
        mut visit: impl FnMut(&'a str, Value<'a>) -> Result<()>,
    ) -> Result<()> {
        let mut events = self.events;
        while !events.is_empty() {
            let (id, fields) = next_event(&mut events)?;
            if id > CONSTANTS {
                let class = self.class(id)?;
                visit(&class.name, Value::Object(class, fields))?;
            }
        }
        Ok(())
    }

    fn class(&self, id: u64) -> Result<&Class<'_>> {
        let missing = || damaged(format_args!("it uses the class {id}, and does not describe it"));
        self.classes.get(&id).ok_or_else(missing)
    }

    /// Every value takes a byte at least, so that the time stays in step with the size.
    fn inline<'a>(&'a self, class: u64, bytes: &mut Bytes<'a>, depth: usize) -> Result<Value<'a>> {
        let class = self.class(class)?;
        Ok(match class.shape {
            Shape::Byte => Value::Number(bytes.byte()?.into()),
            Shape::Number => Value::Number(bytes.number()?),
            Shape::Float(length) => bytes
                .take(length)?
                .try_into()
                .map_or(Value::Nothing, |it| Value::Float(f32::from_be_bytes(it))),
            Shape::Text => Value::Text(bytes.text()?),
            Shape::Fields if class.fields.is_empty() || depth == MAX_DEPTH => {
                return Err(damaged(format_args!(
                    "the class {:?} is empty or holds itself",
                    class.name
                )));
            }
            Shape::Fields => {
                let start = *bytes;
                class
                    .fields
                    .iter()
                    .try_for_each(|it| self.field(it, bytes, depth + 1).map(drop))?;
                Value::Object(class, start)
            }
        })
    }

    fn single<'a>(
        &'a self,
        field: &Field,
        bytes: &mut Bytes<'a>,
        depth: usize,
    ) -> Result<Value<'a>> {
        if field.is_pooled {
            Ok(Value::Constant { class: field.class, key: bytes.number()? })
        } else {
            self.inline(field.class, bytes, depth)
        }
    }

    fn field<'a>(
        &'a self,
        field: &'a Field,
        bytes: &mut Bytes<'a>,
        depth: usize,
    ) -> Result<Value<'a>> {
        if !field.is_list {
            return self.single(field, bytes, depth);
        }
        let (count, start) = (bytes.count()?, *bytes);
        (0..count).try_for_each(|_| self.single(field, bytes, depth).map(drop))?;
        Ok(Value::List(field, count, start))
    }

    /// The fields with these names.
    pub fn get<'a, const N: usize>(
        &'a self,
        object: Value<'a>,
        names: [&str; N],
        budget: &mut Budget,
    ) -> Result<[Value<'a>; N]> {
        let mut found = [Value::Nothing; N];
        if let Value::Object(class, mut bytes) = self.resolve(object, budget)? {
            for field in &class.fields {
                let value = self.field(field, &mut bytes, 0)?;
                if let Some(at) = names.iter().position(|&name| name == field.name) {
                    found[at] = value;
                }
            }
        }
        Ok(found)
    }

    pub fn items<'a>(&'a self, list: Value<'a>) -> impl Iterator<Item = Result<Value<'a>>> {
        let list = if let Value::List(field, count, bytes) = list {
            Some((field, count, bytes))
        } else {
            None
        };
        list.into_iter().flat_map(move |(field, count, mut bytes)| {
            (0..count).map(move |_| self.single(field, &mut bytes, 0))
        })
    }

    /// A string, or the one in a symbol, a state or the like. Anything else reads as empty.
    pub fn text<'a>(&'a self, mut value: Value<'a>, budget: &mut Budget) -> Result<Cow<'a, str>> {
        for _ in 0..MAX_DEPTH {
            value = match self.resolve(value, budget)? {
                Value::Text(Text::Pooled(key)) => Value::Constant { class: self.strings, key },
                Value::Text(text) => return Ok(text.decode(Frame::MAX_NAME_BYTES)),
                Value::Object(Class { fields, .. }, mut bytes) if fields.len() == 1 => {
                    self.field(&fields[0], &mut bytes, 0)?
                }
                _ => break,
            };
        }
        Ok(Cow::default())
    }

    /// JVMs do refer to constants that they never wrote.
    fn resolve<'a>(&'a self, value: Value<'a>, budget: &mut Budget) -> Result<Value<'a>> {
        let Value::Constant { class, key } = value else { return Ok(value) };
        let Some(&bytes) = self.constants.get(&(class, key)) else { return Ok(Value::Nothing) };
        budget.expand(bytes.len())?;
        match self.class(class)? {
            class @ Class { shape: Shape::Fields, .. } => Ok(Value::Object(class, Bytes(bytes))),
            _ => self.inline(class, &mut Bytes(bytes), 0),
        }
    }
}
