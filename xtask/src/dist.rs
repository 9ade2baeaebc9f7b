//! The release archive.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::arch::Arch;
use crate::cargo::{self, Build};
use crate::command::{Run, announce};
use crate::{page, paths, setup};

pub const PROGRAMS: [&str; 2] = ["profiler-agent", "profiler-server"];
const DOCUMENTS: [&str; 5] = ["README.md", "CHANGELOG.md", "docs", "LICENSE-APACHE", "LICENSE-MIT"];

/// Builds both programs for release.
pub fn build() -> Result<Build> {
    ensure!(
        !page::is_left_out(),
        "PROFILER_NO_PAGE is set, but a release has the page. Unset it, or build a server without \
         the page with `cargo build --release`"
    );
    setup::ensure(&[])?;
    announce!("Building for release");
    Build::of(
        cargo::command()
            .args(["build", "--release", "--locked"])
            .args(PROGRAMS.iter().flat_map(|package| ["-p", package])),
    )
}

pub fn run() -> Result<()> {
    let build = build()?;
    let programs: Vec<_> =
        PROGRAMS.into_iter().map(|name| build.program(name)).collect::<Result<_>>()?;
    let version = env!("CARGO_PKG_VERSION");
    let name = format!("cluster-profiler-{version}-{}-linux", Arch::host()?.name());
    let archive = pack(&paths::target().join("dist"), &name, &programs)?;
    println!("{}", archive.display());
    Ok(())
}

/// The manual links to these. Their paths are from the checkout's root.
fn pages_beside_the_code() -> Result<Vec<String>> {
    let search = ". ( -name target -o -name node_modules -o -name .?* ) -prune -o -path ./*/README.md -print";
    let found =
        Command::new("find").current_dir(paths::checkout()).args(search.split(' ')).read()?;
    Ok(found.lines().map(str::to_owned).collect())
}

/// Writes `NAME.tar.gz`, which unpacks to a folder `NAME`, and `NAME.tar.gz.sha256` beside it.
fn pack(folder: &Path, name: &str, programs: &[&Path]) -> Result<PathBuf> {
    let staging = tempfile::tempdir()?;
    let top = staging.path().join(name);
    // Some of its folders have the programs' names.
    let manual = top.join("manual");
    fs::create_dir_all(&manual)?;
    Command::new("cp").args(programs).arg(&top).run()?;
    Command::new("cp")
        .current_dir(paths::checkout())
        .args(["--recursive", "--parents"])
        .args(DOCUMENTS)
        .args(pages_beside_the_code()?)
        .arg(manual)
        .run()?;

    let archive = format!("{name}.tar.gz");
    fs::create_dir_all(folder)?;
    Command::new("tar")
        .current_dir(staging.path())
        .args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--mode=go=u-w"])
        .arg("--file")
        .arg(folder.join(&archive))
        .arg(name)
        .run()?;
    let checksum = Command::new("sha256sum").current_dir(folder).arg(&archive).read()?;
    fs::write(folder.join(format!("{archive}.sha256")), checksum + "\n")?;
    Ok(folder.join(archive))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_archive_unpacks_to_the_programs_and_the_manual_and_matches_its_checksum() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let programs = PROGRAMS.map(|name| folder.path().join(name));
        programs.iter().try_for_each(|path| fs::write(path, ""))?;
        let archive = pack(folder.path(), "release", &programs.each_ref().map(PathBuf::as_path))?;

        let listing = Command::new("tar").arg("-tzf").arg(archive).read()?;
        let (manual, rest): (Vec<_>, Vec<_>) =
            listing.lines().partition(|it| it.starts_with("release/manual/"));
        assert_eq!(rest, ["release/", "release/profiler-agent", "release/profiler-server"]);
        for page in ["LICENSE-MIT", "docs/guides/install.md", "profiler-server/README.md"] {
            assert!(manual.contains(&&*format!("release/manual/{page}")), "{listing}");
        }
        let mut check = Command::new("sha256sum");
        check.current_dir(&folder).args(["--check", "--quiet", "release.tar.gz.sha256"]).run()
    }

    #[test]
    fn the_archive_gets_our_pages_and_none_of_a_dependency() -> Result<()> {
        let pages = pages_beside_the_code()?;
        assert!(pages.contains(&"./profiler-agent/src/ship/README.md".to_owned()), "{pages:?}");
        assert!(pages.iter().all(|it| !it.contains("node_modules")), "{pages:?}");
        Ok(())
    }
}
