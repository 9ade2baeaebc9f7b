//! A release's database under today's server.

use std::{
    fs,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::comparison::{content, difference, lines};
use crate::{
    formats::gunzip,
    support::{Answer, EAGER, Server, Session, command},
};

/// In Unix seconds, an hour of which only the sum is left, one with its five minutes too, and one with its windows.
pub const HOURS: [i64; 3] = [1_740_214_800, 1_741_683_600, 1_741_950_000];
/// The hour in which the database was dumped. Its samples are still in the queue.
pub const NOON: i64 = 1_741_953_600;

/// The folder of each release.
pub fn releases() -> Vec<PathBuf> {
    let all = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/released")).unwrap();
    let folders = all.map(|entry| entry.unwrap().path());
    let releases: Vec<_> = folders.filter(|it| it.is_dir() && !it.ends_with("generator")).collect();
    assert!(!releases.is_empty());
    releases
}

#[derive(Deserialize)]
struct Request {
    method: Option<String>,
    path: String,
    content_type: Option<String>,
    /// In Base64.
    #[serde(default)]
    body: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Recorded {
    Json(Value),
    Text(String),
    /// In Base64.
    File(String),
}

#[derive(Deserialize)]
struct Exchange {
    request: Request,
    answer: Recorded,
}

pub struct Restored {
    /// It rolls nothing up.
    pub server: Server,
    /// It runs Postgres.
    host: Server,
    release: PathBuf,
}

impl Restored {
    pub fn of(release: &Path) -> Self {
        let host = Server::start(&[]);
        host.session().run("CREATE DATABASE released");
        host.workers.join(&host, "released");
        let url = host.database_url("released");
        let dump = gunzip(&fs::read(release.join("database.sql.gz")).unwrap());
        Session::open(&url).run(str::from_utf8(&dump).unwrap());

        // Until a server starts, the schema is the release's.
        let mut session = Session::open(&url);
        assert_eq!(session.number("SELECT count(DISTINCT stage) FROM chunks"), 3);
        for tier in ["windows", "rollups_5m", "rollups_1h"] {
            assert!(session.number(&format!("SELECT count(*) FROM {tier}")) > 0, "{tier}");
        }
        // No flag keeps an agent for more than a day, so the last was heard an hour ago.
        let shift =
            session.number("SELECT now_ns() - 3600e9::bigint - max(contact_ns) FROM agents");
        session.run(&format!("UPDATE agents SET contact_ns = contact_ns + {shift}"));

        Self { server: start(&host, "--rollup-delay=99y"), host, release: release.to_owned() }
    }

    /// Works the whole queue off.
    pub fn roll_up(&self) {
        let _worker = start(&self.host, EAGER);
        Session::open(&self.host.database_url("released")).await_rollups();
    }

    /// Asks all that the release was asked.
    #[track_caller]
    pub fn assert_answers(&self) {
        let exchanges: Vec<Exchange> = self.read("answers.json.gz");
        let differences = exchanges.iter().filter_map(|Exchange { request, answer }| {
            let found = self.ask(request);
            let problem = match answer {
                _ if found.status != 200 => Some(format!("{}: {}", found.status, found.text())),
                Recorded::Json(recorded) => difference(recorded, &found.json()),
                Recorded::Text(recorded) => difference(&lines(recorded), &lines(&found.text())),
                Recorded::File(file) => difference(&content(&decode(file)), &content(&found.body)),
            };
            let body = String::from_utf8(decode(&request.body)).unwrap();
            Some(format!("{} {body}\n    {}", request.path, problem?))
        });
        let differences: Vec<_> = differences.collect();
        assert!(
            differences.is_empty(),
            "{} of {} answers differ from those in {}:\n{}",
            differences.len(),
            exchanges.len(),
            self.release.display(),
            differences.join("\n")
        );
    }

    /// Repeats uploads that the release has committed.
    pub fn send_again(&self) {
        for request in self.read::<Request>("uploads.json.gz") {
            let answer = self.ask(&request);
            answer.ok();
            // The answer to a push is empty, so only the totals tell.
            if !request.path.starts_with("/push.") {
                assert_eq!(answer.json()["status"], "duplicate", "{}", request.path);
            }
        }
    }

    fn ask(&self, Request { method, path, content_type, body }: &Request) -> Answer {
        let headers = [("content-type", content_type.as_deref().unwrap_or("application/json"))];
        self.server.request(method.as_deref().unwrap_or("GET"), path, &headers, &decode(body))
    }

    fn read<T: DeserializeOwned>(&self, file: &str) -> Vec<T> {
        let json = gunzip(&fs::read(self.release.join(file)).unwrap());
        let list: Vec<T> = serde_json::from_slice(&json).unwrap();
        assert!(!list.is_empty(), "{file}");
        list
    }
}

/// Nothing expires under it, whatever today's date is.
fn start(host: &Server, rollups: &str) -> Server {
    let keeping_all =
        ["", "rollup-", "window-", "capture-"].map(|name| format!("--{name}retention=99y"));
    let url = host.database_url("released");
    // An empty value leaves the number of shards to the server.
    let mut server = command();
    host.beside(
        server.env("PROFILER_SHARDS", "").args(["--database-url", &url, rollups]).args(keeping_all),
    )
}

fn decode(base64: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(base64).unwrap()
}
