//! The server under test, with its private Postgres.

use std::{
    fs::{self, File},
    ops::Range,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use profiler_bench::timing::{timed, wait_until};
use profiler_model::batch;
use rustix::{
    fs::{Advice, fadvise},
    process::{Pid, Signal, kill_process},
};
use tempfile::TempDir;
use ureq::Agent;

use crate::database::Session;

/// What an operator would give a database of this size. The rest are Postgres's defaults, and commits are synced.
pub const SETTINGS: [&str; 3] =
    ["shared_buffers = '2GB'", "max_wal_size = '2GB'", "random_page_cost = 1.1"];
/// About as many as the page and Grafana draw.
const MAX_NODES: &str = "16000";

pub struct Server {
    command: Command,
    folder: TempDir,
    child: Option<Child>,
    url: String,
    client: Agent,
}

impl Server {
    pub fn start(program: &Path, parent: &Path, flags: &[&str]) -> Result<Self> {
        let folder = TempDir::with_prefix_in("bench-", parent)?;
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(Stdio::null());
        command
            .args(["--listen", "127.0.0.1:0", "--data-dir"])
            .arg(folder.path().join("data"))
            .args(flags);
        let client = Agent::config_builder().http_status_as_error(false).proxy(None);
        let client =
            client.max_idle_connections(100).max_idle_connections_per_host(100).build().into();
        let mut server = Self { command, folder, child: None, url: String::new(), client };
        server.launch()?;
        for setting in SETTINGS {
            server.session()?.run(&format!("ALTER SYSTEM SET {setting}"))?;
        }
        server.restart_cold()?;
        Ok(server)
    }

    /// Restarts the server and Postgres, and takes the database's files out of the kernel's cache.
    pub fn restart_cold(&mut self) -> Result<()> {
        self.stop()?;
        for database in fs::read_dir(self.postgres_folder().join("base"))? {
            for file in fs::read_dir(database?.path())? {
                fadvise(File::open(file?.path())?, 0, None, Advice::DontNeed)?;
            }
        }
        self.launch()
    }

    fn launch(&mut self) -> Result<()> {
        let log = self.folder.path().join("log");
        let child = self.child.insert(self.command.stderr(File::create(&log)?).spawn()?);
        wait_until("the server listens", || {
            let log = fs::read_to_string(&log)?;
            ensure!(child.try_wait()?.is_none(), "the server ended: {log}");
            let url = log.split_once("listening on ").and_then(|(_, rest)| rest.split_once('\n'));
            Ok(url.map(|(url, _)| url.clone_into(&mut self.url)).is_some())
        })
    }

    fn stop(&mut self) -> Result<()> {
        if let Some(mut child) = self.child.take()
            && child.try_wait()?.is_none()
        {
            kill_process(Pid::from_child(&child), Signal::TERM)?;
            child.wait()?;
        }
        Ok(())
    }

    pub fn postgres_folder(&self) -> PathBuf {
        self.folder.path().join("data/postgres")
    }

    pub fn database_url(&self, database: &str) -> String {
        format!("postgres:///{database}?user=profiler&host={}", self.postgres_folder().display())
    }

    pub fn session(&self) -> Result<Session> {
        Session::open(&self.database_url("postgres"))
    }

    pub fn upload(&self, body: &[u8]) -> Result<()> {
        let request = self
            .client
            .post(format!("{}{}", self.url, batch::ROUTE))
            .content_type(batch::CONTENT_TYPE);
        let mut answer = request.send(body)?;
        let text = answer.body_mut().read_to_string()?;
        ensure!(text.contains("stored"), "a batch was not stored: {text}");
        Ok(())
    }

    /// Fetches a flame graph of all time, checks its total, and gives the seconds until its last byte.
    pub fn time_graph(&self, selector: &str, seconds: &Range<u64>, total: u64) -> Result<f64> {
        self.time("flamegraph", &[("query", selector), ("max_nodes", MAX_NODES)], seconds, total)
    }

    /// The same for the total of each service.
    pub fn time_ranking(&self, seconds: &Range<u64>, total: u64) -> Result<f64> {
        self.time("timeline", &[("group_by", "service_name"), ("step", "1h")], seconds, total)
    }

    fn time(
        &self,
        route: &str,
        params: &[(&str, &str)],
        seconds: &Range<u64>,
        total: u64,
    ) -> Result<f64> {
        let [from, until] = [seconds.start, seconds.end].map(|second| second.to_string());
        let request = self.client.get(format!("{}/api/v1/{route}", self.url));
        let request = request
            .query_pairs([("type", "full"), ("from", &from), ("until", &until)])
            .query_pairs(params.iter().copied());
        let (body, took) = timed(|| Ok(request.call()?.body_mut().read_to_vec()?))?;
        let graph: serde_json::Value = serde_json::from_slice(&body)?;
        if let Some(error) = graph.get("error") {
            bail!("{params:?}: {error}");
        }
        ensure!(
            graph["total"] == total,
            "{params:?} adds up to {}, and {total} was sent",
            graph["total"]
        );
        Ok(took)
    }

    /// The value of a series, named without its prefix.
    pub fn metric(&self, name: &str) -> Result<f64> {
        let text =
            self.client.get(format!("{}/metrics", self.url)).call()?.body_mut().read_to_string()?;
        let value = text.lines().find_map(|line| {
            line.strip_prefix("profiler_server_")?.strip_prefix(name)?.strip_prefix(' ')
        });
        Ok(value.with_context(|| format!("there is no metric {name}"))?.parse()?)
    }

    /// Waits for all rollups of the slots before this second.
    pub fn await_rollups(&self, until: u64) -> Result<()> {
        let mut session = self.session()?;
        let ends = "slot_ns / 1000000000 + CASE stage WHEN 2 THEN 3600 ELSE 300 END";
        for queue in session
            .texts("SELECT oid::regclass::text FROM pg_class WHERE relname = 'rollup_work'")?
        {
            let is_pending = format!("EXISTS (SELECT FROM {queue} WHERE {ends} <= {until})::int");
            wait_until("the rollups are done", || Ok(session.number(&is_pending)? == 0))?;
        }
        Ok(())
    }

    pub fn pid(&self) -> Result<u32> {
        Ok(self.child.as_ref().context("it is stopped")?.id())
    }

    /// The most memory that the server has had resident.
    pub fn peak_megabytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()?))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(peak.context("/proc has no VmHWM")?.trim().parse::<f64>()? * 1024.0 / 1e6)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            eprintln!("the server did not stop: {error}");
        }
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        log.lines()
            .filter(|line| !line.contains(" INFO "))
            .for_each(|line| eprintln!("server: {line}"));
    }
}
