//! The server's tests on Citus. No package source that the other suites use has it, so it must be installed already.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::Build;
use crate::command::Run;

pub fn require() -> Result<()> {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = versions.filter_map(|it| it.file_name().to_str()?.parse::<u32>().ok()).max();
    let version =
        newest.context("the suite citus needs Postgres from Debian's or Ubuntu's packages")?;
    ensure!(
        Path::new(&format!("/usr/share/postgresql/{version}/extension/citus.control")).exists(),
        "Postgres {version} has no Citus extension. Install Citus 12 or later for it, as the package \
         postgresql-{version}-citus-13.2 of Citus's own repository or from its source: \
         https://docs.citusdata.com/en/stable/installation/single_node_debian.html"
    );
    Ok(())
}

pub fn test(build: &Build, filter: Option<&str>) -> Result<()> {
    let is_servers =
        |name: &str, folder: &Path| name == "server" && folder.ends_with("profiler-server");
    let test = build
        .executables()
        .iter()
        .find(|it| it.is_test && is_servers(&it.name, &it.package_folder));
    let test = test.context("the server's tests were not built")?;
    let mut command = Command::new(&test.path);
    command.current_dir(&test.package_folder).env("PROFILER_TEST_CITUS", "1");
    command.arg("--include-ignored").args(filter).run()
}
