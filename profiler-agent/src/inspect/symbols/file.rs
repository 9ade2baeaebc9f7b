//! The symbols of one binary, from the best source that it has.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use profiler_model::Place;
use profiler_model::names::native;

use super::debuginfod::{Fetched, Unavailable};
use super::weight::Weight;
use crate::binary::elf::{Elf, Segment};
use crate::binary::{Binary, CodeTable, Pin, rules, table_in};
use crate::facts::{FrameName, FrameNames};
use crate::metrics::Naming;

const MAX_INLINED: usize = 64;
/// Without a GNU build id, the first of these sections stands for the build.
const TELL_BUILDS: [&str; 5] =
    [".gopclntab", ".note.go.buildid", ".debug_line", ".zdebug_line", ".gnu_debuglink"];
const MAX_FAILURES: u32 = 16;
const MAX_BROKEN_NAMES: usize = 1024;

/// One place to look for a name.
struct Lookup {
    source: Source<'static>,
    /// Errors since its last answer. A few may be due to single names, and more to the whole source.
    failures: u32,
}

pub struct FileSymbols {
    name: String,
    file: Option<File>,
    segments: Vec<Segment>,
    /// That of the file's runtime, which knows best.
    table: Option<Box<dyn CodeTable>>,
    /// It keeps what it has parsed, so each binary has its own, to be dropped with it.
    symbolizer: Symbolizer,
    lookups: Vec<Lookup>,
    debug_bytes: u64,
    limit: u64,
    /// Its debug file could not be fetched this time.
    pub is_provisional: bool,
    build: OnceCell<Arc<str>>,
    functions: OnceCell<Vec<Range<u64>>>,
    broken_names: OnceCell<Vec<(Range<u64>, String)>>,
    /// The paths in `lookups` hold only while these live.
    _pins: (Arc<Binary>, Option<Arc<Pin>>),
}

impl FileSymbols {
    /// Debug information beyond `limit` is left unread, and the file's symbol table serves instead.
    pub fn open(binary: &Arc<Binary>, limit: u64, fetch: impl FnOnce(&str) -> Fetched) -> Self {
        let file = binary.pin.as_ref().and_then(|pin| pin.open().ok());
        let elf = file.as_ref().and_then(Elf::parse);
        let local = binary.debug_files.iter().find(|file| file.is_genuine()).map(|file| &file.pin);
        let is_stripped =
            local.is_none() && elf.as_ref().is_some_and(|elf| elf.section(".debug_info").is_none());
        let build_id = elf.as_ref().filter(|_| is_stripped).and_then(Elf::build_id);
        let answer = build_id.and_then(|id| fetch(&id).transpose());
        let is_provisional = matches!(answer, Some(Err(Unavailable)));
        let fetched = answer.and_then(Result::ok);

        let table = elf.as_ref().and_then(|elf| table_in(elf).ok()?);
        let mut debug_bytes = table.iter().map(|table| table.bytes() as u64).sum();
        let mut lookups = Vec::new();
        for pin in local.or(fetched.as_deref()).into_iter().chain(&binary.pin) {
            let weight =
                pin.open().ok().and_then(|file| Some(Weight::of(&Elf::parse(&file)?, limit)));
            let Some(Weight { symbols, debug }) = weight else { continue };
            if symbols > limit {
                tracing::warn!(
                    "the symbols of {:?} exceed --debug-memory, so it has no names",
                    binary.name
                );
                continue;
            }
            if debug > limit {
                tracing::info!(
                    "the debug information of {:?} exceeds --debug-memory, so it shows no lines or inlined frames",
                    binary.name
                );
            } else if debug > 0 && pin.has_debug_sections && lookups.is_empty() {
                debug_bytes += debug;
                lookups.push(Lookup::new(pin.path(), true));
            }
            debug_bytes += symbols;
            lookups.push(Lookup::new(pin.path(), false));
        }
        Self {
            name: binary.name.clone(),
            segments: elf.map(|elf| elf.segments()).unwrap_or_default(),
            table,
            file,
            symbolizer: Symbolizer::builder()
                .enable_auto_reload(false)
                .enable_demangling(false)
                .build(),
            lookups,
            debug_bytes,
            limit,
            is_provisional,
            build: OnceCell::new(),
            functions: OnceCell::new(),
            broken_names: OnceCell::new(),
            _pins: (Arc::clone(binary), fetched),
        }
    }

    pub fn debug_bytes(&self) -> u64 {
        self.debug_bytes
    }

    pub fn nameless(binary: &Binary) -> FrameNames {
        Arc::new([FrameName::native(format!("[{}]", binary.name))])
    }

