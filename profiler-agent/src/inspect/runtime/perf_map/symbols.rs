//! The lines of a perf map, `START SIZE NAME` with hexadecimal numbers. A later line replaces those that it overlaps.

use std::collections::BTreeMap;
use std::sync::Arc;

use profiler_model::names::jit;

const MAX_BYTES: usize = 32 << 20;
/// What an entry takes beside its name.
const ENTRY_BYTES: usize = 80;
/// No function is larger. A line that says so would wipe out all others.
const MAX_CODE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Symbols {
    /// Each one's end and name, by its start.
    by_start: BTreeMap<u64, (u64, Arc<str>)>,
    bytes: usize,
    /// Whether a line was left out for want of room.
    pub has_overflowed: bool,
}

impl Symbols {
    /// A line that makes no sense is passed over.
    pub fn add(&mut self, line: &[u8]) -> Option<()> {
        let line = String::from_utf8_lossy(line);
        let mut fields = line.trim_start_matches('\u{feff}').trim().splitn(3, ' ');
        let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
        let (start, size) = (number()?, number()?);
        let end = start.checked_add(size).filter(|_| (1..=MAX_CODE_BYTES).contains(&size))?;
        let name = jit::of_symbol(fields.next()?);
        while let Some((&other, (other_end, name))) = self.by_start.range(..end).next_back()
            && *other_end > start
        {
            self.bytes -= ENTRY_BYTES + name.len();
            self.by_start.remove(&other);
        }
        if self.bytes > MAX_BYTES {
            self.has_overflowed = true;
            return None;
        }
        self.bytes += ENTRY_BYTES + name.len();
        self.by_start.insert(start, (end, name.into()));
        Some(())
    }

    pub fn name(&self, address: u64) -> Option<&Arc<str>> {
        let (_, (end, name)) = self.by_start.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(lines: &[&[u8]], addresses: &[u64]) -> Vec<String> {
        let mut symbols = Symbols::default();
        for line in lines {
            symbols.add(line);
        }
        let name = |&address| symbols.name(address).map_or("-".into(), ToString::to_string);
        addresses.iter().map(name).collect()
    }

    #[test]
    fn new_code_replaces_all_that_it_overlaps() {
        let lines: [&[u8]; 4] = [b"10 10 a", b"20 10 b", b"30 10 c", b"0x18 0x10 new one\r"];
        let found = names(&lines, &[0x10, 0x18, 0x27, 0x28, 0x30, 0x3f, 0x40]);
        assert_eq!(found, ["-", "new one", "new one", "-", "c", "c", "-"]);
    }

    #[test]
    fn garbage_costs_only_its_line() {
        let lines: [&[u8]; 7] = [
            b"10 10 a",
            b"",
            b"0 ffffffffffff all",
            b"ffffffffffffffff 2 wraps",
            b"10 10",
            b"\0\xff z",
            b"20 8 b\xff\0",
        ];
        assert_eq!(names(&lines, &[0x10, 0x20]), ["a", "b\u{fffd}\u{fffd}"]);
    }
}
