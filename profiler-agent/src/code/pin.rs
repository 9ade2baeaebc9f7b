//! Keeps a file openable after it is deleted or its process exits, without using up a descriptor.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::ptr;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

/// A mapping of the file's first page, which is never touched.
#[derive(Debug)]
pub struct Pin {
    address: usize,
}

impl Pin {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so no other mapping is replaced.
        let address = unsafe {
            mmap(ptr::null_mut(), page_size(), ProtFlags::empty(), MapFlags::PRIVATE, file, 0)
        }?;
        Ok(Self { address: address.expose_provenance() })
    }

    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// A path that opens the file for as long as the pin lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/map_files/{:x}-{:x}", self.address, self.address + page_size()).into()
    }

    pub fn open(&self) -> io::Result<File> {
        File::open(self.path())
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        // SAFETY: the mapping is this pin's own, and nothing refers into it.
        let _ = unsafe { munmap(ptr::with_exposed_provenance_mut(self.address), page_size()) };
    }
}