    pub fn names(&mut self, offset: u64) -> (FrameNames, Naming) {
        let address = self.segments.iter().find_map(|segment| segment.address_of(offset));
        if let (Some(table), Some(file), Some(address)) = (&self.table, &self.file, address)
            && let Some(names) = table.names(file, address)
        {
            let names = names.into_iter().map(|(name, place)| (native::capped(&name), place));
            return (self.frames(names), Naming::Named);
        }
        for index in 0..self.lookups.len() {
            let (Some(address), Lookup { source, failures: ..MAX_FAILURES }) =
                (address, &self.lookups[index])
            else {
                continue;
            };
            match self.symbolizer.symbolize_single(source, Input::VirtOffset(address)) {
                Ok(found) => {
                    if let Some(symbol) =
                        found.as_sym().filter(|symbol| self.covers(symbol, offset))
                    {
                        let names = self.frames(names_of(symbol));
                        self.lookups[index].failures = 0;
                        return (names, Naming::Named);
                    }
                }
                Err(error) => {
                    tracing::debug!("cannot read symbols of {:?}: {error:#}", self.name);
                    self.lookups[index].failures += 1;
                }
            }
        }
        let is_sound = address.is_some() && self.lookups.iter().all(|lookup| lookup.failures == 0);
        if let Some(name) =
            address.filter(|_| !is_sound).and_then(|address| self.broken_name(address))
        {
            let names: FrameNames = Arc::new([FrameName::native(name)]);
            self.lookups.iter_mut().for_each(|lookup| lookup.failures = 0);
            return (names, Naming::Named);
        }
        // Naming a function by its start keeps all of its samples in one frame.
        let name = match self.function_start(offset) {
            Some(start) => format!("[{}+{start:#x}]", self.name),
            None => format!("[{}]", self.name),
        };
        (
            Arc::new([FrameName::native(name)]),
            if is_sound { Naming::NoSymbol } else { Naming::BadFile },
        )
    }

    /// A function and those inlined into it, each with the file, line and start line that are known.
    fn frames(
        &self,
        functions: impl Iterator<Item = (Box<str>, Option<Place<String>>)>,
    ) -> FrameNames {
        let frames = functions.enumerate().map(|(depth, (name, place))| {
            let place = place.map(|it| Place {
                build: self.build(),
                is_inlined: depth > 0,
                ..it.map(|text| text.as_str().into())
            });
            FrameName { place, ..FrameName::native(name) }
        });
        frames.collect()
    }

    fn build(&self) -> Arc<str> {
        let read = || {
            let elf = Elf::parse(self.file.as_ref()?)?;
            elf.build_id().or_else(|| {
                let section = TELL_BUILDS.iter().find_map(|name| elf.section(name))?;
                Some(format!("{:08x}", crc32fast::hash(&elf.read(section, self.limit)?)))
            })
        };
        Arc::clone(self.build.get_or_init(|| read().unwrap_or_default().into()))
    }

    /// blazesym refuses a name that is not UTF-8.
    fn broken_name(&self, address: u64) -> Option<&str> {
        let read = || {
            let mut found = Vec::new();
            if let Some(elf) = self.file.as_ref().and_then(Elf::parse) {
                elf.visit_symbols(&[SHT_SYMTAB, SHT_DYNSYM], self.limit, |name, range| {
                    if str::from_utf8(name).is_err() && found.len() < MAX_BROKEN_NAMES {
                        found.push((range, String::from_utf8_lossy(name).into_owned()));
                    }
                });
            }
            found
        };
        let mut broken = self.broken_names.get_or_init(read).iter();
        broken.find(|(range, _)| range.contains(&address)).map(|(_, name)| name.as_str())
    }

    /// A symbol without a size reaches to the next one, and so across functions that have none.
    fn covers(&self, symbol: &Sym, offset: u64) -> bool {
        let start = offset.wrapping_sub(symbol.offset as u64);
        // On arm64, `$x` and `$d` only mark where code and data start.
        let is_marker = matches!(symbol.name.split('.').next(), Some("" | "$x" | "$d"))
            && symbol.size.is_none_or(|size| size == 0);
        !symbol.name.is_empty()
            && !is_marker
            && (symbol.size.is_some_and(|size| size > 0)
                || self.function_start(offset).is_none_or(|own| own <= start))
    }

    fn function_start(&self, offset: u64) -> Option<u64> {
        let read = || {
            self.file
                .as_ref()
                .and_then(Elf::parse)
                .map(|elf| rules::functions(&elf))
                .unwrap_or_default()
        };
        let functions = self.functions.get_or_init(read);
        let before = functions.partition_point(|function| function.start <= offset);
        functions[..before]
            .last()
            .filter(|function| function.contains(&offset))
            .map(|function| function.start)
    }
}

impl Lookup {
    fn new(path: PathBuf, debug_syms: bool) -> Self {
        Self {
            source: Source::Elf(source::Elf { debug_syms, ..source::Elf::new(path) }),
            failures: 0,
        }
    }
}

fn names_of<'a>(symbol: &'a Sym) -> impl Iterator<Item = (Box<str>, Option<Place<String>>)> + 'a {
    let place = |code: &CodeInfo| {
        let (line, file) = (code.line?, code.to_path().to_string_lossy().into_owned());
        Some(Place { line, file, ..Place::default() })
    };
    let inlined =
        symbol.inlined.iter().take(MAX_INLINED).map(|it| (&it.name, it.code_info.as_ref()));
    let all = [(&symbol.name, symbol.code_info.as_deref())].into_iter().chain(inlined);
    all.filter(|(name, _)| !name.is_empty())
        .map(move |(name, code)| (native::of_symbol(name), code.and_then(place)))
}
