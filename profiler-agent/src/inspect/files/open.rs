//! Opens the files that processes have mapped, and holds on to them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use profiler_unwind::FileKey;
use rustix::fs::Statx;

use super::copy::Copies;
use super::debug_file;
use super::root::{Root, device_of, facts, handle, open_regular};
use crate::binary::{Binary, Pin};
use crate::inspect::watchdog::{Mount, Watchdog};
use crate::kernel::Introspection;
use crate::metrics::{Lost, Metrics};

/// The largest file on a volume that is copied before a stack has passed through it.
const MAX_EAGER_COPY: u64 = 4 << 20;
/// Set in a device's number, it stands for the folders that are searched for its binaries' debug files.
const DEBUG_SEARCH: u64 = 1 << 63;

/// A file as a thread has it mapped.
pub struct Mapping<'a> {
    pub tid: u32,
    pub range: &'a Range<u64>,
    /// As `maps` gives it, if that has been read.
    pub device: Option<u64>,
    /// Says of its key whether it is needed for sure, and not only in case that the process exits.
    pub is_needed: &'a dyn Fn(FileKey) -> bool,
}

pub struct Opener {
    introspection: Arc<Introspection>,
    debug_dirs: Vec<PathBuf>,
    pub(super) copies: Copies,
    digest: RandomState,
    watchdog: Arc<Watchdog>,
    metrics: Arc<Metrics>,
}

impl Opener {
    pub fn new(
        introspection: Arc<Introspection>,
        debug_dirs: Vec<PathBuf>,
        volume_bytes: u64,
        watchdog: Arc<Watchdog>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            introspection,
            debug_dirs,
            copies: Copies::new(volume_bytes),
            digest: RandomState::new(),
            watchdog,
            metrics,
        }
    }

    /// Opens the very file, even if it was deleted or lies in another mount namespace, unless it is `known`. There is
    /// none if the mapping is gone, or is not worth its copy yet.
    pub(super) fn open(
        &self,
        mapping: &Mapping,
        known: impl Fn(FileKey) -> Option<Arc<Binary>>,
    ) -> Option<Arc<Binary>> {
        let Mapping { tid, range, .. } = mapping;
        let link =
            PathBuf::from(format!("/proc/{tid}/map_files/{:x}-{:x}", range.start, range.end));
        let path = fs::read_link(&link).ok()?.into_os_string();
        let path = Path::new(OsStr::from_bytes(
            path.as_bytes().strip_suffix(b" (deleted)").unwrap_or(path.as_bytes()),
        ));
        let by_path = self.digest.hash_one(path);
        let open = || {
            let mut mount = Mount {
                key: mapping.device.unwrap_or(by_path),
                file: path.to_string_lossy().into(),
            };
            let (handle, root) = self
                .watchdog
                .touch(&mount, || io::Result::Ok((handle(&link)?, Root::of(*tid))))??;
            let facts = facts(&handle)?;
            mount.key = device_of(&facts);
            let found = Found { handle, facts, root, path, mount };
            self.watchdog.touch(&found.mount, || self.hold(&found, mapping.is_needed, known))?
        };
        match open() {
            Ok(binary) => binary,
            Err(_) if fs::read_link(&link).is_err() => None,
            Err(error) => {
                tracing::debug!("cannot open {:?}: {error}", path.as_os_str());
                Some(Arc::new(Binary::unreadable(FileKey::default().mix(by_path), &name_of(path))))
            }
        }
    }

    fn hold(
        &self,
        found: &Found,
        is_needed: &dyn Fn(FileKey) -> bool,
        known: impl Fn(FileKey) -> Option<Arc<Binary>>,
    ) -> io::Result<Option<Arc<Binary>>> {
        let Found { handle, facts, root, path, mount } = found;
        let is_volume = root.is_volume(handle);
        let file = open_regular(handle)?;
        let pin = Pin::new(&file)?;
        let key = self.introspection.file_at(pin.address()).unwrap_or_else(|| key_of(facts));
        if let Some(binary) = known(key) {
            return Ok(Some(binary));
        }
        if is_volume && !is_needed(key) && facts.stx_size > MAX_EAGER_COPY {
            return Ok(None);
        }
        let (pin, device) = if is_volume {
            (self.copy(&file), None)
        } else {
            (Some(pin.lasting()), Some(mount.key))
        };
        let search = || {
            debug_file::find(
                &file,
                path,
                root,
                &self.debug_dirs,
                |path| self.open_own(path),
                |file| self.copy(file),
            )
        };
        let folders = Mount {
            key: mount.key | DEBUG_SEARCH,
            file: format!("the debug file of {}", mount.file).into(),
        };
        let debug_files = self.watchdog.touch(&folders, search).unwrap_or_default();
        Ok(Some(Arc::new(Binary {
            size: facts.stx_size,
            pin,
            device,
            debug_files,
            ..Binary::unreadable(key, &name_of(path))
        })))
    }

    fn open_own(&self, path: &Path) -> Option<File> {
        let mount = Mount { key: DEBUG_SEARCH, file: "a folder of --debug-dir".into() };
        self.watchdog.touch(&mount, || open_regular(&handle(path)?)).ok()?.ok()
    }

    fn copy(&self, file: &File) -> Option<Pin> {
        let copy = self.copies.copy(file);
        if copy.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::OutOfMemory) {
            self.metrics.lose(Lost::VolumeMemory, 1);
        }
        copy.ok()
    }
}

struct Found<'a> {
    handle: OwnedFd,
    facts: Statx,
    root: Root,
    path: &'a Path,
    mount: Mount,
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// The kernel programs will not meet this key, but it tells files apart as well as theirs.
fn key_of(facts: &Statx) -> FileKey {
    let (device, changed) = (device_of(facts), facts.stx_ctime);
    let parts = [
        device,
        facts.stx_ino,
        facts.stx_size,
        changed.tv_sec.cast_unsigned(),
        changed.tv_nsec.into(),
    ];
    parts.into_iter().fold(FileKey::default(), FileKey::mix)
}
