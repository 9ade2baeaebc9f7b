//! `PgBouncer`, with its default settings: session mode, and 20 backends.

use std::{fs, process::Command, thread};

use rustix::process::Signal;
use tempfile::TempDir;

use super::node::{Daemon, free_port};
use crate::support::{
    DAY, EAGER, HOUR, Server, T0, Window, agent::Agent, assert_mentions, command, failure,
    wait_until,
};

struct PgBouncer {
    daemon: Daemon,
    url: String,
}

impl PgBouncer {
    fn before(host: &Server, more_settings: &str) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let settings = format!(
            "[databases]\npostgres = host={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_file = users\n{more_settings}\n",
            host.data_dir.join("postgres").display()
        );
        fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
        fs::write(folder.path().join("users"), "\"profiler\" \"secret\"\n").unwrap();
        let mut pgbouncer = Command::new("pgbouncer");
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        pgbouncer.env("PATH", path).arg("pgbouncer.ini");
        Self {
            daemon: Daemon::start(host, folder, &mut pgbouncer, "process up", Signal::KILL),
            url: format!("postgres://profiler:secret@127.0.0.1:{port}/postgres"),
        }
    }

    fn server(&self, host: &Server, flags: &[&str]) -> Server {
        host.beside(command().args(["--database-url", &self.url]).args(flags))
    }
}

#[test]
fn servers_share_its_twenty_backends_and_slow_queries_keep_no_upload_out() {
    let host = Server::start(&["--rollup-delay=1h"]);
    let (mut holder, mut session) = (host.session(), host.session());
    let bouncer = PgBouncer::before(&host, "");
    let servers = [(); 2].map(|()| bouncer.server(&host, &[EAGER, "--query-timeout=5m"]));
    servers[0].send(&Window::simple(0, 1));

    // Together they would have 62 connections.
    let work = |server: &Server| {
        let agent = Agent::registered(server, "a");
        for _ in 0..3 {
            // Its day has no partition yet.
            assert_eq!(server.send(&Window::simple(-DAY - 3 * HOUR, 10)), "stored");
            agent.orders(server);
        }
        server.get("/readyz", &[]).ok();
    };
    thread::scope(|scope| {
        // Queries read it, and uploads do not write it.
        holder.hold("windows");
        for server in &servers {
            for _ in 0..16 {
                // Those that get no connection are told to try again.
                scope.spawn(|| {
                    wait_until("a graph", || {
                        let answer = server.graph(&[("from", &T0.to_string()), ("pod", "")]);
                        answer.status != 503 && answer.json()["total"] == 1
                    });
                });
            }
        }
        let blocked = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
        wait_until("queries are held up", || session.number(blocked) >= 12);
        let uploads: Vec<_> =
            (0..16).map(|n| &servers[n % 2]).map(|it| scope.spawn(move || work(it))).collect();
        let outcomes: Vec<_> = uploads.into_iter().map(thread::ScopedJoinHandle::join).collect();
        holder.release();
        assert!(outcomes.iter().all(Result::is_ok), "{}", bouncer.daemon.log());
    });
    servers[1].send(&Window::simple(-20 * DAY, 5000));
    session.await_rollups();
    assert_eq!(servers[0].total(&[("from", "0")]), 5481);

    // An upgrade runs one more. Its retention takes a session's lock, and detaches a partition.
    let third = bouncer.server(&host, &["--retention=3d"]);
    wait_until("the old partition is gone", || third.log().contains("rollups_1h_"));
    assert_eq!(servers[1].total(&[("from", "0")]), 481);
}

#[test]
fn the_modes_that_cannot_work_are_refused_by_name_at_once() {
    let host = Server::start(&[]);
    for (mode, more) in
        [("transaction", ""), ("transaction", "server_round_robin = 1"), ("statement", "")]
    {
        let bouncer = PgBouncer::before(&host, &format!("pool_mode = {mode}\n{more}"));
        let words = [&format!("{mode} mode"), "pool_mode = session"];
        // The second time, it has idle backends to choose from.
        assert_mentions(&failure(command().args(["--database-url", &bouncer.url])), &words);
        let mut patient = bouncer.server(&host, &["--database-wait=1h"]);
        assert_eq!(patient.await_exit().code(), Some(1));
        assert_mentions(&patient.log(), &words);

        let primary = host.database_url("postgres");
        let urls = ["--database-url", &primary, "--read-database-url", &bouncer.url];
        assert_mentions(&failure(command().args(urls)), &[words[0], "--read-database-url"]);
    }
}
