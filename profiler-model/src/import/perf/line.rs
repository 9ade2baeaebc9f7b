//! The lines of `perf script`. Which fields they have depends on its version and its options, but their order is fixed.

use std::borrow::Cow;

use crate::{
    FrameKind,
    import::{nameless, text::is_digits},
    names::{java, jit, native},
};

const UNKNOWN: &str = "[unknown]";
const INLINED: &str = "inlined";
/// The kernel's addresses are above this, on x86-64 and arm64.
const KERNEL: u64 = 0xff00 << 48;

/// What starts a sample: `comm pid/tid [cpu] misc time: period event: rest`.
pub struct Head<'a> {
    pub comm: &'a str,
    pub tid: Option<&'a str>,
    pub nanos: Option<u64>,
    pub period: Option<u64>,
    pub event: Option<&'a str>,
    /// A frame if there is no call chain, or a tracepoint's text.
    pub rest: &'a str,
}

/// Each word, with all that stands before it and after it.
fn words(line: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    line.split_whitespace().map(move |word| {
        let start = word.as_ptr().addr() - line.as_ptr().addr();
        (&line[..start], word, &line[start + word.len()..])
    })
}

fn take_first<'a, T>(text: &mut &'a str, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
    let (_, word, after) = words(text).next()?;
    read(word).inspect(|_| *text = after)
}

fn take_last<'a>(text: &mut &'a str, fits: impl Fn(&str) -> bool) -> Option<&'a str> {
    let (before, word) = text.trim().rsplit_once(char::is_whitespace).unwrap_or(("", text.trim()));
    fits(word).then_some(word).inspect(|_| *text = before)
}

fn time(word: &str) -> Option<u64> {
    let (seconds, fraction) = word.strip_suffix(':')?.split_once('.')?;
    let unit = match fraction.len() {
        6 => 1000,
        9 => 1,
        _ => return None,
    };
    let whole = seconds.parse::<u64>().ok()?.saturating_mul(1_000_000_000);
    Some(whole.saturating_add(fraction.parse::<u64>().ok()? * unit))
}

fn is_ids(word: &str) -> bool {
    word.split('/').all(|id| id == "-1" || is_digits(id))
}

fn is_cpu(word: &str) -> bool {
    word.strip_prefix('[').and_then(|it| it.strip_suffix(']')).is_some_and(is_digits)
}

impl<'a> Head<'a> {
    /// It needs a time or an event. A thread's name may hold spaces, numbers and colons, so it is what is left over.
    pub fn parse(line: &'a str) -> Option<Self> {
        let timed =
            words(line).find_map(|(before, word, after)| Some((before, time(word)?, after)));
        let (mut comm, nanos, period, event, rest);
        if let Some((before, time, mut after)) = timed {
            period = take_first(&mut after, |word| word.parse().ok());
            event = take_first(&mut after, |word| word.strip_suffix(':'));
            (comm, nanos, rest) = (before, Some(time), after);
            // `-F +tod` prints the date and the time of day.
            let mut undated = comm;
            take_last(&mut undated, |word| word.split([':', '.']).count() == 4);
            if take_last(&mut undated, |word| {
                word.split('-').filter(|it| is_digits(it)).count() == 3
            })
            .is_some()
            {
                comm = undated;
            }
            let mut without_mode = comm;
            take_last(&mut without_mode, |word| word.chars().all(|it| "KUHGg".contains(it)));
            if take_last(&mut { without_mode }, |it| is_cpu(it) || is_ids(it)).is_some() {
                comm = without_mode;
            }
        } else {
            let (before, word, after) = words(line).filter(|it| is_event(it.1)).last()?;
            (comm, nanos, event, rest) = (before, None, word.strip_suffix(':'), after);
            // The period is padded to 10 characters, and an id to 7 at most.
            let mut without = comm;
            let last = take_last(&mut without, is_digits);
            let width = comm.trim_end().len()
                - comm.trim_end().trim_end_matches(|it: char| it.is_ascii_digit()).trim_end().len();
            let follows_id = take_last(&mut { without }, is_cpu).is_some();
            period = last.filter(|_| width >= 10 || follows_id).and_then(|it| it.parse().ok());
            if period.is_some() {
                comm = without;
            }
        }
        take_last(&mut comm, is_cpu);
        let tid = take_last(&mut comm, is_ids).and_then(|ids| ids.rsplit('/').next());
        Some(Self { comm: comm.trim(), tid, nanos, period, event, rest: rest.trim() })
    }

    /// Whether it is more than any line with a word that ends in a colon.
    pub fn is_certain(&self) -> bool {
        self.nanos.is_some() || self.rest.is_empty() || Call::parse(self.rest).is_some()
    }

