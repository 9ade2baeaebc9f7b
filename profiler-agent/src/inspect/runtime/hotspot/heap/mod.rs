//! Reads Java objects by the names of their fields.
//!
//! Collectors move objects, so no address outlives one call of [`Heap::with_thread`], and what was read
//! while a collector stopped the world, or past a reference that it had yet to repair, is thrown away.

mod class;
mod object;
mod zgc;

use std::cell::Cell;
use std::sync::Arc;

use profiler_common::runtime::{FORWARDED, NamePath, References};

use self::class::{Class, Classes};
pub use self::object::{Object, decode};
use self::zgc::Zgc;
use super::symbols::Symbols;
use super::tables::Tables;
use crate::inspect::memory::ProcessMemory;
use crate::inspect::runtime::Refusal;

/// Where an object's header has its class.
enum ClassPointer {
    Wide,
    Narrow {
        base: u64,
        shift: u64,
    },
    /// In the top bits of the first word.
    Compact {
        base: u64,
        shift: u64,
        position: u64,
    },
}

enum Mover {
    /// It moves objects only while the world is stopped.
    Stopping,
    Shenandoah,
    Zgc(Zgc),
}

pub struct Heap {
    memory: ProcessMemory,
    classes: Classes,
    references: References,
    class_pointer: ClassPointer,
    mover: Mover,
    thread_object: u64,
    thread_object_is_handle: bool,
    array_length: u64,
    /// Up to JDK 22, the elements of every array start at a multiple of eight.
    aligns_elements: bool,
    /// The addresses of the count of collections, and of whether one is stopping the world.
    collections: u64,
    is_collecting: u64,
    /// Whether a reference has led nowhere, so that what is there could pass for absent.
    has_missed: Cell<bool>,
}

impl Heap {
    pub(super) fn new(tables: &Tables, symbols: Symbols) -> Result<Self, Refusal> {
        let heap = tables.pointer_in(0, &["Universe::_collectedHeap"])?;
        let [narrow, narrow_class, compact, zgc, generational, shenandoah] = tables.flags([
            "UseCompressedOops",
            "UseCompressedClassPointers",
            "UseCompactObjectHeaders",
            "UseZGC",
            "ZGenerational",
            "UseShenandoahGC",
        ])?;
        let coding = |holder: &str, member: &str, part: &str| {
            let names = [
                format!("{holder}::_{part}"),
                format!("{holder}::{member}._{part}"),
                format!("Universe::{member}._{part}"),
            ];
            tables.value(&names.each_ref().map(String::as_str))
        };
        let oops = |part| coding("CompressedOops", "_narrow_oop", part);
        let klasses = |part| coding("CompressedKlassPointers", "_narrow_klass", part);
        let (base, shift) = (klasses("base")?, klasses("shift")? % 64);
        let (class_pointer, array_length) = match (compact, narrow_class) {
            (Some(true), _) => (
                ClassPointer::Compact {
                    base,
                    shift,
                    position: tables.constant("markWord::klass_shift")? % 64,
                },
                8,
            ),
            (_, Some(false)) => (ClassPointer::Wide, 16),
            _ => (ClassPointer::Narrow { base, shift }, 12),
        };
        let mover = match (zgc, shenandoah) {
            (Some(true), _) => Mover::Zgc(Zgc::new(tables, heap, generational)?),
            (_, Some(true)) => Mover::Shenandoah,
            _ => Mover::Stopping,
        };
        let colours = if let Mover::Zgc(zgc) = &mover { zgc.colours() } else { References::PLAIN };
        Ok(Self {
            memory: tables.memory,
            classes: Classes::new(tables, symbols)?,
            references: References {
                narrow: (narrow == Some(true)).into(),
                shift: oops("shift")?,
                base: oops("base")?,
                colours,
            },
            class_pointer,
            mover,
            thread_object: tables.place(&["JavaThread::_threadObj"])?,
            thread_object_is_handle: tables.type_of(&["JavaThread::_threadObj"])? == "OopHandle",
            array_length,
            aligns_elements: tables.place(&["nmethod::_immutable_data"]).is_err(),
            collections: heap.wrapping_add(tables.place(&["CollectedHeap::_total_collections"])?),
            has_missed: Cell::new(false),
            is_collecting: heap.wrapping_add(
                tables
                    .place(&["CollectedHeap::_is_gc_active", "CollectedHeap::_is_stw_gc_active"])?,
            ),
        })
    }

