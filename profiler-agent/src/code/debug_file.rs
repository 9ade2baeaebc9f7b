//! Finds the separate debug files of a stripped binary.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::binary::open_regular;
use super::elf::Elf;
use super::{Pin, Root};

#[derive(Debug)]
pub struct DebugFile {
    pub pin: Pin,
    /// The checksum that the binary's link gives, if no build id vouches for the file.
    checksum: Option<u32>,
}

impl DebugFile {
    /// Whether the file belongs to its binary. This may read all of it.
    pub fn is_genuine(&self) -> bool {
        let Some(expected) = self.checksum else { return true };
        let Ok(file) = self.pin.open() else { return false };
        let (mut reader, mut hasher) =
            (BufReader::with_capacity(1 << 16, file), crc32fast::Hasher::new());
        while let Ok(bytes @ [_, ..]) = reader.fill_buf() {
            hasher.update(bytes);
            let length = bytes.len();
            reader.consume(length);
        }
        hasher.finalize() == expected
    }
}

/// Looks where GDB looks, in the root of thread `tid` and in the agent's. It has to be done while the
/// process lives. `path` is the binary's.
pub(super) fn find(binary: &File, path: &Path, tid: u32, debug_dirs: &[PathBuf]) -> Vec<DebugFile> {
    let Some(elf) = Elf::parse(binary).filter(|elf| elf.section(".debug_info").is_none()) else {
        return Vec::new();
    };
    let root = Root::of(tid);
    let in_process = |path: &PathBuf| root.open(path);
    let anywhere = |path: PathBuf| in_process(&path).into_iter().chain(open_regular(&path).ok());
    let pinned = |file: File, checksum| Some(DebugFile { pin: Pin::new(&file).ok()?, checksum });

    let build_id = elf.build_id();
    let by_id = build_id.iter().flat_map(|id| {
        debug_dirs
            .iter()
            .map(|folder| folder.join(format!(".build-id/{}/{}.debug", &id[..2], &id[2..])))
    });
    let id_of = |file: &File| Elf::parse(file)?.build_id();
    if let Some(file) = by_id.flat_map(anywhere).find(|file| id_of(file) == build_id) {
        return pinned(file, None).into_iter().collect();
    }

    let Some((name, checksum)) = elf.debug_link().filter(|(name, _)| !name.contains(&b'/')) else {
        return Vec::new();
    };
    // The path of a process that has changed its root is given as the agent sees it.
    let changed_root = std::fs::read_link(format!("/proc/{tid}/root")).unwrap_or_default();
    let path = Path::new("/").join(path.strip_prefix(changed_root).unwrap_or(path));
    let (name, folder) = (OsStr::from_bytes(&name), path.parent().unwrap_or(&path));
    let beside = [folder.join(name), folder.join(".debug").join(name)];
    let relative = folder.strip_prefix("/").unwrap_or(folder);
    let below =
        debug_dirs.iter().flat_map(|base| [base.join(relative).join(name), base.join(name)]);
    let files = beside.iter().filter_map(in_process).chain(below.flat_map(anywhere));
    files.take(4).filter_map(|file| pinned(file, Some(checksum))).collect()
}
