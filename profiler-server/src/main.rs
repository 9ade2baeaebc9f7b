//! The `profiler-server` command.

use std::process::ExitCode;

/// The C library's allocator took a tenth of ingest's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match profiler_server::run(profiler_server::Config::load()) {
        Ok(status) => status,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
