//! A guest's root file system: busybox, the C libraries, and the build's products.
//!
//! It is a disk and not an initramfs, because the tests wait for `fsync`.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Guest, Runtime};
use crate::arch::Arch;
use crate::cargo::{self, Build};
use crate::command::{debugging_variables, quote};
use crate::root::Root;
use crate::{java, paths, python};

const LIBRARIES: [&str; 4] = ["libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"];

/// Writes the disk image in `folder`, and returns its path.
pub fn make(
    folder: &Path,
    guest: &Guest,
    busybox: &Path,
    build: &Build,
    arguments: &[&str],
) -> Result<PathBuf> {
    let root = Root(folder.join("root"));
    root.copy(busybox, "bin/busybox")?;
    root.add_libraries(guest.arch, &LIBRARIES)?;
    root.add_script("init", include_str!("init.sh"))?;

    mirror(&root, build.program("profiler-agent")?)?;
    for program in build.executables().iter().filter(|it| it.is_end_to_end() && !it.is_test) {
        mirror(&root, &program.path)?;
    }
    for workload in fs::read_dir(build.workloads()?)? {
        mirror(&root, &workload?.path())?;
    }
    match guest.runtime.zip(guest.download_runtime()?) {
        Some((Runtime::Java, files)) => add_java(&root, &files, guest.arch)?,
        Some((Runtime::Python, files)) => add_python(&root, &files)?,
        None => {}
    }

    let arguments = arguments.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
    let mut script = String::from("#!/bin/sh\nstatus=0\n");
    for assignment in debugging_variables() {
        writeln!(script, "export {}", quote(&assignment))?;
    }
    for name in guest.tests {
        let test = build.end_to_end_test(name)?;
        mirror(&root, test)?;
        writeln!(script, "{} {arguments} || status=1", quote(&test.to_string_lossy()))?;
    }
    root.add_script("run-tests", &(script + "exit $status\n"))?;

    let image = folder.join("disk.img");
    root.write_disk(&image, 2)?;
    Ok(image)
}

/// A build product keeps its path, since the tests were compiled to look there.
fn mirror(root: &Root, file: &Path) -> Result<()> {
    root.copy(file, file.strip_prefix("/")?)
}

/// The runtime takes the place of the host's JDK, beside the plain workloads.
fn add_java(root: &Root, runtime: &Path, arch: Arch) -> Result<()> {
    let folder = java::folder().strip_prefix("/")?.to_owned();
    root.copy_tree(runtime, "")?;
    root.copy_tree(&java::folder().join("plain"), folder.join("plain"))?;
    let jdk = java::Jdk::DEFAULT;
    Ok(symlink(jdk.packaged_home(arch), root.0.join(folder).join(jdk.name()))?)
}

/// It takes the place of the host's Python, beside the scripts.
fn add_python(root: &Root, runtime: &Path) -> Result<()> {
    let scripts = paths::checkout().join(cargo::END_TO_END).join("python");
    root.copy_tree(runtime, "")?;
    root.copy_tree(&scripts, scripts.strip_prefix("/")?)?;
    let folder = root.0.join(python::folder().strip_prefix("/")?).join("system");
    fs::create_dir_all(&folder)?;
    Ok(symlink("/usr/bin/python3.11", folder.join("program"))?)
}
