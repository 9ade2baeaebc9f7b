//! Names Java frames, with their lines and the methods that are inlined into them.

use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use profiler_common::memory::JavaAllocation;
use profiler_model::{FrameKind, Place};
use profiler_unwind::hotspot::{BlobAddress, Field, HotSpot, JavaFrame};
use profiler_unwind::{Frame, Memory};
use rustc_hash::FxBuildHasher;

use super::code::place;
use super::flow::{self, Bytes, Compilation};
use super::lines::LineReader;
use super::symbols::{Parts, Symbols};
use super::tables::Tables;
use crate::inspect::memory::Nearby;
use crate::inspect::runtime::lines::{LINES_AGE, Lines};
use crate::inspect::runtime::{FrameName, FrameNames, Refusal};
use crate::time::Moment;

const MAX_INLINED: usize = 128;
const MAX_CODE: usize = 1 << 20;
const MAX_REMEMBERED: usize = 1 << 15;
/// A class can be unloaded and its methods' memory reused, so a method's name is read again after this.
const METHOD_AGE: Duration = Duration::from_secs(1);
/// Stands for methods that could not be read.
pub const UNREAD: [&str; 2] = ["[compiled]", "[interpreter]"];

/// Where a part of a compiled method's data is: the sum of a place that its blob gives, and an offset.
#[derive(Clone, Copy)]
struct Part {
    place: BlobAddress,
    offset: Option<Field>,
}

struct Method {
    name: FrameName,
    parts: Parts,
    lines: Option<Lines>,
    read_at: Moment,
    lines_read_at: Moment,
}

impl Method {
    fn at(&self, index: Option<u32>, is_inlined: bool) -> FrameName {
        let place = self.lines.as_ref().and_then(|lines| lines.place(index?));
        FrameName { place: place.map(|place| Place { is_inlined, ..place }), ..self.name.clone() }
    }
}

/// A method in a compilation, and the index of its bytecode if that is known.
type Scope = (u64, Option<u32>);

pub struct Frames {
    vm: HotSpot,
    symbols: Symbols,
    allocation: JavaAllocation,
    method: Field,
    /// The descriptors that tie places in the code to scopes, and their end.
    descriptors: [Part; 2],
    descriptor_size: u64,
    descriptor_pc: Field,
    descriptor_scope: Field,
    scopes: Part,
    metadata: Part,
    /// Compiled frames and stubs. A compile id is never reused, so they stay right.
    known: LruCache<Frame, FrameNames, FxBuildHasher>,
    /// The outermost method of each compilation, for when the JVM can no longer be read, and when it was first seen.
    compilations: LruCache<u32, (FrameName, Moment), FxBuildHasher>,
    /// By their address.
    methods: LruCache<u64, Method, FxBuildHasher>,
    /// Absent if the JVM's tables lack what it takes.
    lines: Option<LineReader>,
}

impl Frames {
    pub fn new(
        tables: &Tables,
        vm: HotSpot,
        symbols: Symbols,
        allocation: JavaAllocation,
    ) -> Result<Self, Refusal> {
        let at = |pointers: &[&str], offsets: &[&str]| {
            place(tables, pointers, offsets).map(|place| Part { place, offset: None })
        };
        let within = |block: Part, offset| {
            tables.field(&[offset]).map(|offset| Part { offset: Some(offset), ..block })
        };
        // From JDK 23 on, what never changes lies in a block of its own, and from 25 on the metadata too.
        let (descriptors, scopes, metadata) =
            if let Ok(block) = at(&["nmethod::_immutable_data"], &[]) {
                let scopes = within(block, "nmethod::_scopes_data_offset")?;
                let metadata = match at(&["CodeBlob::_mutable_data"], &[]) {
                    Ok(mutable) => within(mutable, "CodeBlob::_relocation_size")?,
                    Err(_) => {
                        within(at(&[], &["CodeBlob::_data_offset"])?, "nmethod::_metadata_offset")?
                    }
                };
                ([within(block, "nmethod::_scopes_pcs_offset")?, scopes], scopes, metadata)
            } else {
                (
                    [
                        at(&[], &["nmethod::_scopes_pcs_offset"])?,
                        at(&[], &["nmethod::_dependencies_offset"])?,
                    ],
                    at(&["CompiledMethod::_scopes_data_begin"], &["nmethod::_scopes_data_offset"])?,
                    at(&[], &["nmethod::_metadata_offset"])?,
                )
            };
        Ok(Self {
            vm,
            symbols,
            allocation,
            method: tables.field(&["CompiledMethod::_method", "nmethod::_method"])?,
            descriptors,
            descriptor_size: tables.size("PcDesc")?,
            descriptor_pc: tables.field(&["PcDesc::_pc_offset"])?,
            descriptor_scope: tables.field(&["PcDesc::_scope_decode_offset"])?,
            scopes,
            metadata,
            known: LruCache::unbounded_with_hasher(FxBuildHasher),
            compilations: LruCache::unbounded_with_hasher(FxBuildHasher),
            lines: LineReader::new(tables, symbols).ok(),
            methods: LruCache::unbounded_with_hasher(FxBuildHasher),
        })
    }

