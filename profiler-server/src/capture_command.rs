//! `profiler-server capture`: a client that starts a capture, waits for it and saves its archive.

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use profiler_model::fleet::CAPTURES_ROUTE;
use profiler_service::client::{Failure, ServerFlags, Servers};
use reqwest::{Method, RequestBuilder, header::CONTENT_TYPE};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::fleet::{Capture, MemberStatus, Status};
use crate::terminal::{printable, say};

const POLL: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_mins(2);
/// How long an outage of the server is waited out, once the capture has started.
const PATIENCE: Duration = Duration::from_mins(2);
const PARTIAL: u8 = 3;
const INTERRUPTED: u8 = 130;
const BAR_LENGTH: u16 = 1000;
const STOPPING: &str = "Stopping. Press Ctrl-C again to leave without the archive";

#[derive(Args)]
#[command(
    after_help = "Ctrl-C ends the capture early, and saves what it has. Exit status: 0 complete, 3 partial, 1 failed."
)]
pub struct CaptureCommand {
    #[command(flatten)]
    server: ServerFlags,
    /// What to capture, such as '{job="Orders"}'
    #[arg(long, env = "PROFILER_QUERY", value_name = "SELECTOR", required_unless_present = "id")]
    query: Option<String>,
    /// For how long, up to 10m [default: 30s]
    #[arg(long, env = "PROFILER_DURATION", value_name = "DURATION")]
    duration: Option<String>,
    /// Samples a second, up to 999 [default: 997]
    #[arg(long, env = "PROFILER_FREQUENCY", value_name = "HZ")]
    frequency: Option<u32>,
    /// The innermost frames to keep of a stack, up to 1024 [default: all that the agents take]
    #[arg(long, env = "PROFILER_DEPTH", value_name = "N")]
    depth: Option<u32>,
    /// Start none, and wait for the capture with this id
    #[arg(long, env = "PROFILER_ID", value_name = "ID")]
    #[arg(conflicts_with_all = ["query", "duration", "frequency", "depth"])]
    id: Option<i64>,
    /// The archive to write, or - for standard output [default: capture-ID.tar.gz]
    #[arg(short, long, env = "PROFILER_OUTPUT", value_name = "FILE")]
    output: Option<PathBuf>,
}

impl CaptureCommand {
    pub async fn execute(self) -> Result<ExitCode> {
        let client = Client(Servers::new(self.server, "admin")?);
        check_output(self.output.as_deref())?;
        let mut interrupts = signal(SignalKind::interrupt())?;
        let spec = json!({ "query": self.query, "duration": self.duration, "frequency": self.frequency, "depth": self.depth });
        let begin = async {
            match self.id {
                Some(id) => client.send(Method::GET, &format!("/{id}"), String::new()).await,
                None => client.send(Method::POST, "", spec.to_string()).await,
            }
        };
        // A first Ctrl-C waits for the answer, as the capture may have started.
        let mut is_interrupted = false;
        let leave = async {
            interrupts.recv().await;
            is_interrupted = true;
            say(STOPPING);
            interrupts.recv().await
        };
        let capture = tokio::select! {
            answer = begin => parse(&answer?)?,
            _ = leave => return Ok(INTERRUPTED.into()),
        };
        let (id, seconds) = (capture.id, capture.duration as f64 / 1e3);
        say(&format!(
            "Capture {id}: {} at {} Hz for {seconds} s",
            capture.query, capture.frequency
        ));

        let bar = ProgressBar::new(BAR_LENGTH.into())
            .with_style(ProgressStyle::with_template("{bar:40} {percent:>3}%  {msg}")?);
        let finish = async {
            let capture = client.follow(capture, &bar).await?;
            bar.finish_and_clear();
            ensure!(
                capture.status != Status::Failed,
                "capture {id} has failed: {}",
                printable(&capture.error.unwrap_or_default())
            );
            let archive = client.insist(Method::GET, &format!("/{id}/archive")).await?;
            anyhow::Ok((capture, archive))
        };
        let stop = async {
            if !is_interrupted {
                interrupts.recv().await;
                bar.suspend(|| say(STOPPING));
            }
            let path = format!("/{id}/stop");
            tokio::select! {
                Err(error) = client.insist(Method::POST, &path) => return Err(error),
                _ = interrupts.recv() => {}
            }
            Ok(())
        };
        let later = || format!("`profiler-server capture --id {id}` fetches it later");
        let (capture, archive) = tokio::select! {
            done = finish => done?,
            stopped = stop => {
                bar.finish_and_clear();
                say(&later());
                return stopped.map(|()| INTERRUPTED.into());
            }
        };
        let output = self.output.unwrap_or_else(|| format!("capture-{id}.tar.gz").into());
        save(&output, &archive)
            .with_context(|| format!("cannot write {}; {}", output.display(), later()))?;
        Ok(report(&capture, &output))
    }
}

