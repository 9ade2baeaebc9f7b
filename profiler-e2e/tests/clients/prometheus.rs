//! A real Prometheus on loopback.

use std::fs;
use std::net::TcpListener;

use profiler_e2e::clients::tool;
use profiler_e2e::{Process, Scratch, http};
use serde_json::{Value, json};

pub struct Prometheus {
    url: String,
    _process: Process,
}

impl Prometheus {
    /// Scrapes these addresses every second.
    pub fn start(scratch: &Scratch, urls: &[&str]) -> Self {
        let targets: Vec<_> = urls.iter().map(|url| url.trim_start_matches("http://")).collect();
        let job = json!({"job_name": "any", "scrape_interval": "1s", "static_configs": [{"targets": targets}]});
        fs::write(scratch.path("prometheus.yaml"), json!({"scrape_configs": [job]}).to_string())
            .expect("the folder is writable");
        let address =
            TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr()).expect("a free port");
        let flags = format!(
            "--config.file prometheus.yaml --storage.tsdb.path metrics --web.listen-address {address}"
        );
        let mut process = Process::start(tool("prometheus", &flags).current_dir(scratch.root()));
        process.await_log("Server is ready");
        Self { url: format!("http://{address}"), _process: process }
    }

    /// The series of an instant query that have a number. A query that is wrong fails the test.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Vec<Value> {
        let answer =
            http::get(&format!("{}/api/v1/query", self.url), &[("query", expression)]).json();
        let series = answer["data"]["result"].as_array().expect("a vector");
        series.iter().filter(|it| it["value"][1] != "NaN").cloned().collect()
    }
}
