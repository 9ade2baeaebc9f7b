//! The two ways in which the agent reads a thread's stack.

use profiler_common::record::{COPY_BLOCK, StackCopy, block_length};
use profiler_unwind::{End, Memory};

/// The part of a stack that the kernel copied.
pub struct Copied<'a>(pub &'a StackCopy);

impl Memory for Copied<'_> {
    fn word(&mut self, address: u64) -> Result<u64, End> {
        let read = || {
            let offset = usize::try_from(address.checked_sub(self.0.base)?).ok()?;
            let block = self.0.blocks.get(offset / COPY_BLOCK)?;
            let valid = block.get(..self.0.lengths[offset / COPY_BLOCK] as usize)?;
            valid.get(offset % COPY_BLOCK..)?.first_chunk().copied()
        };
        read().map(u64::from_ne_bytes).ok_or(End::Unreadable)
    }
}

/// The memory of a thread that is not running, read a block at a time.
pub struct Live {
    tid: u32,
    stack_top: u64,
    base: u64,
    block: Vec<u8>,
}

impl Live {
    pub fn new(tid: u32, stack_top: u64) -> Self {
        Self { tid, stack_top, base: u64::MAX, block: Vec::new() }
    }

    /// Says whether all of `into` was read.
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let (Ok(tid), Ok(address)) = (self.tid.try_into(), address.try_into()) else {
            return false;
        };
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec {
            iov_base: std::ptr::without_provenance_mut(address),
            iov_len: into.len(),
        };
        // SAFETY: the kernel writes only to `into`, and checks the other process's address itself.
        let read =
            unsafe { libc::process_vm_readv(tid, &raw const local, 1, &raw const remote, 1, 0) };
        usize::try_from(read) == Ok(into.len())
    }
}

impl Memory for Live {
    fn word(&mut self, address: u64) -> Result<u64, End> {
        let within = usize::try_from(address % COPY_BLOCK as u64).unwrap_or(0);
        let base = address - within as u64;
        if within + 8 > COPY_BLOCK {
            let mut word = [0; 8];
            return self
                .read(address, &mut word)
                .then(|| u64::from_ne_bytes(word))
                .ok_or(End::Unreadable);
        }
        if base != self.base {
            let mut block = vec![0; block_length(base, self.stack_top)];
            if !self.read(base, &mut block) {
                return Err(End::Unreadable);
            }
            (self.base, self.block) = (base, block);
        }
        let word = self.block.get(within..).and_then(<[u8]>::first_chunk);
        word.copied().map(u64::from_ne_bytes).ok_or(End::Unreadable)
    }
}
