//! Finds the programs under test and the workloads.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The file of a workload that `build.rs` makes.
pub fn workload_path(name: &str) -> PathBuf {
    Path::new(env!("OUT_DIR")).join(name)
}

/// A workload with its arguments, given as words: `workload("recursion 500 1000")`.
pub fn workload(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(workload_path(words.next().expect("a workload's name")));
    command.args(words);
    command
}

/// The demo's workload.
pub fn order_service() -> Command {
    Command::new(built("order-service"))
}

/// The Rust workload of [`contention`](crate::contention).
pub fn rust_convoy() -> Command {
    Command::new(built("rust-convoy"))
}

/// `profiler-agent`, with arguments given as words. Tests count on their samples, so it has no governor unless they
/// give it `--cpu-budget`.
pub fn agent(arguments: &str) -> Command {
    let mut agent = product("profiler-agent", arguments);
    agent.env("PROFILER_CPU_BUDGET", "100%");
    agent
}

/// `profiler-server`, with arguments given as words.
pub fn server(arguments: &str) -> Command {
    product("profiler-server", arguments)
}

/// A `PATH` with Postgres's programs on it. Debian keeps those in a folder for each version.
pub fn postgres_search_path() -> String {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = versions.map(|it| it.path().join("bin")).filter(|it| it.join("initdb").exists());
    let inherited = std::env::var("PATH").unwrap_or_default();
    format!("{}:{inherited}", folders.max().unwrap_or("/usr/bin".into()).display())
}

/// A shell script. Arguments added to the command are its `$1`, `$2` and so on.
pub fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script, "sh"]);
    command
}

/// Has `wrapper`, such as `unshare`, run `command`.
pub fn wrap(mut wrapper: Command, command: &Command) -> Command {
    wrapper.args(words(command));
    wrapper
}

/// The program and its arguments.
pub fn words(command: &Command) -> impl Iterator<Item = &OsStr> {
    std::iter::once(command.get_program()).chain(command.get_args())
}

/// What xtask has put at this path in `target`. A foreign build's tests are deeper there than the host's.
pub fn prepared(path: &str) -> PathBuf {
    let test = std::env::current_exe().expect("/proc is mounted");
    let found = test.ancestors().map(|it| it.join(path)).find(|it| it.exists());
    found.unwrap_or_else(|| panic!("target/{path} is missing: use `cargo xtask test`"))
}

fn product(name: &str, arguments: &str) -> Command {
    let mut command = Command::new(built(name));
    command.args(arguments.split_whitespace());
    command
}

/// Cargo puts tests in `deps`, and programs and benchmarks in the folder above it.
fn built(name: &str) -> PathBuf {
    let own = std::env::current_exe().expect("/proc is mounted");
    let found = own.ancestors().skip(1).take(2).map(|it| it.join(name)).find(|it| it.exists());
    found.unwrap_or_else(|| panic!("{name} is not built: use `cargo xtask test`"))
}

/// A file of the project, by its path from the root.
pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}
