//! One executable file or library.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use profiler_unwind::FileKey;
use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create};

use super::{AddressSpace, DebugFile, Pin};

#[derive(Debug)]
pub struct Binary {
    pub key: FileKey,
    /// The file's name without its folder.
    pub name: String,
    /// Absent if the agent may not open the file.
    pub pin: Option<Pin>,
    /// Separate debug files that may belong to it, the best first.
    pub debug_files: Vec<DebugFile>,
}

impl Binary {
    /// No file has a slash in its name.
    pub const ANONYMOUS_NAME: &str = "/anonymous";

    /// Stands for all code that no file backs.
    pub fn anonymous() -> &'static Arc<Self> {
        static ANONYMOUS: LazyLock<Arc<Binary>> = LazyLock::new(|| {
            let name = Binary::ANONYMOUS_NAME.to_owned();
            Arc::new(Binary { key: FileKey::ANONYMOUS, name, pin: None, debug_files: Vec::new() })
        });
        &ANONYMOUS
    }

    /// The vDSO, which is the same in every 64-bit process, copied from the agent's own.
    pub(super) fn vdso() -> io::Result<Self> {
        let range =
            AddressSpace::read(std::process::id())?.vdso().ok_or(io::ErrorKind::NotFound)?;
        let start =
            std::ptr::with_exposed_provenance::<u8>(usize::try_from(range.start).unwrap_or(0));
        // SAFETY: the kernel maps the vDSO readable for the life of the process, and never changes it.
        let image = unsafe { std::slice::from_raw_parts(start, range.count()) };
        let mut file = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC)?);
        file.write_all(image)?;
        let pin = Some(Pin::new(&file)?);
        Ok(Self { key: FileKey::VDSO, name: "vdso".to_owned(), pin, debug_files: Vec::new() })
    }
}

/// Opens a path for reading only if it leads to a regular file. Opening a device can have effects, and
/// opening a FIFO blocks.
pub(super) fn open_regular(path: &Path) -> io::Result<File> {
    reopen_regular(&rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// The same for a descriptor opened with `O_PATH`.
pub(super) fn reopen_regular(handle: &File) -> io::Result<File> {
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    // Without this flag, a lease on the file would hold the agent up.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(rustix::fs::open(format!("/proc/self/fd/{}", handle.as_raw_fd()), flags, Mode::empty())?
        .into())
}
