//! One Java object. Every read checks the field's type, and answers nothing rather than guess.

use std::sync::Arc;

use profiler_common::runtime::{LATIN_1, UTF_16};
use rustc_hash::FxHashSet;

use super::Heap;
use super::class::Class;

/// The most bytes read from each end of a string. A thread's name may end in what identifies it.
const END_BYTES: usize = 1 << 15;
const MAX_ELEMENTS: usize = 1024;
/// The most entries followed in one bucket of a map.
const MAX_COLLISIONS: usize = 64;
/// The most objects that one search looks into.
const MAX_SEARCHED: usize = 4096;

#[derive(Clone)]
pub struct Object<'a> {
    pub(super) heap: &'a Heap,
    pub(super) address: u64,
    pub(super) class: Arc<Class>,
}

impl PartialEq for Object<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.heap.is_same_place(self.address, other.address)
    }
}

impl Object<'_> {
    /// The names of its class and of that class's superclasses.
    pub fn ancestry(&self) -> &[String] {
        &self.class.ancestry
    }

    pub fn is_a(&self, class: &str) -> bool {
        self.ancestry().iter().any(|ancestor| ancestor == class)
    }

    pub fn class_name(&self) -> &str {
        &self.ancestry()[0]
    }

    /// The same object as one of its superclasses sees it, with the fields that a subclass hides.
    pub fn cast(&self, class: &str) -> Option<Self> {
        let mut classes = std::iter::successors(Some(&self.class), |it| it.parent.as_ref());
        let class = Arc::clone(classes.find(|it| it.ancestry[0] == class)?);
        Some(Self { class, ..self.clone() })
    }

    pub fn has(&self, field: &str) -> bool {
        self.class.fields.contains_key(field)
    }

    /// Follows the first of these paths that leads anywhere. Versions differ in them.
    pub fn any(&self, paths: &[&str]) -> Option<Self> {
        paths.iter().find_map(|path| self.get(path))
    }

    pub fn text(&self, path: &str) -> Option<String> {
        self.get(path)?.string()
    }

    /// The objects of a class that it leads to, through arrays and the classes that `may_pass`, in no order. That reads
    /// collections and wrappers whatever their fields are called.
    pub fn find_all(&self, class: &str, may_pass: impl Fn(&str) -> bool) -> Vec<Self> {
        let (mut pending, mut seen, mut found) =
            (vec![self.clone()], FxHashSet::default(), Vec::new());
        for _ in 0..MAX_SEARCHED {
            let Some(object) = pending.pop() else { break };
            let fields = object.class.fields.keys().filter_map(|field| object.get(field));
            let next = fields.chain(object.elements().into_iter().flatten());
            for next in next.filter(|next| seen.insert(next.address)) {
                if next.is_a(class) {
                    found.push(next);
                } else if next.is_array() || may_pass(next.class_name()) {
                    pending.push(next);
                }
            }
        }
        found
    }

    /// Whether it is an array of objects.
    fn is_array(&self) -> bool {
        self.class_name().starts_with("[L")
    }

    pub fn offset_of(&self, field: &str) -> Option<u64> {
        Some(self.class.fields.get(field)?.offset)
    }

    fn read(&self, field: &str, kinds: &str, size: usize) -> Option<u64> {
        let member = self.class.fields.get(field).filter(|member| kinds.contains(member.kind))?;
        self.heap.memory.integer(self.address, member.offset, size)
    }

    pub fn int(&self, field: &str) -> Option<i32> {
        Some(u32::try_from(self.read(field, "I", 4)?).ok()?.cast_signed())
    }

    pub fn long(&self, field: &str) -> Option<i64> {
        Some(self.read(field, "J", 8)?.cast_signed())
    }

    /// Follows fields, as in `taskInfo.taskName`.
    pub fn get(&self, path: &str) -> Option<Self> {
        path.split('.').try_fold(self.clone(), |object, field| {
            self.heap.object(object.read(field, "L[", self.heap.reference_size())?, true)
        })
    }

    fn length(&self) -> Option<usize> {
        self.heap.memory.integer(self.address, self.heap.array_length, 4)?.try_into().ok()
    }

    /// Its text, if it is a string or an array of characters. A very long one loses its middle.
    pub fn string(&self) -> Option<String> {
        if !self.is_a("java.lang.String") {
            return decode(&self.bytes("[C", 2)?, UTF_16);
        }
        let array = self.get("value")?;
        match self.offset_of("coder") {
            Some(_) => decode(&array.bytes("[B", 1)?, self.read("coder", "B", 1)?),
            None => decode(&array.bytes("[C", 2)?, UTF_16),
        }
    }

    /// Both ends of an array of this class, whose elements have this size.
    fn bytes(&self, class: &str, size: usize) -> Option<Vec<u8>> {
        let start = self.address.checked_add(self.heap.elements(size))?;
        let length = self.length().filter(|_| self.is_a(class))? * size;
        let memory = self.heap.memory;
        let mut bytes = memory.bytes(start, length.min(END_BYTES))?;
        if length > END_BYTES {
            let tail = END_BYTES.min(length - END_BYTES);
            bytes.extend(memory.bytes(start.checked_add((length - tail) as u64)?, tail)?);
        }
        Some(bytes)
    }

    /// The references of an array of objects in a range of its indices.
    fn references(&self, first: usize, count: usize) -> Option<Vec<u64>> {
        let size = self.heap.reference_size();
        let start = self.address.checked_add(self.heap.elements(size) + (first * size) as u64)?;
        let bytes = self.heap.memory.bytes(self.is_array().then_some(start)?, count * size)?;
        Some(
            bytes
                .chunks_exact(size)
                .map(|bytes| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
                .collect(),
        )
    }

    /// The elements of an array of objects that are not null.
    pub fn elements(&self) -> Option<impl Iterator<Item = Self>> {
        let heap = self.heap;
        let references = self.references(0, self.length()?.min(MAX_ELEMENTS))?;
        Some(references.into_iter().filter_map(move |reference| heap.object(reference, true)))
    }

    /// The text under a key of a `HashMap`, a `ConcurrentHashMap` or a `Hashtable`.
    pub fn text_at(&self, key: &str) -> Option<String> {
        let table = self.get("table")?;
        let hash = key
            .encode_utf16()
            .fold(0_u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        let bucket = if self.is_a("java.util.Hashtable") {
            ((hash & 0x7fff_ffff) as usize).checked_rem(table.length()?)?
        } else {
            (hash ^ hash >> 16) as usize & table.length()?.checked_sub(1)?
        };
        let head = self.heap.object(*table.references(bucket, 1)?.first()?, true)?;
        // A crowded bucket is a tree, whose nodes are still linked.
        let nodes =
            std::iter::successors(head.get("first").or(Some(head)), |node| node.get("next"));
        let node = nodes
            .take(MAX_COLLISIONS)
            .find(|node| node.get("key").and_then(|own| own.string()).as_deref() == Some(key))?;
        node.get("value").or_else(|| node.get("val"))?.string()
    }
}

/// The text of a string's bytes.
pub fn decode(bytes: &[u8], coder: u64) -> Option<String> {
    match coder {
        LATIN_1 => Some(bytes.iter().copied().map(char::from).collect()),
        UTF_16 if bytes.len().is_multiple_of(2) => {
            let units: Vec<u16> = bytes.chunks_exact(2).map(bytemuck::pod_read_unaligned).collect();
            Some(String::from_utf16_lossy(&units))
        }
        _ => None,
    }
}
