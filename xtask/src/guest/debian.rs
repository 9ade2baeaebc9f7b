//! Downloads a kernel and other packages from any Debian release and architecture. It installs nothing.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::command::{Run, announce};
use crate::paths;
use crate::setup::packages::{self, Package};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// apt's own description of Debian's archive, which Ubuntu ships too.
const ARCHIVE_DESCRIPTION: &str = "/usr/share/python-apt/templates/Debian.info";

/// A folder of the cache that holds a kernel and a static busybox.
pub struct BootFiles(PathBuf);

impl BootFiles {
    pub fn fetch(release: &str, arch: Arch) -> Result<Self> {
        let guests = paths::cache()?.join("guests");
        let files = Self(guests.join(format!("{release}-{}", arch.debian_name())));
        if files.0.exists() {
            return Ok(files);
        }
        announce!(
            "Downloading the kernel and busybox of Debian {release} to {}",
            files.0.display()
        );
        fs::create_dir_all(&guests)?;
        let work = tempfile::tempdir_in(&guests)?;
        let archive = Archive::open(work.path(), release, arch)?;
        let root = archive.unpack(&[&archive.current_kernel()?, "busybox-static"])?;

        // The folder appears whole or not at all.
        let complete = Self(work.path().join("complete"));
        fs::create_dir(&complete.0)?;
        fs::rename(find(&root, &["boot"], "vmlinuz-")?, complete.kernel())?;
        fs::rename(find(&root, &["bin", "usr/bin"], "busybox")?, complete.busybox())?;
        fs::rename(&complete.0, &files.0)?;
        Ok(files)
    }

    pub fn kernel(&self) -> PathBuf {
        self.0.join("vmlinuz")
    }

    pub fn busybox(&self) -> PathBuf {
        self.0.join("busybox")
    }
}

/// Gives a folder of the cache in which JDK 17 is unpacked, with the zlib that it needs.
pub fn fetch_java(release: &str, arch: Arch) -> Result<PathBuf> {
    let packages = ["openjdk-17-jre-headless", "openjdk-17-jdk-headless", "zlib1g"];
    fetch("jdk", release, arch, |archive| archive.unpack(&packages))
}

/// The same for Debian 12's Python.
pub fn fetch_python(release: &str, arch: Arch) -> Result<PathBuf> {
    let packages = [
        "python3.11-minimal",
        "libpython3.11-minimal",
        "libpython3.11-stdlib",
        "libexpat1",
        "zlib1g",
    ];
    fetch("python", release, arch, |archive| archive.unpack(&packages))
}

/// Gives the folder of the cache that has this name. If it is missing, `unpack` makes it.
pub fn fetch(
    name: &str,
    release: &str,
    arch: Arch,
    unpack: impl FnOnce(&Archive) -> Result<PathBuf>,
) -> Result<PathBuf> {
    let guests = paths::cache()?.join("guests");
    let folder = guests.join(format!("{release}-{}-{name}", arch.debian_name()));
    if !folder.exists() {
        announce!("Downloading packages of Debian {release} to {}", folder.display());
        fs::create_dir_all(&guests)?;
        let work = tempfile::tempdir_in(&guests)?;
        fs::rename(unpack(&Archive::open(work.path(), release, arch)?)?, &folder)?;
    }
    Ok(folder)
}

/// One release, seen through apt with a state of its own, so that the machine's is left alone.
pub struct Archive<'a> {
    state: &'a Path,
    arch: Arch,
}

impl<'a> Archive<'a> {
    fn open(state: &'a Path, release: &str, arch: Arch) -> Result<Self> {
        packages::ensure(&[Package::with_file("debian-archive-keyring", KEYRING)])?;
        for folder in ["lists/partial", "cache/archives/partial", "empty", "downloads"] {
            fs::create_dir_all(state.join(folder))?;
        }
        fs::write(state.join("status"), "")?;
        let source = format!("deb [signed-by={KEYRING}] {} {release} main\n", mirror()?);
        fs::write(state.join("sources.list"), source)?;

        let archive = Self { state, arch };
        archive.apt("apt-get").args(["--error-on=any", "update"]).run()?;
        Ok(archive)
    }

