//! Finds the file and offset of an address in the current process.

use core::hint::black_box;

use profiler_common::control::MovedCode;
use profiler_common::identity::ProcessId;
use profiler_common::layout::ABSENT;
use profiler_common::vma::{self, MapleNode, Step};
use profiler_unwind::table::Table;
use profiler_unwind::{End, FileKey, Frame};

use crate::programs::kernel::{Flow, field, offset, read_into, repeat, setting};
use crate::programs::maps;

const VM_EXEC: u64 = 0x4;
const VM_SHARED: u64 = 0x8;
const VM_HUGETLB: u64 = 0x40_0000;
/// The kernel sets this bit of a change time when someone has looked at it.
const CTIME_QUERIED: u32 = 1 << 31;

const FAILED: u64 = 0;
const HOLE: u64 = 1;

/// How many mappings of files a CPU remembers, and for how long, as a power of two in nanoseconds. A file's key can change while
/// its mapping stays.
const RECENT: usize = 8;
const AGE_SHIFT: u32 = 30;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// An address minus this is its offset in the file.
    bias: u64,
    file: FileKey,
}

/// The state of a search, and the mapping that the last one found.
#[repr(C)]
pub struct Finder {
    pub mm: u64,
    address: u64,
    next: u64,
    /// [`FAILED`], [`HOLE`], or else a `vm_area_struct` if that had to be searched for.
    outcome: u64,
    pub found: Mapping,
    /// The table that was looked up last, and its file.
    table: Table,
    table_of: FileKey,
    /// Stands for the process and the state of its mappings, or is zero if nothing is to be remembered.
    version: u64,
    recent: [(u64, Mapping); RECENT],
    oldest: usize,
    node: MapleNode,
}

/// It stays the same while the mappings do. Zero if the kernel keeps no such count.
#[inline(always)]
pub fn version_of(mm: u64) -> u64 {
    match offset!(mm_lock_seq) {
        ABSENT => 0,
        offset => u64::from(field::<u32>(mm, offset)) + 1,
    }
}

impl Finder {
    /// Forgets the last mapping, and turns to the address space `mm`.
    #[inline(always)]
    pub fn enter(&mut self, mm: u64) {
        (self.mm, self.version, self.table_of) = (mm, 0, FileKey::ANONYMOUS);
        (self.found.start, self.found.end, self.found.file) = (0, 0, FileKey::ANONYMOUS);
    }

    /// Lets it go by the mappings that this process's last samples have found.
    #[inline(always)]
    pub fn remember_for(&mut self, process: &ProcessId, now: u64) {
        let (version, [started, rest]) = (version_of(self.mm), bytemuck::cast(*process));
        if version != 0 {
            self.version =
                FileKey(version).mix(self.mm).mix(now >> AGE_SHIFT).mix(started).mix(rest).0;
        }
    }

    /// The rules of the file that was found last.
    #[inline(always)]
    pub fn table(&mut self) -> Option<Table> {
        if self.table_of != self.found.file {
            (self.table, self.table_of) = (maps::table(self.found.file.0)?, self.found.file);
        }
        Some(self.table)
    }

    /// The file mapped at an address, executable or not.
    #[inline(always)]
    pub fn file_at(&mut self, address: u64) -> FileKey {
        self.address = address;
        search(self);
        self.found.file
    }

    /// The frame of an executable address. If the tree cannot be read, the agent has to take over.
    #[inline(always)]
    pub fn frame(&mut self, address: u64) -> Result<Frame, End> {
        if address < self.found.start || address >= self.found.end {
            self.address = address;
            // The first test spares the verifiers of older kernels, which are slow with loops.
            if offset!(mm_lock_seq) != ABSENT && recall(self) {
                return Ok(self.frame_of(address));
            }
            search(self);
            match self.outcome {
                FAILED => return Err(End::RulesMissing),
                HOLE => return Err(End::Unmapped),
                _ => {}
            }
        }
        Ok(self.frame_of(address))
    }

    /// The frame of an address in the mapping found last.
    #[inline(always)]
    pub fn frame_of(&self, address: u64) -> Frame {
        Frame { file: self.found.file, offset: address.wrapping_sub(self.found.bias) }
    }
}

#[inline(never)]
fn recall(finder: &mut Finder) -> bool {
    extern "C" fn look(index: u32, finder: &mut &mut Finder) -> Flow {
        let (version, mapping) = &finder.recent[black_box(index as usize) % RECENT];
        if *version != finder.version || !(mapping.start..mapping.end).contains(&finder.address) {
            return Flow::Continue;
        }
        (finder.found, finder.outcome) = (*mapping, finder.version);
        Flow::Break
    }
    finder.outcome = FAILED;
    if finder.version != 0 {
        repeat(RECENT as u32, finder, look);
    }
    finder.outcome != FAILED
}

