//! Set-up, demo, tests and packaging. Each task installs what it needs first.

mod arch;
mod bench;
mod cargo;
mod citus;
mod clients;
mod command;
mod demo;
mod dist;
mod go;
mod guest;
mod image;
mod java;
mod kubernetes;
mod lint;
mod page;
mod paths;
mod python;
mod root;
mod setup;
mod suite;

use std::net::SocketAddr;
use std::process::ExitCode;

use clap::Parser;

use crate::demo::Workload;
use crate::suite::Suite;

/// Set-up, demo, tests and packaging. Each task installs what it needs first.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what building and the default test suites need
    Setup,
    /// Start a server, an agent and a sample workload, and print the page's address
    Demo {
        /// The server's address; port 0 takes any free port
        #[arg(long, default_value = "127.0.0.1:7070")]
        listen: SocketAddr,
        /// Profile a Flink job with a hot, a sleeping and a back-pressured operator instead
        #[arg(long)]
        flink: bool,
    },
    /// Run the default test suites, or one suite
    Test {
        /// Run only this suite
        suite: Option<Suite>,
        /// Run only the tests whose names contain this text
        filter: Option<String>,
        /// Add the planted jobs, scale, Node.js, the other kernels, arm64, the clusters, Grafana's panel, and the other JDKs, collectors, and releases of Flink, Python and Go
        #[arg(long, conflicts_with = "suite")]
        all: bool,
    },
    /// Build in release mode and run a benchmark. Run nothing else meanwhile
    #[command(subcommand)]
    Bench(bench::Benchmark),
    /// Check formatting, and run clippy, tsc, ESLint and ruff with warnings denied
    Lint,
    /// Make a release archive and its checksum in target/dist
    Dist,
    /// Make the container image, as an OCI archive in target/dist; needs no Docker
    Image,
    /// Render deploy/manifests from the Helm chart
    Manifests,
    /// Generate the agent's table of Python's offsets from each version's headers
    PythonOffsets,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Setup => suite::prepare(&Suite::selection(None, false)),
        Task::Demo { listen, flink } => {
            demo::run(listen, if flink { Workload::FlinkJob } else { Workload::OrderService })
        }
        Task::Test { suite, filter, all } => {
            suite::run(&Suite::selection(suite, all), filter.as_deref())
        }
        Task::Bench(benchmark) => bench::run(benchmark),
        Task::Lint => lint::run(),
        Task::Dist => dist::run(),
        Task::Image => image::run(),
        Task::Manifests => kubernetes::manifests::run(),
        Task::PythonOffsets => python::offsets::write(),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
