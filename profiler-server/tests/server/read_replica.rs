//! `--read-database-url`, with a real streaming replica.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    process::{Child, Command},
};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{
    EAGER, HOUR, Server, Session, Window, assert_mentions, command, failure, signal, wait_until,
};

struct Standby {
    postgres: Child,
    url: String,
    _folder: TempDir,
}

impl Standby {
    fn of(host: &Server) -> Self {
        let (folder, primary) = (TempDir::new().unwrap(), host.data_dir.join("postgres"));
        let data = folder.path().join("standby");
        let mut backup = host.postgres_tool("pg_basebackup");
        backup.args([
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
            "--username=profiler",
            "--host",
        ]);
        assert!(backup.arg(&primary).arg("--pgdata").arg(&data).status().unwrap().success());

        // The primary has its socket in its folder.
        fs::remove_file(data.join(".s.PGSQL.5432.lock")).unwrap();

        // Under root, Postgres runs as another user, who has to reach both folders.
        let owner = fs::metadata(&primary).unwrap();
        let user = format!("{}:{}", owner.uid(), owner.gid());
        assert!(Command::new("chown").args(["-R", &user]).arg(&data).status().unwrap().success());
        for passed in [folder.path(), &host.data_dir, host.data_dir.parent().unwrap()] {
            fs::set_permissions(passed, Permissions::from_mode(0o711)).unwrap();
        }
        let mut postgres = host.postgres_tool("postgres");
        postgres.arg("-D").arg(&data).arg("-k").arg(&data).current_dir(&data);
        postgres.args([
            "-c",
            "listen_addresses=",
            "-c",
            "max_connections=200",
            "-c",
            "hot_standby_feedback=on",
            "-c",
            "log_min_messages=fatal",
        ]);
        let postgres = postgres.uid(owner.uid()).gid(owner.gid()).spawn().unwrap();
        let url = format!("postgres:///postgres?user=profiler&host={}", data.display());
        Self { postgres, url, _folder: folder }
    }
}

impl Drop for Standby {
    fn drop(&mut self) {
        signal(self.postgres.id(), Signal::INT);
        self.postgres.wait().unwrap();
    }
}

#[test]
fn queries_go_to_the_replica_and_ingest_does_without_it() {
    let host = Server::start(&[EAGER]);
    let standby = Standby::of(&host);
    let server = host.replica(&["--read-database-url", &standby.url]);
    let all = [("from", "now-1d")];
    let await_total = |total: u64| {
        wait_until("the replica has caught up", || {
            let answer = server.graph(&all);
            answer.status == 200 && answer.json()["total"] == total
        });
    };
    server.send(&Window::simple(-3 * HOUR, 1));
    await_total(1);

    let mut replica = Session::open(&standby.url);
    replica.run("SELECT pg_wal_replay_pause()");
    wait_until("it is paused", || {
        replica.number("(pg_get_wal_replay_pause_state() = 'paused')::int") == 1
    });
    server.send(&Window::simple(-2 * HOUR, 20));
    host.session().await_rollups();
    assert_eq!([host.total(&all), server.total(&all)], [21, 1]);
    replica.run("SELECT pg_wal_replay_resume()");
    await_total(21);
    replica.await_rollups();
    assert_eq!(server.folded(&all), "main;work 21\n");

    drop(standby);
    server.graph(&all).assert_error(503, &["--read-database-url"]);
    server.get("/readyz", &[]).ok();
    assert_eq!(server.send(&Window::simple(0, 300)), "stored");
    assert_eq!(host.total(&all), 321);
}

#[test]
fn a_replica_needs_a_primary_and_a_proper_url() {
    assert_mentions(
        &failure(command().args(["--read-database-url", "postgres:///a"])),
        &["--database-url"],
    );
    let said = failure(command().args([
        "--database-url",
        "postgres:///a",
        "--read-database-url",
        "hunter2",
    ]));
    assert_mentions(&said, &["--read-database-url takes postgres://"]);
    assert!(!said.contains("hunter2"));
}
