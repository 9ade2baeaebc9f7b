//! The command line.

mod check;
mod kubernetes;
mod record;
mod relay;
mod replay;
mod run;
mod sampling;
mod signals;
mod status;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use profiler_service::flags::parse_filter;
use tracing_subscriber::EnvFilter;

/// Profiles on-CPU and off-CPU time with eBPF.
#[derive(Parser)]
#[command(name = "profiler-agent", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// What to log to standard error: error, warn, info, debug, or a filter such as `warn,aya=debug`.
    #[arg(long, global = true, env = "PROFILER_LOG", default_value = "info", value_name = "FILTER", value_parser = parse_filter)]
    log: String,
}

#[derive(Subcommand)]
enum Command {
    /// Profile continuously, and send the profiles to a server.
    Run(Box<run::Run>),
    /// Profile a command or a process into a file. Needs no server.
    Record(Box<record::Record>),
    /// Say what this machine allows, and how to mend what it does not.
    Check(check::Check),
    /// Measure the accounts on recorded events.
    #[command(hide = true)]
    Replay(replay::Replay),
}

pub fn main() -> ExitCode {
    crate::footprint::keep_heaps_short();
    let Arguments { command, log } = Arguments::parse();
    tracing_subscriber::fmt()
        // The Kubernetes client would log each failed request as an error. The watch reports an outage once.
        .with_env_filter(EnvFilter::new(format!("kube_client=off,{log}")))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        // Reporting that standard error cannot be written to would panic.
        .log_internal_errors(false)
        .init();
    execute(command).unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "error: {error:#}");
        ExitCode::FAILURE
    })
}

fn execute(command: Command) -> Result<ExitCode> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match command {
        Command::Run(run) => runtime()?.block_on(run.execute()),
        Command::Record(record) => runtime()?.block_on(record.execute()),
        Command::Check(check) => Ok(check.execute()),
        Command::Replay(replay) => replay.execute(),
    }
}
