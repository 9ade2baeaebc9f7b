//! A test's folder, and its turn on the machine.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

use crate::{Schedstat, assert_near, programs};

static MACHINE: Mutex<()> = Mutex::new(());

/// A temporary folder. Only one exists at a time, so tests do not compete for the CPU.
pub struct Scratch {
    folder: TempDir,
    stolen_before: f64,
    _turn: MutexGuard<'static, ()>,
}

impl Scratch {
    /// Waits for the test before this one to end.
    #[expect(clippy::new_without_default, reason = "it blocks, which a default should not")]
    pub fn new() -> Self {
        assert!(
            rustix::process::geteuid().is_root(),
            "this test needs root: use `cargo xtask test`"
        );
        let turn = MACHINE.lock().unwrap_or_else(PoisonError::into_inner);
        // On a disk, as /tmp may not be; and open to the other users that tests and Postgres run as.
        let mut folder = tempfile::Builder::new();
        folder.prefix("profiler-e2e-").permissions(Permissions::from_mode(0o755));
        let folder = folder.tempdir_in("/var/tmp").expect("/var/tmp is writable");
        Self { folder, stolen_before: Schedstat::stolen(), _turn: turn }
    }

    /// Compares time on a CPU with what threads' CPU clocks counted. Those stand still while a hypervisor has the CPU,
    /// so the profile may also hold what the kernel says was stolen during this test.
    #[track_caller]
    pub fn assert_cpu_time(&self, what: &str, actual: f64, clocks: f64, tolerance: f64) {
        let stolen = Schedstat::stolen() - self.stolen_before;
        let what = format!("{what}, with {stolen:.2} s stolen,");
        assert_near(&what, actual, actual.clamp(clocks, clocks + stolen), tolerance);
    }

    /// The folder itself.
    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// A path in the folder, whose parents exist.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.root().join(name);
        fs::create_dir_all(path.parent().expect("it is in the folder")).expect("a new folder");
        path
    }

    /// Copies a workload, or another file built with them, into the folder.
    pub fn install(&self, workload: &str, name: impl AsRef<Path>) -> PathBuf {
        let path = self.path(name);
        fs::copy(programs::workload_path(workload), &path).expect("the build made this file");
        path
    }
}

/// Fails unless this is one of xtask's guests, where the whole machine belongs to the test.
pub fn assert_in_guest() {
    let boot_arguments = fs::read_to_string("/proc/cmdline").expect("/proc is mounted");
    assert!(
        boot_arguments.split_whitespace().any(|word| word == "cluster_profiler.guest"),
        "this test runs only in a guest: use `cargo xtask test`"
    );
}
