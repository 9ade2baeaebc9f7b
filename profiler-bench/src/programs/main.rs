//! Measures how whole and how well named the stacks of real programs are, beside perf. profiler-bench/README.md gives the method.

mod catalog;
mod judge;
mod recorder;
mod results;
mod running;

use std::fs;
use std::path::{self, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};
use profiler_e2e::Scratch;

use crate::catalog::{PROGRAMS, Program};
use crate::recorder::Recorder;
use crate::results::{Measured, Results};
use crate::running::Running;

/// Measures whole stacks and named frames. Each profiler is limited to the program's processes.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench programs", args_override_self = true)]
struct Flags {
    /// The agent's program
    #[arg(long)]
    agent: PathBuf,
    /// The folder that `cargo xtask bench programs --install-only` prints
    #[arg(long)]
    tools: PathBuf,
    /// Only these programs
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(PROGRAMS.iter().map(|it| it.name)))]
    only: Vec<String>,
    /// The length of each profiler's turn
    #[arg(long, default_value = "4", value_parser = value_parser!(u32).range(1..=120))]
    seconds: u32,
    /// Leave perf out
    #[arg(long)]
    without_perf: bool,
    /// Keep the profiles in this folder, as NAME.folded and NAME.perf.folded
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    ensure!(
        flags.tools.join("bin").is_dir(),
        "{} has no programs: run `cargo xtask bench programs --install-only`",
        flags.tools.display()
    );
    if let Some(folder) = &flags.keep {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    let is_chosen =
        |it: &&Program| flags.only.is_empty() || flags.only.iter().any(|name| name == it.name);
    let (mut results, mut failed) = (Results::default(), Vec::new());
    for program in PROGRAMS.iter().filter(is_chosen) {
        eprintln!("==> {}", program.title);
        match measure(program, &flags) {
            Ok(measured) => results.0.push(measured),
            Err(error) => {
                eprintln!("{}: {error:#}", program.name);
                failed.push(program.name);
            }
        }
    }
    print!("{results}");
    ensure!(failed.is_empty(), "these could not be measured: {}", failed.join(", "));
    Ok(())
}

fn measure(program: &'static Program, flags: &Flags) -> Result<Measured> {
    let scratch = Scratch::new();
    let mut running = Running::start(program, scratch.root(), &path::absolute(&flags.tools)?)?;
    let recorder = Recorder {
        running: &running,
        scratch: &scratch,
        seconds: flags.seconds,
        keep: flags.keep.as_ref().map(|folder| folder.join(program.name)),
    };
    let ours = recorder.agent(&flags.agent)?;
    let perf = (!flags.without_perf).then(|| recorder.perf()).transpose()?;
    running.check()?;
    Measured::new(program, &ours, perf.as_ref())
}
