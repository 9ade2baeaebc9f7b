//! The script that starts the bundled Postgres, run on this machine's.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;

use profiler_e2e::kubernetes::deploy_path;
use profiler_e2e::{Outcome, Process, Scratch, programs};
use rustix::process::Signal;

const NOBODY: u32 = 65534;

#[test]
fn postgres_starts_over_a_broken_first_start_and_takes_a_new_password_over_old_data() {
    let scratch = Scratch::new();
    let (volume, data) = (scratch.path("volume"), scratch.path("volume/postgres"));
    fs::write(scratch.path("volume/postgres.new/PG_VERSION"), "17").unwrap();
    for folder in [&volume, &volume.join("postgres.new")] {
        chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let script = fs::read_to_string(deploy_path("chart/files/start-postgres.sh")).unwrap();
    let start = |password: &str| {
        let mut shell = programs::shell(&script);
        shell.args(["--listen_addresses=127.0.0.1", &format!("--port={port}")]);
        shell
            .env_clear()
            .env("PATH", programs::postgres_search_path())
            .env("PGDATA", &data)
            .env("PGHOST", &volume);
        shell.env("PROFILER_DATABASE_PASSWORD", password);
        let mut postgres = Process::start(shell.current_dir("/").uid(NOBODY).gid(NOBODY));
        postgres.await_log("ready to accept connections");
        postgres
    };
    let ask = |password: &str, sql: &str| {
        let mut psql = Command::new("psql");
        psql.env_clear().env("PATH", programs::postgres_search_path()).env("PGPASSWORD", password);
        psql.arg(format!("postgres://profiler@127.0.0.1:{port}/profiles"));
        Outcome::of(psql.args(["--no-psqlrc", "--tuples-only", "--command", sql]))
    };

    let awkward = "it's \"$HOME\" `id` \\ ;\n-- %L";
    let mut postgres = start(awkward);
    ask(awkward, "CREATE TABLE kept AS SELECT 42").assert_success();
    ask(awkward, "CREATE ROLE another").assert_refusal(&["permission denied"]);
    // It leaves without a checkpoint, as if its node had failed.
    postgres.signal(Signal::QUIT);
    assert!(!postgres.finish().log.contains("HOME"));
    // The kubelet does this to a volume for `fsGroup`.
    fs::set_permissions(&data, fs::Permissions::from_mode(0o2770)).unwrap();

    let mut postgres = start("second");
    ask(awkward, "SELECT 1").assert_refusal(&["password authentication failed"]);
    assert_eq!(ask("second", "TABLE kept").succeeded().stdout.trim(), "42");
    postgres.signal(Signal::INT);
    postgres.finish().assert_success();
}
