//! Builds the benchmarks, which are in `profiler-bench`, and runs them.

mod programs;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::Subcommand;

use crate::command::{Run, announce, as_root};
use crate::setup::packages::{self, Package};
use crate::{cargo, java, paths, setup};

const PROFILE_BEE: &str = "0.3.13";

#[derive(Subcommand)]
pub enum Benchmark {
    /// Ingest, disk and queries under a simulated fleet, beside a row for each sample
    #[command(disable_help_flag = true)]
    Server {
        /// `--help` lists them
        #[arg(allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
    /// The agent's CPU, memory and slowdown, beside other profilers
    #[command(disable_help_flag = true)]
    Agent {
        /// `--help` lists them
        #[arg(allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
    /// The agent's CPU, the disk and a graph's time on a Flink job, beside the build in `--base FOLDER`
    #[command(disable_help_flag = true)]
    Beside {
        /// `--help` lists them
        #[arg(allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
    /// How long the agent holds a process up, and its accounts on a large node
    #[command(disable_help_flag = true)]
    Harm {
        /// `--help` lists them
        #[arg(allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
    /// The share of whole stacks and of named frames in programs that others wrote, beside perf
    #[command(disable_help_flag = true)]
    Programs {
        /// Only install the programs, and print the folder that `bench-programs --tools` takes
        #[arg(long)]
        install_only: bool,
        /// `--help` lists them
        #[arg(allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
}

pub fn run(benchmark: Benchmark) -> Result<()> {
    match benchmark {
        Benchmark::Server { flags } => {
            setup::ensure(&[packages::POSTGRES])?;
            let release = build()?;
            let mut command = Command::new(release.join("bench-server"));
            command.arg("--server").arg(release.join("profiler-server"));
            command.arg("--folder").arg(paths::target()).args(flags).run()
        }
        Benchmark::Agent { flags } => {
            let peers =
                [packages::PERF, Package::with_file("libbpf-tools", "/usr/sbin/offcputime")];
            setup::ensure(&[&peers[..], &[packages::POSTGRES]].concat())?;
            java::DEMO.prepare()?;
            let probee = setup::cargo_install("profile-bee", PROFILE_BEE, "probee")?;
            let release = build()?;
            let mut command = as_root(release.join("bench-agent"))?;
            command.arg("--agent").arg(release.join("profiler-agent"));
            command.arg("--probee").arg(probee).args(flags).run()
        }
        Benchmark::Beside { flags } => {
            setup::ensure(&[packages::POSTGRES])?;
            java::DEMO.prepare()?;
            let release = build()?;
            as_root(release.join("bench-beside"))?.arg("--programs").arg(&release).args(flags).run()
        }
        Benchmark::Harm { flags } => {
            let release = build()?;
            as_root(release.join("bench-harm"))?
                .arg("--agent")
                .arg(release.join("profiler-agent"))
                .args(flags)
                .run()
        }
        Benchmark::Programs { install_only, flags } => {
            let tools = programs::ensure()?;
            if install_only {
                println!("{}", tools.display());
                return Ok(());
            }
            setup::ensure(&[])?;
            let release = build()?;
            let mut command = as_root(release.join("bench-programs"))?;
            command.arg("--agent").arg(release.join("profiler-agent"));
            command.arg("--tools").arg(tools).args(flags).run()
        }
    }
}

/// All benchmarks select the same packages, so that they share a build.
fn build() -> Result<PathBuf> {
    announce!("Building the programs and the benchmarks");
    let packages = ["-p", "profiler-agent", "-p", "profiler-server", "-p", "profiler-bench"];
    cargo::command().args(["build", "--release"]).args(packages).run()?;
    Ok(paths::target().join("release"))
}