    pub fn is_idle(&self) -> bool {
        let is_swapper = self.comm.split('/').next() == Some("swapper");
        self.tid.map_or(is_swapper, |tid| tid == "0" && (is_swapper || self.comm.is_empty()))
    }
}

fn is_event(word: &str) -> bool {
    word.len() > 1 && word.ends_with(':') && !word.ends_with("::")
}

/// `address symbol+offset (file)`.
pub struct Call<'a> {
    address: u64,
    symbol: &'a str,
    pub file: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub fn parse(mut line: &'a str) -> Option<Self> {
        let address = take_first(&mut line, |word| u64::from_str_radix(word, 16).ok())?;
        let (symbol, file) = split_file(line.trim());
        Some(Self { address, symbol: without_offset(symbol), file: file.map(without_offset) })
    }

    /// Registers or instructions follow the file, and a data address with its own file stands before the frame.
    pub fn has_other_fields(&self) -> bool {
        let closes_early = |file: &str| file.find(')').is_some_and(|at| !file[..at].contains('('));
        self.file.is_some_and(closes_early)
            || [" (/", " ([kernel", " ABI:", " insn: "]
                .iter()
                .any(|sign| self.symbol.contains(sign))
    }

    pub fn is_inlined(&self) -> bool {
        self.file == Some(INLINED)
    }

    pub fn name(&self) -> (Cow<'a, str>, FrameKind) {
        let file = self.file.unwrap_or_default().trim_end_matches(" (deleted)");
        let base = file.rsplit('/').next().unwrap_or_default();
        let is_kernel = (self.address >= KERNEL && file != UNKNOWN)
            || base.starts_with("[kernel")
            || base.split('.').skip(1).any(|ending| ending == "ko");
        let is_jit = base.starts_with("jitted-")
            || (base.starts_with("perf-") && base.rsplit('.').next() == Some("map"));
        let kind = if is_kernel { FrameKind::Kernel } else { FrameKind::Native };
        match self.symbol {
            "" | UNKNOWN if is_kernel || is_jit || self.is_inlined() => (UNKNOWN.into(), kind),
            "" | UNKNOWN => (nameless(file), kind),
            symbol if is_jit => match java_method(symbol) {
                Some(method) => (method.into(), FrameKind::Java),
                None => (jit::of_symbol(symbol).into(), kind),
            },
            symbol => (native::of_symbol(symbol).into_string().into(), kind),
        }
    }
}

/// A C++ name may end in brackets too, and a file's name may hold some.
fn split_file(text: &str) -> (&str, Option<&str>) {
    let split = text.strip_suffix(')').and_then(|inner| {
        inner.match_indices('(').find_map(|(at, _)| {
            let (symbol, file) = (&inner[..at], &inner[at + 1..]);
            let is_file = file.starts_with(['/', '['])
                || [INLINED, "unknown"].contains(&file)
                || without_offset(symbol.trim_end()) != symbol.trim_end();
            (is_file && (at == 0 || symbol.ends_with(char::is_whitespace)))
                .then_some((symbol, file))
        })
    });
    split.map_or((text, None), |(symbol, file)| (symbol.trim_end(), Some(file)))
}

fn without_offset(text: &str) -> &str {
    let split = text.rsplit_once("+0x").filter(|(_, hex)| u64::from_str_radix(hex, 16).is_ok());
    split.map_or(text, |(name, _)| name)
}

/// `La/B;::run` is from perf-map-agent, and `void a.B.run(int)` from the JVM's own map.
fn java_method(symbol: &str) -> Option<String> {
    if let Some((class, method)) = symbol.strip_prefix('L').and_then(|it| it.split_once(";::")) {
        return Some(format!("{}.{method}", java::class(class)));
    }
    let (result, method) = symbol.strip_suffix(')')?.split_once('(')?.0.split_once(' ')?;
    java::method(method).filter(|_| !result.contains(':') && !method.contains(' '))
}

/// What `-F +srcline` prints below a frame: `file:line`, or `file[address]` without a line. The latter's line is 0.
pub fn source(line: &str) -> Option<(&str, u32, bool)> {
    let line = line.trim();
    let (line, is_inlined) = line.strip_suffix(" (inlined)").map_or((line, false), |it| (it, true));
    match line.rsplit_once(':').and_then(|(file, number)| Some((file, number.parse().ok()?))) {
        Some((file, number)) => Some((file, number, is_inlined)),
        None => (line.ends_with(']') || line.contains('+')).then_some(("", 0, is_inlined)),
    }
}
