//! A chunk describes its own classes, in a tree of elements with attributes.

use std::borrow::Cow;

use foldhash::HashMap;

use super::{bytes::Bytes, damaged};
use crate::import::{Budget, Result};

/// Of the tree. The JDK's is five deep.
const MAX_DEPTH: usize = 16;
const MAX_NAME_BYTES: usize = 256;

pub struct Class<'a> {
    pub name: Cow<'a, str>,
    pub shape: Shape,
    pub fields: Vec<Field<'a>>,
}

/// How a value of a class is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Byte,
    Number,
    /// With this many bytes.
    Float(usize),
    Text,
    Fields,
}

pub struct Field<'a> {
    pub name: Cow<'a, str>,
    pub class: u64,
    /// Whether it holds the key of a constant in place of the value.
    pub is_pooled: bool,
    pub is_list: bool,
}

pub type Classes<'a> = HashMap<u64, Class<'a>>;

struct Reader<'a, 'b> {
    bytes: Bytes<'a>,
    strings: Vec<Cow<'a, str>>,
    classes: Classes<'a>,
    budget: &'b mut Budget,
}

/// Reads the event, from after its type.
pub fn read<'a>(mut bytes: Bytes<'a>, budget: &mut Budget) -> Result<Classes<'a>> {
    let _start_duration_and_id = (bytes.number()?, bytes.number()?, bytes.number()?);
    let count = bytes.count()?;
    budget.hold(count)?;
    let strings = (0..count).map(|_| Ok(bytes.text()?.decode(MAX_NAME_BYTES)));
    let strings = strings.collect::<Result<_>>()?;
    let mut reader = Reader { bytes, strings, classes: Classes::default(), budget };
    reader.element(0)?;
    Ok(reader.classes)
}

impl<'a> Reader<'a, '_> {
    fn string(&mut self) -> Result<usize> {
        let index =
            usize::try_from(self.bytes.number()?).ok().filter(|&it| it < self.strings.len());
        index.ok_or_else(|| damaged("its metadata refers to a string that it does not have"))
    }

    /// Gives the element if it is a field.
    fn element(&mut self, depth: usize) -> Result<Option<Field<'a>>> {
        const KEYS: [&str; 5] = ["name", "id", "class", "constantPool", "dimension"];
        if depth > MAX_DEPTH {
            return Err(damaged("its metadata is nested too deeply"));
        }
        let (tag, mut values) = (self.string()?, [None; KEYS.len()]);
        for _ in 0..self.bytes.count()? {
            let (key, value) = (self.string()?, self.string()?);
            if let Some(at) = KEYS.iter().position(|known| *known == self.strings[key]) {
                values[at] = Some(value);
            }
        }
        let mut fields = Vec::new();
        for _ in 0..self.bytes.count()? {
            fields.extend(self.element(depth + 1)?);
        }
        if !matches!(&*self.strings[tag], "class" | "field") {
            return Ok(None);
        }
        self.budget.hold(3)?;
        let [name, id, class, pooled, dimension] =
            values.map(|value| value.map(|at| self.strings[at].clone()).unwrap_or_default());
        let number = |text: &str| text.parse().map_err(|_| damaged("a class has no id"));
        if self.strings[tag] == "field" {
            let (is_pooled, is_list) = (pooled == "true", !matches!(&*dimension, "" | "0"));
            return Ok(Some(Field { name, class: number(&class)?, is_pooled, is_list }));
        }
        let shape = match &*name {
            "boolean" | "byte" => Shape::Byte,
            "char" | "short" | "int" | "long" => Shape::Number,
            "float" => Shape::Float(4),
            "double" => Shape::Float(8),
            "java.lang.String" => Shape::Text,
            _ => Shape::Fields,
        };
        self.classes.insert(number(&id)?, Class { name, shape, fields });
        Ok(None)
    }
}