    pub fn names(&mut self, frame: Frame, now: Moment) -> Option<FrameNames> {
        if let Some(names) = self.known.get(&frame) {
            return Some(Arc::clone(names));
        }
        let placeholder = |name: &str| FrameName::new(name, FrameKind::Native);
        let [unread_compiled, unread_interpreted] = UNREAD;
        let names: FrameNames = match JavaFrame::of(frame)? {
            JavaFrame::Interpreted { method, bytecode } => {
                // A JVM that has exited can no longer be read, so this does without an answer.
                self.method(method, Moment::NEVER, now);
                let index = |it: &Method| Some(self.lines.as_ref()?.index_of(it.parts, bytecode));
                let name = self.methods.peek(&method).map(|it| it.at(index(it), false));
                return Some([name.unwrap_or_else(|| placeholder(unread_interpreted))].into());
            }
            JavaFrame::Stub(name) => {
                let name = self.symbols.memory.text(name);
                [placeholder(&format!("[{}]", name.as_deref().unwrap_or("stub")))].into()
            }
            java @ (JavaFrame::Compiled { pc, compile_id, .. }
            | JavaFrame::Allocating { pc, compile_id }) => {
                let methods = match java {
                    JavaFrame::Compiled { interrupted, .. } => {
                        self.compiled(pc, compile_id, interrupted, now)
                    }
                    _ => {
                        self.slow_path(pc).and_then(|pc| self.compiled(pc, compile_id, false, now))
                    }
                };
                let Some(methods) = methods else {
                    let outermost = self.compilations.get(&compile_id).map(|it| it.0.clone());
                    return Some(
                        outermost.into_iter().chain([placeholder(unread_compiled)]).collect(),
                    );
                };
                methods.into()
            }
        };
        self.known.put(frame, Arc::clone(&names));
        Some(names)
    }

    /// The method is known to have stayed in its place from `held` on.
    fn method(&mut self, address: u64, held: Moment, now: Moment) -> Option<&Method> {
        let is_stale = |it: &Method| {
            if it.read_at < held {
                now >= it.read_at + METHOD_AGE
            } else {
                it.lines.is_none() && now >= it.read_at + LINES_AGE
            }
        };
        if self.methods.get(&address).is_none_or(is_stale) {
            let parts = self.symbols.parts(address)?;
            let exact = self.symbols.method(parts)?;
            // The frames that name a method share its name.
            let known = self
                .methods
                .pop(&address)
                .filter(|it| it.parts == parts && *it.name.exact == *exact);
            let is_new = known.is_none();
            let mut method = known.unwrap_or_else(|| {
                let mut name = FrameName::new(exact, FrameKind::Java);
                if let Some(shown) = self.symbols.without_serials(parts.pool, &name.exact) {
                    name.shown = shown.into();
                }
                Method { name, parts, lines: None, read_at: now, lines_read_at: now }
            });
            if let Some(reader) =
                self.lines.as_mut().filter(|_| is_new || now >= method.lines_read_at + LINES_AGE)
            {
                (method.lines, method.lines_read_at) =
                    (reader.read(parts, method.lines.take()), now);
            }
            self.methods.put(address, Method { read_at: now, ..method });
        }
        self.methods.peek(&address)
    }

    /// The methods at `pc`, outermost first, unless the compilation has been freed.
    fn compiled(
        &mut self,
        pc: u64,
        compile_id: u32,
        interrupted: bool,
        now: Moment,
    ) -> Option<Vec<FrameName>> {
        let mut memory = Nearby::new(self.symbols.memory);
        let blob = self.vm.blob(pc.wrapping_sub((!interrupted).into()), &mut memory).ok()?;
        let outermost = self.method.read(blob, &mut memory).ok()?.cast_unsigned();
        let scope = self.scope(blob, pc, interrupted, &mut memory);
        let inlined = scope.and_then(|scope| self.methods_of(blob, scope, &mut memory));
        // The chain of scopes must end in the method that was compiled.
        let is_whole = |scopes: &Vec<Scope>| scopes.last().is_some_and(|last| last.0 == outermost);
        let scopes = inlined.filter(is_whole).unwrap_or(vec![(outermost, None)]);
        // If the compilation is still there afterwards, so have its classes been ever since it was first seen.
        let seen = self.compilations.get(&compile_id).map_or(now, |it| it.1);
        let names = (scopes.into_iter().rev().enumerate()).map(|(depth, (method, index))| {
            Some(self.method(method, seen, now)?.at(index, depth > 0))
        });
        let names: Vec<_> = names.collect::<Option<_>>()?;
        if self.vm.compile_id.read(blob, &mut { self.symbols.memory }).ok()?
            != i64::from(compile_id)
        {
            return None;
        }
        self.compilations
            .put(compile_id, (FrameName { place: None, ..names.first()?.clone() }, seen));
        Some(names)
    }