    /// Gives `read` the `java.lang.Thread` of the `JavaThread` at `address`.
    pub fn with_thread<T>(
        &self,
        address: u64,
        read: impl FnOnce(Object) -> Option<T>,
    ) -> Option<T> {
        let epoch = || {
            self.memory
                .integer(self.collections, 0, 4)
                .filter(|_| self.memory.integer(self.is_collecting, 0, 1) == Some(0))
        };
        let before = epoch()?;
        self.has_missed.set(false);
        let mut reference = self.memory.pointer(address, self.thread_object)?;
        if self.thread_object_is_handle {
            reference = self.memory.pointer(reference, 0)?;
        }
        let thread = self
            .object(reference, false)
            .filter(|thread| thread.long("eetop") == Some(address.cast_signed()))?;
        read(thread).filter(|_| epoch() == Some(before) && !self.has_missed.get())
    }

    pub fn thread_name(&self, address: u64) -> Option<String> {
        self.with_thread(address, |thread| thread.get("name")?.string())
    }

    /// The way to any thread's name, learned from this one.
    pub fn name_path(&self, address: u64) -> Option<NamePath> {
        self.with_thread(address, |thread| {
            let name = thread.get("name").filter(|name| name.string().is_some())?;
            let coder = name.offset_of("coder");
            Some(NamePath {
                references: self.references,
                stale_mask: if let Mover::Zgc(zgc) = &self.mover { zgc.bad_mask } else { 0 },
                is_forwarding: matches!(self.mover, Mover::Shenandoah).into(),
                thread_object: self.thread_object,
                is_handle: self.thread_object_is_handle.into(),
                name: thread.offset_of("name")?,
                value: name.offset_of("value").unwrap_or(0),
                coder: coder.unwrap_or(0),
                length: self.array_length,
                bytes: self.elements(if coder.is_some() { 1 } else { 2 }),
            })
        })
    }

    pub fn tidy(&mut self) {
        self.classes.tidy();
    }

    /// Under ZGC one object has several addresses.
    pub(super) fn is_same_place(&self, one: u64, other: u64) -> bool {
        if let Mover::Zgc(zgc) = &self.mover {
            zgc.offset(one) == zgc.offset(other)
        } else {
            one == other
        }
    }

    fn reference_size(&self) -> usize {
        if self.references.narrow == 0 { 8 } else { 4 }
    }

    /// The offset of the first of an array's elements of this size.
    fn elements(&self, size: usize) -> u64 {
        (self.array_length + 4).next_multiple_of(if self.aligns_elements { 8 } else { size as u64 })
    }

    /// The object that a reference leads to, wherever it has been moved.
    fn object(&self, reference: u64, is_in_heap: bool) -> Option<Object<'_>> {
        let address = if is_in_heap {
            self.references.in_heap(reference)
        } else {
            self.references.wide(reference)
        };
        if address == 0 {
            return None;
        }
        let object = self.follow(reference, address);
        if object.is_none() && !matches!(self.mover, Mover::Stopping) {
            self.has_missed.set(true);
        }
        object
    }

    fn follow(&self, reference: u64, mut address: u64) -> Option<Object<'_>> {
        if let Mover::Zgc(zgc) = &self.mover {
            address = zgc.current(reference, address)?;
        }
        let mut header = self.memory.integer(address, 0, 8)?;
        if matches!(self.mover, Mover::Shenandoah)
            && header & FORWARDED == FORWARDED
            && header > FORWARDED
        {
            address = header & !FORWARDED;
            header = self.memory.integer(address, 0, 8)?;
        }
        let (word, mask) = self.class_bits();
        let bits = if word == 0 { header } else { self.memory.integer(address, word, 8)? };
        Some(Object { heap: self, address, class: self.class(bits & mask)? })
    }

    /// The offset of the word of a header that has the class, and which of its bits do.
    pub(super) fn class_bits(&self) -> (u64, u64) {
        match self.class_pointer {
            ClassPointer::Wide => (8, u64::MAX),
            ClassPointer::Narrow { .. } => (8, u32::MAX.into()),
            ClassPointer::Compact { position, .. } => (0, u64::MAX << position),
        }
    }

    pub(super) fn class(&self, bits: u64) -> Option<Arc<Class>> {
        self.classes.get(match self.class_pointer {
            ClassPointer::Wide => bits,
            ClassPointer::Narrow { base, shift } => base.wrapping_add(bits << shift),
            ClassPointer::Compact { base, shift, position } => {
                base.wrapping_add(bits >> position << shift)
            }
        })
    }
}
