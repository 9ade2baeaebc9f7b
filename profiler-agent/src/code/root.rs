//! Opens paths as a process sees them.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};

use super::binary::reopen_regular;

/// A process's root folder, out of which its symbolic links do not lead.
pub struct Root(Option<OwnedFd>);

impl Root {
    pub fn of(tid: u32) -> Self {
        Self(open(format!("/proc/{tid}/root"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok())
    }

    /// A regular file.
    pub fn open(&self, path: &Path) -> Option<File> {
        self.open_with(path, OFlags::empty())
    }

    /// The same, unless the name is a link of either kind, which could lead to a file that the process may not read.
    pub fn open_unlinked(&self, path: &Path) -> Option<File> {
        let is_single = |file: &File| file.metadata().is_ok_and(|facts| facts.nlink() == 1);
        self.open_with(path, OFlags::NOFOLLOW).filter(is_single)
    }

    fn open_with(&self, path: &Path, flags: OFlags) -> Option<File> {
        let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
        let handle = openat2(self.0.as_ref()?, path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
        reopen_regular(&handle.ok()?.into()).ok()
    }
}