struct Client(Servers);

impl Client {
    async fn send(&self, method: Method, path: &str, body: String) -> Result<Vec<u8>, Failure> {
        let prepare = |request: RequestBuilder| {
            request.timeout(TIMEOUT).header(CONTENT_TYPE, "application/json").body(body.clone())
        };
        let answer =
            self.0.send(method, &format!("{CAPTURES_ROUTE}{path}"), prepare).await?.bytes().await;
        let broken = |_| Failure::Passing {
            reason: "the server's answer broke off".to_owned(),
            retry_after: None,
        };
        answer.map(Into::into).map_err(broken)
    }

    /// For requests that may be repeated.
    async fn insist(&self, method: Method, path: &str) -> Result<Vec<u8>> {
        let started = Instant::now();
        loop {
            match self.send(method.clone(), path, String::new()).await {
                Err(Failure::Passing { retry_after, .. }) if started.elapsed() < PATIENCE => {
                    tokio::time::sleep(retry_after.unwrap_or_default() + POLL).await;
                }
                outcome => {
                    return outcome.context("the capture is kept, and --id fetches it later");
                }
            }
        }
    }

    async fn follow(&self, mut capture: Capture, bar: &ProgressBar) -> Result<Capture> {
        while capture.status == Status::Running {
            let count =
                |status| capture.agents.iter().filter(|agent| agent.status == status).count();
            #[allow(
                clippy::cast_possible_truncation,
                clippy::cast_sign_loss,
                reason = "it is a share"
            )]
            bar.set_position((capture.progress * f64::from(BAR_LENGTH)) as u64);
            let [running, complete, asked] =
                [MemberStatus::Running, MemberStatus::Complete, MemberStatus::Asked].map(count);
            bar.set_message(format!(
                "agents: {running} running, {complete} complete, {asked} yet to answer"
            ));
            tokio::time::sleep(POLL).await;
            capture = parse(&self.insist(Method::GET, &format!("/{}", capture.id)).await?)?;
        }
        Ok(capture)
    }
}

fn parse(answer: &[u8]) -> Result<Capture> {
    serde_json::from_slice(answer).map_err(|_| anyhow!("the answer is no capture; check --server"))
}

/// Finds out before the capture that its archive would have nowhere to go.
fn check_output(output: Option<&Path>) -> Result<()> {
    match output {
        Some(output) if output == "-" => ensure!(
            !io::stdout().is_terminal(),
            "--output - writes a tar.gz; send it to a file or a pipe"
        ),
        Some(output) if output.is_dir() || output.to_string_lossy().ends_with('/') => {
            bail!("--output {} is a folder; name a file", output.display())
        }
        _ => {
            let folder =
                output.and_then(Path::parent).filter(|it| *it != "").unwrap_or(Path::new("."));
            let is_there =
                output.is_some_and(|output| File::options().write(true).open(output).is_ok());
            if !is_there {
                // With the dot, a file does not pass for a folder.
                rustix::fs::access(folder.join("."), rustix::fs::Access::WRITE_OK).with_context(
                    || {
                        format!(
                            "cannot write to the folder {}; give --output another file",
                            folder.display()
                        )
                    },
                )?;
            }
        }
    }
    Ok(())
}

fn save(output: &Path, archive: &[u8]) -> io::Result<()> {
    if output == "-" {
        io::stdout().write_all(archive).and_then(|()| io::stdout().flush())
    } else {
        fs::write(output, archive)
    }
}

fn report(capture: &Capture, output: &Path) -> ExitCode {
    for agent in &capture.agents {
        if let Some(error) = &agent.error {
            say(&format!("Incomplete on {}: {error}", agent.node));
        }
    }
    let complete =
        capture.agents.iter().filter(|agent| agent.status == MemberStatus::Complete).count();
    say(&format!(
        "Wrote {}, with {complete} of {} agents complete",
        output.display(),
        capture.agents.len()
    ));
    if capture.status == Status::Complete { ExitCode::SUCCESS } else { PARTIAL.into() }
}
