//! The `profiler-server` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    match profiler_server::run(profiler_server::Config::load()) {
        Ok(status) => status,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
