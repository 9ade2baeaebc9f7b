//! The `profiler-server` command.

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match profiler_server::run(&profiler_server::Config::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
