//! The server's page in Chromium. This starts what Playwright's tests in `web/tests/browser` share.

use std::fs;
use std::path::Path;
use std::process::Command;

use profiler_e2e::{FlinkRun, Scratch, Server, clients};

#[test]
fn playwright_finds_the_page_in_order() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let flink = FlinkRun::of(&scratch, &server, "hot slow markup", "--node flink-node");

    let tokens = ["read", "admin"].map(|role| {
        fs::write(scratch.path(role), format!("token-of-{role}")).unwrap();
        format!("--{role}-token-file {}", scratch.path(role).display())
    });
    let guarded = Server::start_in(&scratch.path("guarded"), &tokens.join(" "));

    let tools = clients::folder().with_file_name("browser");
    let status = Command::new(tools.join("node"))
        .args(["node_modules/@playwright/test/cli.js", "test"])
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../web"))
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .envs([("HOME", scratch.root()), ("TMPDIR", scratch.root())])
        .envs([("CHROMIUM", tools.join("chromium")), ("RESULTS", tools.join("results"))])
        .envs([("FLINK_SERVER", &server.url), ("GUARDED_SERVER", &guarded.url)])
        .env("FLINK_FROM", flink.span[0].to_string())
        .status()
        .expect("target/browser/node is missing: use `cargo xtask test`");
    assert!(status.success(), "Playwright's tests failed");
}
