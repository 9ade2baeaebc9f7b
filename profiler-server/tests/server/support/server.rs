//! A `profiler-server` process and an HTTP client for it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use profiler_model::batch;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};
use ureq::{
    Agent, AsSendBody, Body,
    http::{HeaderMap, Request, Response},
};

use super::{Session, Window, assert_mentions, citus::Workers, template::Layout, wait_until};

/// The binary, on a free loopback port, with nothing from the developer's environment but `PATH`.
pub fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_profiler-server"));
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("PROFILER_LISTEN", "127.0.0.1:0").stdin(Stdio::null());
    command
}

/// Runs a server that must refuse to start, and returns what it said.
pub fn failure(command: &mut Command) -> String {
    let (mut child, log) = spawn(command);
    let said = || fs::read_to_string(&log).unwrap();
    wait_until("the server exits", || {
        child.try_wait().unwrap().is_some() || said().contains("listening on")
    });
    if child.try_wait().unwrap().is_none() {
        signal(child.id(), Signal::TERM);
    }
    assert!(matches!(child.wait().unwrap().code(), Some(1 | 2)), "no refusal: {}", said());
    said()
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

fn spawn(command: &mut Command) -> (Child, NamedTempFile) {
    let log = NamedTempFile::new().unwrap();
    (command.stderr(log.reopen().unwrap()).spawn().unwrap(), log)
}

pub struct Server {
    child: Child,
    log: NamedTempFile,
    pub url: String,
    pub data_dir: PathBuf,
    /// These two last as long as any server that uses them.
    pub workers: Arc<Workers>,
    folder: Arc<TempDir>,
}

impl Server {
    /// A server with a new private Postgres that has several shards. In the suite `citus`, that is a coordinator.
    pub fn start(flags: &[&str]) -> Self {
        Self::of(command().args(flags))
    }

    /// The same with one shard, for a test that counts rows or relies on which batches meet.
    pub fn unsharded(flags: &[&str]) -> Self {
        Self::laid_out(Layout::OneShard, command().args(flags))
    }

    /// The same, and never on Citus.
    pub fn plain(flags: &[&str]) -> Self {
        Self::laid_out(Layout::Plain, command().args(flags))
    }

    /// Like [`start`](Self::start), from a [`command`].
    pub fn of(command: &mut Command) -> Self {
        Self::laid_out(Layout::Sharded, command)
    }

    fn laid_out(layout: Layout, command: &mut Command) -> Self {
        let folder = Arc::new(TempDir::new().unwrap());
        let data_dir = folder.path().join("data");
        let (shards, template) = layout.template();
        super::output_of(Command::new("cp").arg("-a").args([template, &data_dir]));
        let workers = Workers::start(&data_dir);
        command.env("PROFILER_SHARDS", shards.to_string()).arg("--data-dir").arg(&data_dir);
        let mut server = Self::launch(command, &data_dir, folder);
        server.workers = workers;
        server
    }

    /// A server on the data of this one, which must have ended.
    pub fn successor(&self, flags: &[&str]) -> Self {
        self.beside(command().arg("--data-dir").arg(&self.data_dir).args(flags))
    }

    /// A server that uses this one's Postgres through `--database-url`.
    pub fn replica(&self, flags: &[&str]) -> Self {
        self.beside(command().args(["--database-url", &self.database_url("postgres")]).args(flags))
    }

    pub fn beside(&self, command: &mut Command) -> Self {
        // On Citus, the default would add shards.
        if command.get_envs().all(|(name, _)| name != "PROFILER_SHARDS") {
            command.env("PROFILER_SHARDS", "1");
        }
        let mut server = Self::launch(command, &self.data_dir, Arc::clone(&self.folder));
        server.workers = Arc::clone(&self.workers);
        server
    }

    pub fn launch(command: &mut Command, data_dir: &Path, folder: Arc<TempDir>) -> Self {
        let (child, log) = spawn(command);
        let (data_dir, workers) = (data_dir.to_owned(), Arc::default());
        let mut server = Self { child, log, url: String::new(), data_dir, workers, folder };
        wait_until("the server listens", || {
            let has_ended = server.child.try_wait().unwrap().is_some();
            let log = server.log();
            let url = log.split_once("listening on ").and_then(|(_, rest)| rest.split_once('\n'));
            assert!(url.is_some() || !has_ended, "the server ended: {log}");
            url.map(|(url, _)| url.clone_into(&mut server.url)).is_some()
        });
        server
    }

    pub fn database_url(&self, database: &str) -> String {
        format!(
            "postgres:///{database}?user=profiler&host={}",
            self.data_dir.join("postgres").display()
        )
    }

    pub fn session(&self) -> Session {
        Session::open(&self.database_url("postgres"))
    }

    pub fn postgres_pid(&self) -> u32 {
        let file = fs::read_to_string(self.data_dir.join("postgres/postmaster.pid")).unwrap();
        file.lines().next().unwrap().parse().unwrap()
    }

    /// A program of the Postgres that this server runs.
    pub fn postgres_tool(&self, name: &str) -> Command {
        let program = fs::read_to_string(self.data_dir.join("postgres/postmaster.opts")).unwrap();
        Command::new(Path::new(program.split(' ').next().unwrap()).with_file_name(name))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.child.id(), which);
    }

    pub fn await_exit(&mut self) -> ExitStatus {
        wait_until("the server exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    pub fn end(&mut self, with: Signal) -> ExitStatus {
        self.signal(with);
        self.child.wait().unwrap()
    }

    pub fn get(&self, path: &str, params: &[(&str, &str)]) -> Answer {
        client()
            .get(format!("{}{path}", self.url))
            .query_pairs(params.iter().copied())
            .call()
            .unwrap()
            .into()
    }

    pub fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Answer {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let answer = if body.is_empty() {
            client().run(request.body(()).unwrap())
        } else {
            client().run(request.body(body).unwrap())
        };
        answer.unwrap().into()
    }

    /// The value of a series, named without the prefix `profiler_server_`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (text, series) =
            (self.get("/metrics", &[]).ok().text(), format!("profiler_server_{series} "));
        let value = text.lines().find_map(|line| line.strip_prefix(&series));
        value.unwrap_or_else(|| panic!("there is no {series}in {text}")).parse().unwrap()
    }

    /// Waits for a gauge or a counter to have this value.
    #[track_caller]
    pub fn await_metric(&self, series: &str, value: u32) {
        wait_until(&format!("{series} is {value}"), || {
            (self.metric(series) - f64::from(value)).abs() < 0.5
        });
    }

    pub fn post(&self, content_type: &str, body: impl AsSendBody) -> Answer {
        client()
            .post(format!("{}/api/v1/batches", self.url))
            .content_type(content_type)
            .send(body)
            .unwrap()
            .into()
    }

    pub fn upload(&self, window: &Window) -> Answer {
        self.post(batch::CONTENT_TYPE, &window.0.encode())
    }

    /// Uploads, and returns `stored` or `duplicate`.
    #[track_caller]
    pub fn send(&self, window: &Window) -> String {
        self.upload(window).json()["status"].as_str().unwrap().to_owned()
    }

    pub fn graph(&self, params: &[(&str, &str)]) -> Answer {
        self.get("/api/v1/flamegraph", params)
    }

    #[track_caller]
    pub fn folded(&self, params: &[(&str, &str)]) -> String {
        self.graph(&[params, &[("format", "folded")]].concat()).ok().text()
    }

    #[track_caller]
    pub fn total(&self, params: &[(&str, &str)]) -> u64 {
        self.graph(params).json()["total"].as_u64().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.end(Signal::TERM);
        }
        if std::thread::panicking() {
            eprintln!("log of {}:\n{}", self.url, self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}

fn client() -> Agent {
    Agent::config_builder().http_status_as_error(false).proxy(None).build().into()
}

pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
    pub headers: HeaderMap,
}

impl From<Response<Body>> for Answer {
    fn from(response: Response<Body>) -> Self {
        let (parts, mut body) = response.into_parts();
        Self {
            status: parts.status.as_u16(),
            body: body.read_to_vec().unwrap(),
            headers: parts.headers,
        }
    }
}

impl Answer {
    #[track_caller]
    pub fn ok(&self) -> &Self {
        assert_eq!(self.status, 200, "{}", String::from_utf8_lossy(&self.body));
        self
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.body.clone()).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        self.json_of(200)
    }

    #[track_caller]
    pub fn json_of(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", String::from_utf8_lossy(&self.body));
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn assert_error(&self, status: u16, parts: &[&str]) {
        assert_eq!(
            (self.status, self.header("content-type")),
            (status, "application/json"),
            "{}",
            self.text()
        );
        assert_mentions(
            serde_json::from_slice::<Value>(&self.body).unwrap()["error"].as_str().unwrap(),
            parts,
        );
    }
}
