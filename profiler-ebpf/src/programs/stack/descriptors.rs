//! Finds what kinds of descriptor a thread waits for. It takes no lock, as `/proc` would, and by the time that the
//! agent sees a sample, they may be closed or reused.

use core::hint::black_box;

use profiler_common::layout::ABSENT;
use profiler_common::syscall::{Listing, MAX_DESCRIPTORS, Syscall, watches};

use crate::programs::kernel::{Flow, UserMemory, field, offset, repeat, setting};

const S_IFMT: u16 = 0o170_000;
const S_IFSOCK: u16 = 0o140_000;
const S_IFREG: u16 = 0o100_000;
const S_IFIFO: u16 = 0o010_000;
/// The magic numbers of FUSE, NFS, CIFS, SMB2, Ceph and 9P.
const REMOTE: [u32; 6] = [0x6573_5546, 0x6969, 0xff53_4d42, 0xfe53_4d42, 0x00c3_6400, 0x0102_1997];
/// Room for the children of every member that is looked at.
const QUEUE: usize = 128;
const SEVERAL: u64 = 1;

#[repr(C)]
pub struct Classifier {
    call: Syscall,
    /// The task's `fdtable`.
    table: u64,
    /// How far the descriptors have been looked at. For an epoll instance, how many nodes are queued.
    position: u64,
    kinds: u64,
    /// The file of the first socket among them, or [`SEVERAL`].
    socket: u64,
    /// Nonzero once all have been looked at.
    is_complete: u64,
    nodes: [u64; QUEUE],
}

impl Classifier {
    /// Bits of [`watches`]. Descriptors that are listed in user memory count only if `task` is the current one.
    #[inline(always)]
    pub fn classify(&mut self, task: u64, call: &Syscall, is_current: bool) -> u32 {
        (self.call, self.position, self.kinds, self.socket, self.is_complete) = (*call, 0, 0, 0, 0);
        self.table = table_of(files_of(task));
        match call.listing(&setting!(calls)) {
            Some(Listing::Single) => {
                self.note(file_in(self.table, call.arguments[0] as u32));
                self.is_complete = 1;
            }
            Some(Listing::Epoll) if offset!(eventpoll_root) != ABSENT => {
                let file = file_in(self.table, call.arguments[0] as u32);
                if name_of(file) == u64::from_le_bytes(*b"[eventpo") {
                    self.queue(field(field(file, offset!(file_private)), offset!(eventpoll_root)));
                    repeat(MAX_DESCRIPTORS, self, next_member);
                }
            }
            Some(Listing::Poll | Listing::Select) if is_current => {
                repeat(MAX_DESCRIPTORS, self, next_listed);
            }
            _ => {}
        }
        self.kinds as u32
    }

    /// The file of the one socket that the last call waited for, or zero.
    #[inline(always)]
    pub fn only_socket(&self) -> u64 {
        if self.is_complete == 0 || self.socket == SEVERAL { 0 } else { self.socket }
    }

    #[inline(always)]
    fn note(&mut self, file: u64) {
        let kind = kind_of(file);
        self.kinds |= u64::from(kind);
        if kind == watches::SOCKET && self.socket != file {
            self.socket = if self.socket == 0 { file } else { SEVERAL };
        }
    }

    #[inline(always)]
    fn queue(&mut self, node: u64) {
        self.nodes[black_box(self.position as usize) % QUEUE] = node;
        self.position += u64::from(node != 0);
    }
}

extern "C" fn next_listed(_: u32, it: &mut &mut Classifier) -> Flow {
    let Classifier { call, position, .. } = &mut **it;
    let next = call
        .listing(&setting!(calls))
        .and_then(|listing| call.next_descriptor(listing, position, &mut UserMemory));
    let Some(descriptor) = next else {
        it.is_complete = 1;
        return Flow::Break;
    };
    if let Ok(descriptor) = u32::try_from(descriptor) {
        it.note(file_in(it.table, descriptor));
    }
    Flow::Continue
}

/// Goes through the instance's red-black tree by levels, until a second socket decides.
extern "C" fn next_member(index: u32, it: &mut &mut Classifier) -> Flow {
    if u64::from(index) >= it.position || it.socket == SEVERAL {
        it.is_complete = 1;
        return Flow::Break;
    }
    let node = it.nodes[black_box(index as usize) % QUEUE];
    it.note(field(node.wrapping_sub(offset!(epitem_node).into()), offset!(epitem_file)));
    let [_, right, left]: [u64; 3] = field(node, 0);
    it.queue(left);
    it.queue(right);
    Flow::Continue
}

/// A task's `files_struct`, which lasts as long as the task.
#[inline(always)]
pub fn files_of(task: u64) -> u64 {
    field(task, offset!(task_files))
}

#[inline(always)]
pub fn table_of(files: u64) -> u64 {
    field(files, offset!(files_table))
}

#[inline(always)]
pub fn file_in(table: u64, descriptor: u32) -> u64 {
    if descriptor >= field(table, offset!(fdtable_size)) {
        return 0;
    }
    field(field::<u64>(table, offset!(fdtable_files)) + u64::from(descriptor) * 8, 0)
}

/// The first eight bytes.
#[inline(always)]
fn name_of(file: u64) -> u64 {
    field(field(field(file, offset!(file_dentry)), offset!(dentry_name)), 0)
}

#[inline(never)]
pub fn kind_of(file: u64) -> u32 {
    let inode = field(file, offset!(file_inode));
    let magic = || field::<u32>(field(inode, offset!(inode_sb)), offset!(sb_magic));
    match field::<u16>(inode, offset!(inode_mode)) & S_IFMT {
        S_IFSOCK => watches::SOCKET,
        S_IFIFO => watches::PIPE,
        _ if name_of(file) == u64::from_le_bytes(*b"[timerfd") => watches::TIMER,
        S_IFREG if is_remote(magic()) => watches::OTHER | watches::REMOTE,
        _ => watches::OTHER,
    }
}

#[inline(always)]
fn is_remote(magic: u32) -> bool {
    let [fuse, nfs, cifs, smb2, ceph, plan9] = REMOTE;
    magic == fuse
        || magic == nfs
        || magic == cifs
        || magic == smb2
        || magic == ceph
        || magic == plan9
}
