//! Other projects' clients of the server, which xtask has put in `target/clients`, and the calls that they make.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::{Server, http};

/// Grafana's id for on-CPU time.
pub const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
/// The same for off-CPU time.
pub const OFF_CPU: &str = "off_cpu:off_cpu:nanoseconds:off_cpu:nanoseconds";
/// The same for both.
pub const FULL: &str = "full:wall:nanoseconds:wall:nanoseconds";

/// One of the programs, such as `pprof`, with arguments given as words.
///
/// It inherits no variables, so it knows neither a proxy nor the user's Grafana.
pub fn tool(name: &str, arguments: &str) -> Command {
    let path = folder().join(name);
    assert!(path.exists(), "{} is missing: use `cargo xtask test`", path.display());
    let mut command = Command::new(path);
    command.env_clear().args(arguments.split_whitespace());
    command
}

/// A Python that can import `pyroscope`.
pub fn python() -> Command {
    let mut python = tool("python", "-B");
    python.env("PYTHONPATH", folder().join("python-packages"));
    python
}

/// Where xtask leaves what the tests need.
pub fn folder() -> PathBuf {
    let test = std::env::current_exe().expect("/proc is mounted");
    test.ancestors().nth(3).expect("a test is in cargo's folder").join("clients")
}

/// Calls a method of `querier.v1.QuerierService` in JSON.
#[track_caller]
pub fn call(server: &Server, method: &str, request: &Value) -> http::Response {
    let url = format!("{}/querier.v1.QuerierService/{method}", server.url);
    http::post(&url, "application/json", request.to_string().as_bytes())
}
