//! A server, an agent and a sample workload, until Ctrl-C.

mod service;

use std::fs::Permissions;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::service::Service;
use crate::cargo::{self, Build};
use crate::command::{Run, announce, as_root, end_with_this_process};
use crate::java;
use crate::setup::{self, packages};

/// How long the first graph may take before the demo gives up and shows the agent's log.
const PATIENCE: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    OrderService,
    FlinkJob,
}

impl Workload {
    /// Matches data once the workload is under way.
    fn selector(self) -> &'static str {
        match self {
            Self::OrderService => "{}",
            Self::FlinkJob => r#"{operator=~"Enrich.*"}"#,
        }
    }
}

pub fn run(listen: SocketAddr, workload: Workload) -> Result<()> {
    setup::ensure(&[packages::POSTGRES])?;
    if workload == Workload::FlinkJob {
        java::DEMO.prepare()?;
    }
    announce!("Building the server, the agent and the sample workload");
    let build = Build::of(cargo::command().args(["build", "--workspace", "--bins"]))?;
    announce!("Starting them. The agent runs as root, and profiles only the sample workload");
    // If sudo wants a password, it asks now, while nothing else is running.
    as_root("true")?.run()?;

    // Under root, Postgres runs as another user, who has to reach its data.
    let mut folder = tempfile::Builder::new();
    let folder =
        folder.prefix("profiler-demo-").permissions(Permissions::from_mode(0o755)).tempdir()?;
    let mut demo = Demo::new(folder.path())?;
    let outcome = demo.show(&build, listen, workload);
    announce!("Stopping, and removing {}", folder.path().display());
    outcome
}

struct Demo<'a> {
    folder: &'a Path,
    services: Vec<Service>,
    interrupted: Arc<AtomicBool>,
}

impl<'a> Demo<'a> {
    fn new(folder: &'a Path) -> Result<Self> {
        let interrupted = Arc::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        Ok(Self { folder, services: Vec::new(), interrupted })
    }

    fn show(&mut self, build: &Build, listen: SocketAddr, workload: Workload) -> Result<()> {
        let mut server = unattended(Command::new(build.program("profiler-server")?));
        server.args(["--listen", &listen.to_string(), "--data-dir"]).arg(self.folder.join("data"));
        self.start("server", &mut server)?;
        let Some(url) = self.wait_for(|server| Ok(address_in(&server.log())))? else {
            return Ok(());
        };

        let command = match workload {
            Workload::OrderService => Command::new(build.program("order-service")?),
            Workload::FlinkJob => java::flink_job(self.folder),
        };
        let pid = self.start("workload", &mut unattended(command))?;
        let mut agent = as_root("sh")?;
        agent.args(["-c", include_str!("agent.sh"), "sh"]).arg(build.program("profiler-agent")?);
        agent.args(["run", "--server", &url, "--pid", &pid.to_string()]);
        agent.args(["--window", "2s", "--frequency", "99", "--listen", "127.0.0.1:0"]);
        // A debug build would exceed the default.
        agent.args(["--cpu-budget", "100%"]);
        self.start("agent", &mut agent)?;

        let start = Instant::now();
        let first_graph = self.wait_for(|agent| {
            ensure!(
                start.elapsed() < PATIENCE,
                "no data arrives. The agent says:\n{}",
                agent.log()
            );
            let found = has_data(&url, workload.selector()).context("cannot query the server")?;
            Ok(found.then_some(()))
        })?;
        if first_graph.is_some() {
            println!("\n    Open {url}/\n");
            announce!("Logs are in {}. Ctrl-C ends the demo", self.folder.display());
            self.wait_for(|_| Ok(None::<()>))?;
        }
        Ok(())
    }

    fn start(&mut self, name: &'static str, command: &mut Command) -> Result<u32> {
        let service = Service::start(name, command, self.folder)?;
        let pid = service.pid();
        self.services.push(service);
        Ok(pid)
    }

    /// Asks `probe` about the newest service until it has a value, or gives `None` on Ctrl-C.
    fn wait_for<T>(&mut self, probe: impl Fn(&Service) -> Result<Option<T>>) -> Result<Option<T>> {
        while !self.interrupted.load(Ordering::Relaxed) {
            self.services.iter_mut().try_for_each(Service::ensure_running)?;
            if let Some(value) = probe(self.services.last().context("nothing was started")?)? {
                return Ok(Some(value));
            }
            thread::sleep(Duration::from_millis(200));
        }
        Ok(None)
    }
}

impl Drop for Demo<'_> {
    /// The newest stops first, so that the agent can still send its last window.
    fn drop(&mut self) {
        while self.services.pop().is_some() {}
    }
}

/// A command that the terminal's Ctrl-C does not reach, so that the demo can stop it in its turn.
fn unattended(mut command: Command) -> Command {
    end_with_this_process(command.process_group(0));
    command
}

fn address_in(log: &str) -> Option<String> {
    let (_, rest) = log.split_once("listening on http://")?;
    let (address, _) = rest.split_once(char::is_whitespace)?;
    Some(format!("http://{}", address.trim_end_matches('/')))
}

fn has_data(server: &str, selector: &str) -> Result<bool> {
    let request =
        ureq::get(format!("{server}/api/v1/flamegraph?max_nodes=16")).query("query", selector);
    let request = request.config().proxy(None).timeout_global(Some(Duration::from_secs(10)));
    let graph = request.build().call()?.body_mut().read_to_string()?;
    Ok(serde_json::from_str::<serde_json::Value>(&graph)?["total"].as_u64() > Some(0))
}
