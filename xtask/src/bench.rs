//! Builds the benchmarks, which are in `profiler-bench`, and runs them.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;
use clap::Subcommand;

use crate::command::{Run, announce};
use crate::setup::packages;
use crate::{cargo, paths, setup};

#[derive(Subcommand)]
pub enum Benchmark {
    /// Ingest, disk and queries under a simulated fleet, beside a row for each sample
    #[command(disable_help_flag = true)]
    Server {
        /// `--help` lists them
        #[arg(allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
}

pub fn run(Benchmark::Server { flags }: Benchmark) -> Result<()> {
    setup::ensure(&[packages::POSTGRES])?;
    announce!("Building the server and the benchmark");
    cargo::command()
        .args(["build", "--release", "-p", "profiler-server", "-p", "profiler-bench"])
        .run()?;
    let release = paths::target().join("release");
    Command::new(release.join("profiler-bench"))
        .arg("--server")
        .arg(release.join("profiler-server"))
        .arg("--folder")
        .arg(paths::target())
        .args(flags)
        .run()
}
