//! The server's page in Chromium. This starts what Playwright's tests in `web/tests/browser` share.

#![expect(clippy::unwrap_used, reason = "a harness reports any failure by failing the test")]

mod planted;

use std::fs;
use std::process::Command;

use profiler_e2e::programs::in_checkout;
use profiler_e2e::{Authority, FlinkRun, Postgres, Scratch, Server, clients};

/// One that has tokens and TLS, and no data.
fn guarded(scratch: &Scratch) -> Server {
    let tokens = ["read", "admin", "ingest"].map(|role| {
        fs::write(scratch.path(role), format!("token-of-{role}")).unwrap();
        format!("--{role}-token-file {}", scratch.path(role).display())
    });
    let authority = Authority::create(scratch.path("authority"));
    authority.issue("server", "/CN=localhost");
    let files = authority.folder.join("server");
    let tls = format!("--tls-cert-file {0}.crt --tls-key-file {0}.key", files.display());
    Server::start_in(&scratch.path("guarded"), &format!("{} {tls}", tokens.join(" ")))
}

#[test]
fn playwright_finds_the_page_in_order() {
    let scratch = Scratch::new();
    let (server, guarded) = (Server::start(&scratch), guarded(&scratch));
    let flink = FlinkRun::of(&scratch, &server, "hot slow markup", "--node flink-node");

    let postgres = Postgres::create(&scratch);
    let links = "--source-url https://code.example/{service_name}/blob/{build}/{path}#L{line}";
    let planted = Server::on(&postgres.url(), links);
    let planted_from = planted::send(&planted);

    let tools = clients::folder().with_file_name("browser");
    let status = Command::new(tools.join("node"))
        .args(["node_modules/@playwright/test/cli.js", "test"])
        .current_dir(in_checkout("web"))
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .envs([("HOME", scratch.root()), ("TMPDIR", scratch.root())])
        .envs([("CHROMIUM", tools.join("chromium")), ("RESULTS", tools.join("results"))])
        .envs([("FLINK_SERVER", &server.url), ("FLINK_FROM", &flink.span[0].to_string())])
        .env("GUARDED_SERVER", &guarded.url)
        .env("GUARDED_PID", guarded.process.pid().to_string())
        .envs([("PLANTED_SERVER", &planted.url), ("PLANTED_DATABASE", &postgres.url())])
        .env("PLANTED_FROM", planted_from.to_string())
        .env("PSQL", postgres.tool("psql").get_program())
        .status()
        .expect("target/browser/node is missing: use `cargo xtask test`");
    assert!(status.success(), "Playwright's tests failed");
}