#[inline(never)]
fn search(finder: &mut Finder) {
    (finder.outcome, finder.found.file, finder.found.end) = (FAILED, FileKey::ANONYMOUS, 0);
    if offset!(mm_maple_root) != ABSENT {
        finder.next = field(finder.mm, offset!(mm_maple_root));
        repeat(vma::MAX_STEPS, finder, descend_maple);
    } else if offset!(mm_rb_root) != ABSENT {
        finder.next = field(finder.mm, offset!(mm_rb_root));
        repeat(vma::MAX_STEPS, finder, descend_red_black);
    }
    let found = finder.outcome;
    if found <= HOLE {
        return;
    }
    let (start, end) = (field(found, offset!(vma_start)), field(found, offset!(vma_end)));
    if field::<u64>(found, offset!(vma_mm)) != finder.mm || !(start..end).contains(&finder.address)
    {
        finder.outcome = FAILED;
        return;
    }
    (finder.found.start, finder.found.end, finder.found.bias) = (start, end, 0);
    let file = field::<u64>(found, offset!(vma_file));
    if file != 0 {
        finder.found.file = key_of(file);
        finder.found.bias =
            start.wrapping_sub(field::<u64>(found, offset!(vma_pgoff)) << setting!(page_shift));
    } else if start == field::<u64>(finder.mm, offset!(mm_vdso)) {
        (finder.found.file, finder.found.bias) = (FileKey::VDSO, start);
    }
    let flags = field::<u64>(found, offset!(vma_flags));
    if flags & VM_EXEC == 0 {
        (finder.outcome, finder.found.end) = (HOLE, 0);
    } else if finder.found.file == FileKey::ANONYMOUS || flags & (VM_SHARED | VM_HUGETLB) != 0 {
        find_origin(finder);
    } else if offset!(mm_lock_seq) != ABSENT && finder.version != 0 {
        finder.oldest = finder.oldest.wrapping_add(1);
        finder.recent[black_box(finder.oldest) % RECENT] = (finder.version, finder.found);
    }
}

/// Takes a mapping for the file whose code has been moved there. The agent has to say so, and is asked if the mapping
/// lies where the executable's code was.
#[inline(always)]
fn find_origin(finder: &mut Finder) {
    let (mm, end_code) = (finder.mm, field(finder.mm, offset!(mm_end_code)));
    match maps::moved(MovedCode::key(
        field(mm, offset!(mm_start_stack)),
        end_code,
        finder.found.start,
        finder.found.end,
    )) {
        Some(MovedCode { file: FileKey::ANONYMOUS, .. }) => {}
        Some(MovedCode { file, bias }) => (finder.found.file, finder.found.bias) = (file, bias),
        None if finder.found.start < end_code
            && field::<u64>(mm, offset!(mm_start_code)) < finder.found.end =>
        {
            (finder.outcome, finder.found.file, finder.found.end) = (FAILED, FileKey::ANONYMOUS, 0);
        }
        None => {}
    }
}

#[inline(always)]
fn take(finder: &mut Finder, step: Step) -> Flow {
    finder.outcome = match step {
        Step::Node(next) => {
            finder.next = next;
            return Flow::Continue;
        }
        Step::Found(vma) => vma,
        Step::Hole => HOLE,
        Step::Failed => FAILED,
    };
    Flow::Break
}

extern "C" fn descend_maple(_: u32, finder: &mut &mut Finder) -> Flow {
    read_into(&mut finder.node, vma::maple_address(finder.next));
    let step = vma::maple_step(finder.next, &finder.node, finder.address);
    take(finder, step)
}

extern "C" fn descend_red_black(_: u32, finder: &mut &mut Finder) -> Flow {
    let vma = finder.next.wrapping_sub(offset!(vma_rb).into());
    let (start, end) = (field(vma, offset!(vma_start)), field(vma, offset!(vma_end)));
    let step = vma::red_black_step(vma, start, end, &field(finder.next, 0), finder.address);
    take(finder, step)
}

/// The key of the kernel's open `file`. A file that reuses a superblock's address and an inode's number
/// has another change time.
#[inline(always)]
pub fn key_of(file: u64) -> FileKey {
    let inode = field(file, offset!(file_inode));
    FileKey::default()
        .mix(field(inode, offset!(inode_sb)))
        .mix(field(inode, offset!(inode_ino)))
        .mix(field(inode, offset!(inode_size)))
        .mix(field(inode, offset!(inode_ctime_sec)))
        .mix((field::<u32>(inode, offset!(inode_ctime_nsec)) & !CTIME_QUERIED).into())
}
