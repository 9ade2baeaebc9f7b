//! Reads the current thread's stack in blocks. A read costs much the same whatever its length, and a walk's lie close together.

use profiler_unwind::{End, Memory};

use crate::programs::kernel::{UserMemory, read_user};

const WORDS: usize = 64;
/// The bits of an address that choose a word. A block lies within one page, and so is as readable as any of its words.
const WITHIN: u64 = (WORDS as u64 - 1) * 8;

#[repr(C)]
pub struct Block {
    start: u64,
    words: [u64; WORDS],
}

#[inline(always)]
fn index(address: u64) -> usize {
    (address / 8) as usize % WORDS
}

impl Block {
    #[inline(always)]
    pub fn forget(&mut self) {
        self.start = WITHIN;
    }

    /// For an address that is not aligned, it reads that word alone.
    #[inline(never)]
    fn load(&mut self, address: u64) -> bool {
        self.forget();
        if !address.is_multiple_of(8) {
            return read_user(bytemuck::bytes_of_mut(&mut self.words[index(address)]), address);
        }
        let is_read = read_user(bytemuck::bytes_of_mut(&mut self.words), address & !WITHIN);
        if is_read {
            self.start = address & !WITHIN;
        }
        is_read
    }
}

impl Memory for Block {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Result<u64, End> {
        let is_there = address & !WITHIN == self.start || self.load(address);
        if is_there { Ok(self.words[index(address)]) } else { Err(End::Unreadable) }
    }

    #[inline(always)]
    fn lasting_word(&mut self, address: u64) -> Result<u64, End> {
        UserMemory.word(address)
    }
}
