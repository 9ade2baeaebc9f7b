//! Runs end-to-end tests on Debian's stock kernels, in emulated machines without a network.

pub mod debian;
mod disk;
pub mod emulator;
mod qemu;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use self::debian::BootFiles;
use crate::arch::Arch;
use crate::cargo::Build;
use crate::paths;
use crate::setup::packages::{self, Package};

pub struct Guest {
    /// The Debian release whose current kernel boots. A release keeps to one kernel series.
    release: &'static str,
    pub arch: Arch,
    /// Test programs of the end-to-end crate.
    pub tests: &'static [&'static str],
    runtime: Option<Runtime>,
}

/// A language runtime of the guest's release.
#[derive(Clone, Copy)]
enum Runtime {
    Java,
    Python,
}

/// `lockdown` comes last, as only a reboot undoes it.
const SUPPORTED: &[&str] = &["whole_machine", "capture", "lockdown"];

pub const LINUX_6_1: Guest =
    Guest { release: "bookworm", arch: Arch::X86_64, tests: SUPPORTED, runtime: None };
pub const MACHINE: Guest = Guest { tests: &["whole_machine", "lockdown"], ..LINUX_6_1 };
pub const LINUX_6_12: Guest = Guest { release: "trixie", ..LINUX_6_1 };
pub const LINUX_6_1_ARM64: Guest = Guest { arch: Arch::Aarch64, ..LINUX_6_1 };
pub const LINUX_5_10: Guest = Guest { release: "bullseye", tests: &["old_kernel"], ..LINUX_6_1 };
pub const JVM_6_1: Guest =
    Guest { tests: &["jvm-guest"], runtime: Some(Runtime::Java), ..LINUX_6_1 };
pub const JVM_6_1_ARM64: Guest = Guest { arch: Arch::Aarch64, ..JVM_6_1 };
pub const PYTHON_6_1: Guest =
    Guest { tests: &["python-guest"], runtime: Some(Runtime::Python), ..LINUX_6_1 };
pub const PYTHON_6_1_ARM64: Guest = Guest { arch: Arch::Aarch64, ..PYTHON_6_1 };

impl Guest {
    pub fn packages(&self) -> [Package; 3] {
        [Package::qemu(self.arch), Package::compilers(self.arch), packages::MKE2FS]
    }

    pub fn download(&self) -> Result<BootFiles> {
        BootFiles::fetch(self.release, self.arch)
    }

    /// The files of the release's runtime, if the guest has one.
    pub fn download_runtime(&self) -> Result<Option<PathBuf>> {
        let fetch = |runtime| match runtime {
            Runtime::Java => debian::fetch_java(self.release, self.arch),
            Runtime::Python => debian::fetch_python(self.release, self.arch),
        };
        self.runtime.map(fetch).transpose()
    }

    /// Boots, and runs each of the guest's test programs with `arguments`.
    pub fn test(&self, build: &Build, arguments: &[&str]) -> Result<()> {
        let boot = self.download()?;
        fs::create_dir_all(paths::target())?;
        let folder = tempfile::Builder::new().prefix("guest-").tempdir_in(paths::target())?;
        let disk = disk::make(folder.path(), self, &boot.busybox(), build, arguments)?;
        qemu::boot(self.arch, &boot.kernel(), &disk)
    }
}
