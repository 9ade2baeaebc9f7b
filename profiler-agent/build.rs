//! Compiles the kernel programs, which the agent embeds.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

/// The last release that borrows rustc's own LLVM.
const LINKER_VERSION: &str = "0.10.4";
const TARGET: &str = "bpfel-unknown-none";

fn main() -> ExitCode {
    build().map_or_else(
        |message| {
            eprintln!("{message}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn build() -> Result<(), String> {
    for source in ["profiler-ebpf", "profiler-common", "profiler-unwind"] {
        println!("cargo::rerun-if-changed=../{source}");
    }
    let (os, architecture) = (variable("CARGO_CFG_TARGET_OS")?, variable("CARGO_CFG_TARGET_ARCH")?);
    let little_endian = variable("CARGO_CFG_TARGET_ENDIAN")? == "little";
    if os != "linux" || !matches!(architecture.as_str(), "x86_64" | "aarch64") || !little_endian {
        return Err(format!(
            "The agent supports Linux on x86-64 and little-endian arm64, not {os} on {architecture}."
        ));
    }
    require_core_source()?;
    let out = PathBuf::from(variable("OUT_DIR")?);
    let target_dir = target_dir(&out, &architecture);
    let flags =
        [&format!("--cfg=bpf_target_arch=\"{architecture}\""), "-Cdebuginfo=2", "-Clink-arg=--btf"];

    let status = Command::new(variable("CARGO")?)
        .args(["build", "--package", "profiler-ebpf", "--profile", "ebpf", "--target", TARGET])
        .args(["-Zbuild-std=core", "--target-dir"])
        .arg(&target_dir)
        // `core` is not distributed for BPF, and building it is an unstable feature of cargo.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker()?)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .map_err(|error| format!("Cannot run cargo for the kernel programs: {error}"))?;
    if !status.success() {
        return Err("The kernel programs did not build.".to_owned());
    }
    let built = target_dir.join(TARGET).join("ebpf/profiler-ebpf");
    fs::copy(&built, out.join("programs.o"))
        .map(drop)
        .map_err(|error| format!("Cannot copy {}: {error}", built.display()))
}

fn variable(name: &str) -> Result<String, String> {
    env::var(name).map_err(|error| format!("{name}: {error}"))
}

/// One folder for all of the agent's profiles, so that `core` is built once. The outer build holds the
/// lock on its own folder.
fn target_dir(out: &Path, architecture: &str) -> PathBuf {
    let root = out.ancestors().find(|folder| folder.join("CACHEDIR.TAG").exists()).unwrap_or(out);
    if architecture == env::consts::ARCH {
        root.join("ebpf")
    } else {
        root.join(format!("ebpf-{architecture}"))
    }
}

fn linker() -> Result<PathBuf, String> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    let own =
        cache.map(|cache| cache.join(format!("cluster-profiler/bpf-linker-{LINKER_VERSION}/bin")));
    let path = env::var_os("PATH").unwrap_or_default();
    own.into_iter()
        .chain(env::split_paths(&path))
        .map(|folder| folder.join("bpf-linker"))
        .find(|linker| linker.is_file())
        .ok_or_else(|| {
            format!(
                "The kernel programs need bpf-linker. Run `cargo xtask setup` in a checkout, or \
                 `cargo install bpf-linker --version {LINKER_VERSION} --locked`."
            )
        })
}

fn require_core_source() -> Result<(), String> {
    let output = Command::new(variable("RUSTC")?)
        .args(["--print", "sysroot"])
        .output()
        .map_err(|error| format!("Cannot run rustc: {error}"))?;
    let sysroot = String::from_utf8_lossy(&output.stdout);
    if Path::new(sysroot.trim()).join("lib/rustlib/src/rust/library/core").exists() {
        return Ok(());
    }
    Err("The kernel programs need the source of Rust's library. Run `cargo xtask setup` in a \
         checkout, or `rustup component add rust-src`."
        .to_owned())
}