    /// Builds leave the archive as they are superseded; the metapackage names the current one.
    pub fn current_kernel(&self) -> Result<String> {
        let metapackage = format!("linux-image-cloud-{}", self.arch.debian_name());
        let mut needed = self.dependencies(&[&metapackage])?.into_iter();
        let image = needed.find(|name| name.starts_with("linux-image-"));
        image.with_context(|| format!("{metapackage} depends on no kernel"))
    }

    /// What the packages themselves depend on.
    pub fn dependencies(&self, packages: &[&str]) -> Result<Vec<String>> {
        let relations = self.apt("apt-cache").arg("depends").args(packages).read()?;
        let names = relations.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(names.map(str::to_owned).collect())
    }

    /// Has the next [`Archive::unpack`] add these packages and all that they need, as a root that works.
    pub fn download_with_dependencies(&self, packages: &[impl AsRef<OsStr>]) -> Result<()> {
        fs::create_dir_all(self.state.join("downloads/partial"))?;
        self.apt("apt-get")
            .arg(format!("-oDir::Cache::archives={}", self.state.join("downloads").display()))
            .args(["install", "--download-only", "--yes", "--no-install-recommends"])
            .args(packages)
            .run()?;
        let root = self.state.join("root");
        for folder in ["bin", "lib", "lib64", "sbin"] {
            fs::create_dir_all(root.join("usr").join(folder))?;
            symlink(format!("usr/{folder}"), root.join(folder))?;
        }
        Ok(())
    }

    /// Unpacks the packages, and gives the folder that holds their files.
    pub fn unpack(&self, packages: &[&str]) -> Result<PathBuf> {
        let (downloads, root) = (self.state.join("downloads"), self.state.join("root"));
        if !packages.is_empty() {
            self.apt("apt-get").current_dir(&downloads).arg("download").args(packages).run()?;
        }
        for file in fs::read_dir(downloads)? {
            let file = file?.path();
            if file.extension().is_some_and(|ending| ending == "deb") {
                Command::new("dpkg-deb").arg("--extract").arg(file).arg(&root).run()?;
            }
        }
        Ok(root)
    }

    fn apt(&self, program: &str) -> Command {
        let mut apt = Command::new(program);
        apt.env("LC_ALL", "C").arg("-qq");
        for (option, path) in [
            ("Dir::State::lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::State::extended_states", "extended_states"),
            ("Dir::Cache", "cache"),
            ("Dir::Etc::sourcelist", "sources.list"),
            ("Dir::Etc::sourceparts", "empty"),
        ] {
            apt.arg(format!("-o{option}={}", self.state.join(path).display()));
        }
        for option in ["APT::Architecture", "APT::Architectures"] {
            apt.arg(format!("-o{option}={}", self.arch.debian_name()));
        }
        // apt's unprivileged user cannot reach root's cache folder.
        apt.args(["-oAcquire::Languages=none", "-oAPT::Sandbox::User=root"]);
        apt
    }
}

/// `DEBIAN_MIRROR`, else the mirror that this machine uses, else Debian's default.
fn mirror() -> Result<String> {
    if let Ok(mirror) = env::var("DEBIAN_MIRROR") {
        return Ok(mirror);
    }
    let in_use = Command::new("apt-get")
        .args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"])
        .read()?;
    if let Some(mirror) = in_use.lines().next() {
        return Ok(mirror.to_owned());
    }
    packages::ensure(&[Package::with_file("python-apt-common", ARCHIVE_DESCRIPTION)])?;
    let description = fs::read_to_string(ARCHIVE_DESCRIPTION)?;
    let default = description.lines().find_map(|line| line.strip_prefix("BaseURI: "));
    Ok(default.context("no Debian mirror is known: set DEBIAN_MIRROR")?.to_owned())
}

fn find(root: &Path, folders: &[&str], prefix: &str) -> Result<PathBuf> {
    let entries = folders.iter().filter_map(|folder| fs::read_dir(root.join(folder)).ok());
    let found =
        entries.flatten().flatten().find(|it| it.file_name().to_string_lossy().starts_with(prefix));
    Ok(found.with_context(|| format!("the downloaded packages hold no {prefix}*"))?.path())
}
