//! Builds the page in `web/`, and writes the table of its files that `http::page` includes.

use std::{
    env,
    ffi::{OsStr, OsString},
    fmt::Write as _,
    fs::{self, File},
    io::Write as _,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};
use flate2::{Compression, write::GzEncoder};

const LEAVE_OUT: &str = "PROFILER_NO_PAGE";
const OLDEST_NODE: (u32, u32) = (18, 18);
/// `web/build.js` has the same list.
const INPUTS: [&str; 6] =
    ["package.json", "package-lock.json", "index.html", "src", "tsconfig.json", "vite.config.js"];

fn main() -> ExitCode {
    let Err(error) = write_table() else { return ExitCode::SUCCESS };
    let (major, minor) = OLDEST_NODE;
    println!("cargo::error=cannot build the server's page: {error:#}");
    println!(
        "cargo::error=it takes Node.js {major}.{minor} or later and npm. Put them on PATH, or run \
         `cargo xtask setup`. To leave the page out, build with {LEAVE_OUT}=1"
    );
    ExitCode::FAILURE
}

fn write_table() -> Result<()> {
    println!("cargo::rerun-if-env-changed={LEAVE_OUT}");
    let out = PathBuf::from(env::var_os("OUT_DIR").context("cargo sets OUT_DIR")?);
    let is_left_out = env::var_os(LEAVE_OUT).is_some_and(|value| !value.is_empty() && value != "0");
    let rows = if is_left_out { String::new() } else { embed(Path::new("../web"), &out)? };
    Ok(fs::write(out.join("page.rs"), format!("&[{rows}]"))?)
}

/// Copies the page's files to `out`, plain and gzipped, and gives their rows of the table.
fn embed(web: &Path, out: &Path) -> Result<String> {
    for input in INPUTS.into_iter().chain(["build.js"]) {
        println!("cargo::rerun-if-changed={}", web.join(input).display());
    }
    let path = path_with_node()?;
    // Builds for other profiles and targets share the folder.
    let turn = File::create(web.join(".build.lock")).context("cannot write to web/")?;
    turn.lock()?;
    let status = Command::new("node").arg(web.join("build.js")).env("PATH", path).status()?;
    ensure!(status.success(), "`node web/build.js` failed");

    let mut names = vec!["index.html".to_owned()];
    for entry in fs::read_dir(web.join("dist/assets"))? {
        names.push(format!("assets/{}", entry?.file_name().display()));
    }
    names.sort();
    let mut rows = String::new();
    for (number, name) in names.iter().enumerate() {
        let plain = fs::read(web.join("dist").join(name))?;
        let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
        gzip.write_all(&plain)?;
        fs::write(out.join(format!("{number}")), plain)?;
        fs::write(out.join(format!("{number}.gz")), gzip.finish()?)?;
        let bytes =
            |ending| format!(r#"include_bytes!(concat!(env!("OUT_DIR"), "/{number}{ending}"))"#);
        writeln!(
            rows,
            "File {{ name: {name:?}, plain: {}, gzipped: {} }},",
            bytes(""),
            bytes(".gz")
        )?;
    }
    Ok(rows)
}

/// `PATH`, if its Node.js will do. Otherwise the one that xtask keeps in its cache comes first.
fn path_with_node() -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    let Err(error) = check_node(&path) else { return Ok(path) };
    let cache = env::var_os("XDG_CACHE_HOME")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    let own = cache.map(|cache| cache.join("cluster-profiler/node/bin"));
    let path = env::join_paths(own.into_iter().chain(env::split_paths(&path)))?;
    check_node(&path).map(|()| path).or(Err(error))
}

fn check_node(path: &OsStr) -> Result<()> {
    let output = Command::new("node").arg("--version").env("PATH", path).output();
    let output = output.context("cannot run `node`")?;
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text.trim().trim_start_matches('v');
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    let found = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    ensure!(found >= OLDEST_NODE, "Node.js {version} is too old");
    Ok(())
}
