//! `record`: profiles one command or process into a file.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::future::pending;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args, value_parser};
use profiler_model::{
    FlameGraph, Format, Labels, Profile, TimeRange, TypeSelection, labels, memory, parse_duration,
};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{sleep, timeout};

use super::sampling::SamplingFlags;
use super::signals::{Stop, StopSignals};
use crate::describe::{DETAIL_LABELS, FRAMEWORK_LABELS, OWN_LABELS, Rules};
use crate::metrics::Metrics;
use crate::pipeline::Pipeline;
use crate::steer::Scope;

const WINDOW: Duration = Duration::from_secs(10);
const PID_DURATION: Duration = Duration::from_secs(30);
/// A SIGTERM may have reached the command too. This is how long it gets to exit, so that its status can be
/// passed on.
const COMMAND_GRACE: Duration = Duration::from_secs(3);
/// The status of a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub struct Record {
    /// The file to write. Its ending gives the format: .svg, .folded, .pb.gz, .otlp, .json or .speedscope.json.
    #[arg(short, long, env = "PROFILER_OUTPUT", value_name = "FILE")]
    output: PathBuf,
    /// What to show: `on_cpu`, `off_cpu`, full, blocker, `wait_count`, alloc or faults.
    #[arg(long = "type", env = "PROFILER_TYPE", default_value = "on_cpu", value_name = "TYPE")]
    selection: TypeSelection,
    /// The format, whatever the file's ending: svg, folded, pprof, otlp, json or speedscope.
    #[arg(long, env = "PROFILER_FORMAT")]
    format: Option<Format>,
    /// Put these labels' values at the root of every stack.
    #[arg(long, env = "PROFILER_GROUP_BY", value_name = "LABEL,...", value_delimiter = ',')]
    group_by: Vec<String>,
    /// Split functions by line. pprof always has lines.
    #[arg(long, env = "PROFILER_LINES")]
    lines: bool,
    /// Stop after this long. Default: 30s for --pid, and no limit for a command.
    #[arg(long, env = "PROFILER_DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Profile this running process and its descendants.
    #[arg(long, env = "PROFILER_PID", value_name = "N", group = "subject", value_parser = value_parser!(u32).range(1..))]
    pid: Option<u32>,
    /// Run this command, and profile it and its descendants.
    #[arg(last = true, group = "subject")]
    command: Vec<OsString>,
    #[command(flatten)]
    sampling: SamplingFlags,
}

impl Record {
    pub async fn execute(self) -> Result<ExitCode> {
        let format = self.format.or_else(|| Format::from_path(&self.output)).with_context(|| {
            format!("cannot tell the format of {}: end it in .svg, .folded, .pb.gz, .otlp, .json or .speedscope.json, or give --format", self.output.display())
        })?;
        let scope = self.pid.map_or(Ok(Scope::Command), |pid| Scope::chosen(&[pid], &[]))?;
        let running = self.pid.map(Exit::of).transpose()?;
        let mut options = self.sampling.options(scope, WINDOW, None, Labels::new())?;
        let (kernel, id) = (&mut options.collector.kernel, self.selection.type_id());
        (kernel.sees_allocations, kernel.sees_faults) =
            (id.as_ref() == Some(&memory::ALLOC), id.as_ref() == Some(&memory::FAULTS));
        ensure!(
            !kernel.on_cpu_only || !(kernel.sees_allocations || kernel.sees_faults),
            "--on-cpu-only takes nothing of memory, so leave it out with --type {}",
            self.selection
        );
        self.require_known_labels(&options.rules)?;
        self.require_writable()?;

        let mut signals = StopSignals::listen()?;
        let metrics = Arc::new(Metrics::new());
        let mut pipeline = Pipeline::start(options, &metrics).await?;
        let duration = self.duration.or(self.pid.map(|_| PID_DURATION));
        let (exit, child) =
            if let (Some(exit), Some(pid), Some(duration)) = (running, self.pid, duration) {
                tracing::info!(
                    "recording process {pid} for {}, or until it exits or Ctrl-C",
                    humantime::format_duration(duration)
                );
                (exit, None)
            } else {
                let child = self.spawn()?;
                (Exit::of(child.id())?, Some(child))
            };

        let (mut profile, mut range) = (Profile::new(), None::<TimeRange>);
        let (mut is_stopping, mut signal) = (false, None);
        // A running process has been recorded for a moment already.
        let head_start = self.pid.map(|_| pipeline.began.elapsed()).unwrap_or_default();
        let mut time_is_up = std::pin::pin!(async {
            match duration {
                Some(duration) => sleep(duration.saturating_sub(head_start)).await,
                None => pending().await,
            }
        });
        loop {
            tokio::select! {
                window = pipeline.next() => {
                    let Some(window) = window else { break };
                    if window.is_draft {
                        continue;
                    }
                    profile.merge(&window.profile);
                    let window = window.header;
                    let from_unix_nanos = range.map_or(window.start_unix_nanos, |range| range.from_unix_nanos);
                    let until_unix_nanos = window.start_unix_nanos.saturating_add_unsigned(window.duration_nanos);
                    range = Some(TimeRange { from_unix_nanos, until_unix_nanos });
                    continue;
                }
                stop = signals.next() => {
                    signal = Some(stop);
                    pipeline.hurry();
                }
                () = exit.wait(), if !is_stopping => {}
                () = &mut time_is_up, if !is_stopping => {}
            }
            is_stopping = true;
            pipeline.stop();
        }
        pipeline.finish().await?;
        self.write(format, &profile, range.unwrap_or_default(), &metrics)?;

        let Some(child) = child else { return Ok(ExitCode::SUCCESS) };
        // Ctrl-C reaches the command too, and it is for the command to decide what that means.
        if signal != Some(Stop::Terminate) {
            tokio::select! {
                () = exit.wait() => {}
                stop = signals.next() => signal = Some(stop),
            }
        }
        match timeout(COMMAND_GRACE, exit.wait()).await {
            Ok(()) => status_of(child),
            Err(_) if signal == Some(Stop::Interrupt) => Ok(ExitCode::from(INTERRUPTED)),
            Err(_) => Ok(ExitCode::SUCCESS),
        }
    }