    fn address(blob: u64, part: Part, memory: &mut Nearby) -> Option<u64> {
        let offset = part.offset.map_or(Ok(0), |offset| offset.read(blob, memory)).ok()?;
        Some(part.place.read(blob, memory).ok()?.wrapping_add_signed(offset))
    }

    fn code<'a>(&'a self, blob: u64, memory: &'a mut Nearby) -> Option<Code<'a>> {
        let start = self.vm.code.read(blob, memory).ok()?;
        let (first, end) = (
            Self::address(blob, self.descriptors[0], memory)?,
            Self::address(blob, self.descriptors[1], memory)?,
        );
        let count = end.checked_sub(first)?.checked_div(self.descriptor_size)?;
        Some(Code { frames: self, memory, start, first, count })
    }

    /// The return address of the call that the allocation before `pc` would have made if its buffer were full.
    fn slow_path(&self, pc: u64) -> Option<u64> {
        let mut memory = Nearby::new(self.symbols.memory);
        let mut code = self.code(self.vm.blob(pc, &mut memory).ok()?, &mut memory)?;
        // The last descriptor only marks the end of the code.
        let length = code.field(self.descriptor_pc, code.count.checked_sub(1)?)?;
        let bytes =
            self.symbols.memory.prefix(code.start, usize::try_from(length).ok()?.min(MAX_CODE));
        let place = flow::slow_path(&bytes, &self.allocation, pc.checked_sub(code.start)?)?;
        (code.descriptor(place)? == place).then_some(code.start + place)
    }

    /// Where the innermost scope at `pc` is. A return address has a descriptor, and an interrupted
    /// instruction borrows one.
    fn scope(&self, blob: u64, pc: u64, interrupted: bool, memory: &mut Nearby) -> Option<u64> {
        let mut code = self.code(blob, memory)?;
        let offset = pc.checked_sub(code.start)?;
        if offset.cast_signed() < self.vm.frame_complete.read(blob, code.memory).ok()? {
            return None;
        }
        let place = if interrupted {
            // Where the code comes to none, the next by address is all there is to go by.
            flow::descriptor_of(&mut code, offset).unwrap_or(offset)
        } else {
            code.descriptor(offset).filter(|&place| place == offset)?
        };
        (code.index(place)?..code.count).take(4).find_map(|index| {
            u64::try_from(code.field(self.descriptor_scope, index)?).ok().filter(|&at| at != 0)
        })
    }

    /// The methods of a scope and of those around it, innermost first.
    fn methods_of(&self, blob: u64, mut scope: u64, memory: &mut Nearby) -> Option<Vec<Scope>> {
        let (scopes, metadata) = (
            Self::address(blob, self.scopes, memory)?,
            Self::address(blob, self.metadata, memory)?,
        );
        let mut methods = Vec::new();
        while scope != 0 && methods.len() < MAX_INLINED {
            let at = scopes.checked_add(scope)?;
            let words = [memory.word(at).ok()?, memory.word(at.checked_add(8)?).unwrap_or(0)];
            let bytes = &mut bytemuck::bytes_of(&words);
            scope = self.symbols.number(bytes)?;
            let slot = metadata.checked_add(self.symbols.number(bytes)?.checked_sub(1)? * 8)?;
            // A method's entry is -1, which the JVM takes for its first bytecode.
            let index =
                self.symbols.number(bytes).and_then(|it| it.saturating_sub(1).try_into().ok());
            methods.push((memory.word(slot).ok().filter(|&method| method != 0)?, index));
        }
        Some(methods)
    }

    pub fn tidy(&mut self) {
        while self.methods.len() > MAX_REMEMBERED {
            self.methods.pop_lru();
        }
        while self.known.len() > MAX_REMEMBERED {
            self.known.pop_lru();
        }
        while self.compilations.len() > MAX_REMEMBERED {
            self.compilations.pop_lru();
        }
    }
}

/// A compiled method's instructions from `start` on, and its `count` descriptors from `first` on.
struct Code<'a> {
    frames: &'a Frames,
    memory: &'a mut Nearby,
    start: u64,
    first: u64,
    count: u64,
}

impl Code<'_> {
    fn field(&mut self, field: Field, index: u64) -> Option<i64> {
        field.read(self.first + index * self.frames.descriptor_size, self.memory).ok()
    }

    /// That of the first descriptor at or after `offset`.
    fn index(&mut self, offset: u64) -> Option<u64> {
        let (offset, mut low, mut high) = (i64::try_from(offset).ok()?, 0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            if self.field(self.frames.descriptor_pc, middle)? < offset {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        (low < self.count).then_some(low)
    }
}

impl Compilation for Code<'_> {
    fn bytes(&mut self, at: u64) -> Option<Bytes> {
        let mut word = |ahead| self.memory.word(self.start.checked_add(at + ahead)?).ok();
        Some(bytemuck::cast([word(0)?, word(8)?]))
    }

    fn descriptor(&mut self, from: u64) -> Option<u64> {
        let index = self.index(from)?;
        self.field(self.frames.descriptor_pc, index)?.try_into().ok()
    }
}
