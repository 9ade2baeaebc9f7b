//! Edits a copy of a workload: to rename a function, to make it distinct, or to damage it.

use std::fmt::Write;
use std::fs::{self, Permissions};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use object::{Object, ObjectSection, ObjectSegment};

use crate::programs;

/// The name of the leaf in `burn-template`.
const PLACEHOLDER: &[u8] = b"room_for_any_name_that_a_test_writes_here";

/// An ELF file in memory.
#[derive(Clone)]
pub struct Elf {
    /// Its contents.
    pub bytes: Vec<u8>,
}

impl Elf {
    /// Reads a workload.
    pub fn of(workload: &str) -> Self {
        Self { bytes: fs::read(programs::workload_path(workload)).expect("the build made it") }
    }

    /// A `burn` program whose leaf has this name, and whose build id is its own for each `serial`.
    pub fn burning_in(leaf: &[u8], serial: u32) -> Self {
        let mut elf = Self::of("burn-template");
        let start = elf.bytes.windows(PLACEHOLDER.len()).position(|it| it == PLACEHOLDER);
        let name = &mut elf.bytes[start.expect("the template's symbol")..][..PLACEHOLDER.len()];
        name.fill(0);
        name[..leaf.len()].copy_from_slice(leaf);

        let id_end = elf.section(".note.gnu.build-id").end;
        elf.bytes[id_end - 4..id_end].copy_from_slice(&serial.to_be_bytes());
        elf
    }

    /// Its build id in hexadecimal.
    pub fn build_id(&self) -> String {
        let id = self.parse().build_id().ok().flatten().expect("the linker adds a build id");
        id.iter().fold(String::new(), |mut hex, byte| {
            _ = write!(hex, "{byte:02x}");
            hex
        })
    }

    /// Where a section is in the file.
    pub fn section(&self, name: &str) -> Range<usize> {
        let section = self.parse().section_by_name(name).and_then(|it| it.file_range());
        range(section.expect("a section of this name"))
    }

    /// How much of the file the program needs to run.
    pub fn loaded_length(&self) -> usize {
        self.parse().segments().map(|it| range(it.file_range()).end).max().expect("a segment")
    }

    /// Writes it as an executable file.
    pub fn write(&self, path: &Path) {
        fs::write(path, &self.bytes).expect("the scratch folder is writable");
        fs::set_permissions(path, Permissions::from_mode(0o755)).expect("the file is ours");
    }

    fn parse(&self) -> object::File<'_> {
        object::File::parse(self.bytes.as_slice()).expect("it is still well-formed")
    }
}

fn range((offset, size): (u64, u64)) -> Range<usize> {
    let index = |position| usize::try_from(position).expect("the file is in memory");
    index(offset)..index(offset + size)
}