    fn require_known_labels(&self, rules: &Rules) -> Result<()> {
        let own = OWN_LABELS
            .into_iter()
            .chain(FRAMEWORK_LABELS)
            .chain(DETAIL_LABELS)
            .chain([labels::SERVICE_NAME]);
        let known: BTreeSet<&str> = own.chain(rules.label_names()).collect();
        if let Some(unknown) = self.group_by.iter().find(|label| !known.contains(label.as_str())) {
            bail!(
                "--group-by {unknown}: no such label. Choose from {}",
                Vec::from_iter(known).join(", ")
            );
        }
        Ok(())
    }

    fn unwritable(&self) -> String {
        format!("cannot write {}", self.output.display())
    }

    /// Fails before the recording rather than after it, and leaves the file as it is.
    fn require_writable(&self) -> Result<()> {
        match File::create_new(&self.output) {
            Ok(_) => fs::remove_file(&self.output),
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                if self.output.is_dir() {
                    Err(std::io::ErrorKind::IsADirectory.into())
                } else {
                    rustix::fs::access(&self.output, rustix::fs::Access::WRITE_OK)
                        .map_err(Into::into)
                }
            }
            Err(error) => Err(error),
        }
        .with_context(|| self.unwritable())
    }

    fn spawn(&self) -> Result<Child> {
        let (program, arguments) = self.command.split_first().context("no command")?;
        Command::new(program)
            .args(arguments)
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))
    }

    fn write(
        &self,
        format: Format,
        profile: &Profile,
        range: TimeRange,
        metrics: &Metrics,
    ) -> Result<()> {
        let program = self.command.first().map(|program| program.display().to_string());
        let subject = program.or(self.pid.map(|pid| format!("process {pid}"))).unwrap_or_default();
        let detail = format.detail(self.lines.then_some(true));
        let graph = FlameGraph::detailed(profile, &self.selection, &self.group_by, detail);
        let title = format!("{}: {subject}", self.selection.title());
        fs::write(&self.output, graph.render(format, &title, range))
            .with_context(|| self.unwritable())?;
        let (stacks, whole) = metrics.stacks();
        let amount = match (self.selection.unit(), &self.selection) {
            ("nanoseconds", time) => format!("{:.3} s of {time} time", graph.total() as f64 / 1e9),
            ("bytes", other) => format!(
                "{:.1} MB of {other}, in {} samples",
                graph.total() as f64 / 1e6,
                metrics.memory_samples()
            ),
            (unit, other) => format!("{} ({unit}) of {other}", graph.total()),
        };
        tracing::info!(
            "wrote {}: {amount}. {whole} of {stacks} stacks are whole",
            self.output.display()
        );
        Ok(())
    }
}

/// Tells when a process has exited, whether or not it is the agent's child.
struct Exit(AsyncFd<OwnedFd>);

impl Exit {
    fn of(pid: u32) -> Result<Self> {
        let watch = || {
            let handle = pidfd_open(
                Pid::from_raw(pid.try_into()?).context("no such process")?,
                PidfdFlags::empty(),
            )?;
            // SAFETY: the descriptor is owned, so it stays open and the same for as long as it is registered.
            anyhow::Ok(Self(unsafe {
                AsyncFd::register_with_interest(handle, Interest::READABLE)
            }?))
        };
        watch().with_context(|| format!("cannot watch process {pid}"))
    }

    async fn wait(&self) {
        // It fails only while the runtime shuts down.
        let _ = self.0.readable().await;
    }
}

/// As a shell reports it.
fn status_of(mut child: Child) -> Result<ExitCode> {
    let status = child.wait()?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
