//! Runs `profiler-server` with a private Postgres or on a given one, and queries it.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{Process, Profile, Scratch, http, programs, wait_for, wait_until};

/// A server that is ready. It is stopped in good order when dropped, so that it stops Postgres.
pub struct Server {
    /// Its process.
    pub process: Process,
    /// Its address.
    pub url: String,
}

impl Server {
    /// Starts on any free port.
    #[track_caller]
    pub fn start(scratch: &Scratch) -> Self {
        Self::start_at(scratch, "http://127.0.0.1:0")
    }

    /// Starts at this address, with the data that an earlier server of the test left.
    #[track_caller]
    pub fn start_at(scratch: &Scratch, url: &str) -> Self {
        Self::launch(
            &scratch.path("data"),
            &format!("--listen {}", url.trim_start_matches("http://")),
        )
    }

    /// Starts on any free port, with these flags, given as words.
    #[track_caller]
    pub fn start_with(scratch: &Scratch, flags: &str) -> Self {
        Self::start_in(&scratch.path("data"), flags)
    }

    /// The same with this data folder, for a test with two servers that share nothing.
    #[track_caller]
    pub fn start_in(data: &Path, flags: &str) -> Self {
        Self::launch(data, &format!("--listen 127.0.0.1:0 {flags}"))
    }

    #[track_caller]
    fn launch(data: &Path, flags: &str) -> Self {
        let mut command = programs::server(flags);
        Self::of(Process::start(command.arg("--data-dir").arg(data)))
    }

    /// Starts on any free port, with this database and these flags, given as words.
    #[track_caller]
    pub fn on(database_url: &str, flags: &str) -> Self {
        let mut command = programs::server(&format!("--listen 127.0.0.1:0 {flags}"));
        Self::of(Process::start(command.args(["--database-url", database_url])))
    }

    /// Waits until a server that has been started listens.
    #[track_caller]
    pub fn of(mut process: Process) -> Self {
        let url = process.await_url();
        Self { process, url }
    }

    /// Asks a route under `/api/v1/`.
    #[track_caller]
    pub fn get(&self, route: &str, parameters: &[(&str, &str)]) -> http::Response {
        http::get(&format!("{}/api/v1/{route}", self.url), parameters)
    }

    /// Posts to a route under `/api/v1/`.
    #[track_caller]
    pub fn post(&self, route: &str, body: &Value) -> http::Response {
        let url = format!("{}/api/v1/{route}", self.url);
        http::post(&url, "application/json", body.to_string().as_bytes())
    }

    /// Starts a capture at the default frequency, and gives its id.
    #[track_caller]
    pub fn start_capture(&self, query: &str, duration: &str) -> u64 {
        let answer = self.post("captures", &json!({ "query": query, "duration": duration }));
        answer.created()["id"].as_u64().expect("a capture has an id")
    }

    /// Asks for a capture to end early.
    #[track_caller]
    pub fn stop_capture(&self, id: u64) {
        self.post(&format!("captures/{id}/stop"), &json!({})).bytes();
    }

    /// Waits until a capture no longer runs, and gives its status.
    #[track_caller]
    pub fn await_capture(&self, id: u64) -> Value {
        wait_for("the capture to end", || {
            let capture = self.get(&format!("captures/{id}"), &[]).json();
            (capture["status"] != "running").then_some(capture)
        })
    }

    /// All of a capture's time.
    #[track_caller]
    pub fn capture_profile(&self, id: u64, group_by: &str) -> Profile {
        self.graph(
            &format!("captures/{id}/flamegraph"),
            &[("type", "full"), ("group_by", group_by)],
        )
    }

    /// The flame graph for these parameters.
    #[track_caller]
    pub fn profile(&self, parameters: &[(&str, &str)]) -> Profile {
        self.graph("flamegraph", parameters)
    }

    #[track_caller]
    fn graph(&self, route: &str, parameters: &[(&str, &str)]) -> Profile {
        let folded = self.get(route, &[parameters, &[("format", "folded")]].concat()).text();
        let group_by = parameters.iter().filter(|(name, _)| *name == "group_by");
        let group_by: Vec<_> = group_by.flat_map(|(_, names)| names.split(',')).collect();
        Profile::from_folded(&folded, &group_by)
    }

    /// All time, by task and state, in the windows that start in `from..until`, in Unix seconds.
    #[track_caller]
    pub fn between(&self, from: u64, until: u64) -> Profile {
        let (from, until) = (from.to_string(), until.to_string());
        self.profile(&[
            ("type", "full"),
            ("group_by", "task,state"),
            ("from", &from),
            ("until", &until),
        ])
    }

    /// The values of a label.
    #[track_caller]
    pub fn label_values(&self, name: &str) -> Vec<String> {
        let mut answer = self.get(&format!("labels/{name}/values"), &[]).json();
        serde_json::from_value(answer["values"].take()).expect("a list of strings")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.process.is_running() {
            self.process.signal(Signal::TERM);
            wait_until("the server to stop", || !self.process.is_running());
        }
    }
}

/// The wall clock, to which windows are aligned.
pub fn unix_now() -> std::time::Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).expect("the clock is set")
}
