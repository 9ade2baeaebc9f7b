//! OpenTelemetry's own classes, and gRPC's own client, send profiles and read our exports.

use std::fs;

use profiler_e2e::{Authority, Postgres, Process, Scratch, Server, clients, programs, wait_for};
use serde_json::{Value, json};

const TOKEN: &str = "s3cret-of-the-agents";

/// `otlp.py`, which keeps its connection.
struct Exporter(Process);

impl Exporter {
    /// `packages` is a folder of the clients.
    fn start(scratch: &Scratch, packages: &str, arguments: &[&str]) -> Self {
        let program = scratch.path("exporter.py");
        fs::write(&program, include_str!("otlp.py")).expect("the folder is writable");
        let mut python = clients::python();
        python.env("PYTHONPATH", clients::folder().join(packages));
        python.env("AUTHORITY", scratch.root().join("tls/ca.crt"));
        Self(Process::ready(python.arg(program).args(arguments)))
    }

    fn send(&mut self, line: &str) -> Value {
        let before = self.0.stdout().len();
        self.0.send_line(line);
        wait_for(line, || serde_json::from_str(&self.0.stdout()[before..]).ok())
    }
}

fn total(server: &Server, service: &str, profile_type: &str) -> Value {
    let query = format!("{{service_name=\"{service}\"}}");
    server.get("top", &[("query", &query), ("type", profile_type)]).json()["total"].clone()
}

#[track_caller]
fn assert_answer(answer: &Value, status: &str, part: &str) {
    assert!(
        answer["status"] == status
            && answer["message"].as_str().is_some_and(|it| it.contains(part)),
        "{answer}"
    );
}

#[test]
fn every_transport_stores_a_request_once_and_the_export_is_read_by_the_same_classes() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let mut exporter = Exporter::start(&scratch, "python-packages", &[&server.url]);
    for transport in ["protobuf", "protobuf-gzip", "json", "json-gzip", "grpc", "grpc-gzip"] {
        // An exporter that had no answer sends again.
        for _ in 0..2 {
            let answer = exporter.send(&format!("{transport} timestamps {transport}"));
            assert_eq!(answer, json!({"status": "OK", "rejected": 0, "message": ""}));
        }
        assert_eq!(total(&server, transport, "on_cpu"), 2_000_000_000, "40 samples at 20 Hz");

        let answer = exporter.send(&format!("{transport} mixed some-{transport}"));
        assert_answer(&answer, "OK", "negative value");
        assert_eq!(answer["rejected"], 2, "the other is of 1970");
        assert_eq!(total(&server, &format!("some-{transport}"), "on_cpu"), 2_000_000_000);
    }
    for allocated in [100, 250, 300] {
        assert_answer(&exporter.send(&format!("grpc {allocated} heap")), "OK", "");
    }
    assert_eq!(total(&server, "heap", "memory:alloc_space:bytes:space:bytes"), 300);

    let route = "/api/v1/flamegraph?format=otlp&group_by=task&query=%7Bservice_name=%22grpc%22%7D";
    let expected = json!([{
        "service.name": "grpc", "thread.name": "worker",
        "leaf first": ["kernel:read", "native:main"], "nanoseconds": 2_000_000_000,
    }]);
    assert_eq!(exporter.send(&format!("get {route}")), expected);
}

#[test]
fn an_older_revision_is_named_and_nothing_of_it_is_stored() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let mut oldest = Exporter::start(&scratch, "otlp-1.7", &[&server.url]);
    for transport in ["protobuf", "json"] {
        assert_answer(&oldest.send(&format!("{transport} value old")), "400", "older revision");
    }
    let mut older = Exporter::start(&scratch, "otlp-1.9", &[&server.url]);
    for kind in ["timestamps", "value", "event", "link"] {
        assert_answer(&older.send(&format!("protobuf {kind} old")), "400", "older revision");
    }
    assert_eq!(server.label_values("service_name"), [""; 0]);
    // JSON goes by names, which that revision shares with the current one.
    assert_answer(&older.send("json timestamps old"), "OK", "");
    assert_eq!(total(&server, "old", "on_cpu"), 2_000_000_000);
}

#[test]
fn grpc_over_tls_needs_a_token_and_is_told_to_retry_while_the_database_is_away() {
    let scratch = Scratch::new();
    let authority = Authority::create(scratch.path("tls"));
    authority.issue("server", "/CN=localhost");
    let mut postgres = Postgres::create(&scratch);
    let mut command = programs::server("--listen 127.0.0.1:0");
    command.args(["--database-url", &postgres.url()]).env("PROFILER_INGEST_TOKEN", TOKEN);
    command.env("PROFILER_TLS_CERT_FILE", authority.folder.join("server.crt"));
    command.env("PROFILER_TLS_KEY_FILE", authority.folder.join("server.key"));
    let server = Server::of(Process::start(&mut command));

    let mut stranger = Exporter::start(&scratch, "python-packages", &[&server.url]);
    assert_answer(&stranger.send("grpc value shop"), "UNAUTHENTICATED", "ingest role");
    let mut exporter = Exporter::start(&scratch, "python-packages", &[&server.url, TOKEN]);
    wait_for("the database", || {
        Some(()).filter(|()| exporter.send("grpc value shop")["status"] == "OK")
    });
    postgres.kill();
    assert_answer(&exporter.send("grpc value other"), "UNAVAILABLE", "database");
}
