//! The database's name comes to lead to another node, while the connections to the old one stay open.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    thread,
};

use rustix::process::{Pid, Signal, kill_process};

use super::node::Node;
use crate::support::{
    Server, Session, Window, agent::Agent, assert_mentions, command, failure, wait_until,
};

/// A link to the folder of a node's socket, which stands for a name in DNS.
struct Name(PathBuf);

impl Name {
    fn lead_to(&self, folder: &Path) {
        let new = self.0.with_extension("new");
        symlink(folder, &new).unwrap();
        fs::rename(new, &self.0).unwrap();
    }

    /// A server that reaches the host's Postgres by a new name.
    fn server(host: &Server) -> (Self, Server) {
        let name = Self(host.data_dir.join("primary"));
        name.lead_to(&host.data_dir.join("postgres"));
        let url = format!("postgres:///postgres?user=profiler&host={}", name.0.display());
        let mut command = command();
        command.args(["--database-url", &url]).env("PGAPPNAME", "by name");
        (name, host.beside(&mut command))
    }
}

/// A promoted copy of all that the host has committed so far.
fn promoted_standby(host: &Server) -> Node {
    let standby = Node::standby_of(host);
    let said = failure(command().args(["--database-url", &standby.url()]));
    assert_mentions(&said, &["read-only", "primary"]);
    assert_eq!(Session::open(&standby.url()).number("pg_promote()::int"), 1);
    standby
}

/// More stacks than the 32 ids by which a standby's sequences are ahead.
fn window(name: &str) -> Window {
    (0..100).fold(Window::at(0), |window, n| {
        window.spent(&format!("process={name}"), &[&format!("{name}{n:02}")], 1)
    })
}

fn folded(names: &[&str]) -> String {
    let lines = names.iter().flat_map(|name| (0..100).map(move |n| format!("{name}{n:02} 1\n")));
    lines.collect()
}

#[test]
fn the_server_leaves_a_node_that_became_read_only_and_forgets_the_ids_that_were_lost() {
    let host = Server::plain(&[]);
    let (name, server) = Name::server(&host);
    let agent = Agent::registered(&server, "a");
    server.send(&window("kept"));
    let standby = promoted_standby(&host);
    let lost = window("lost");
    server.send(&lost);
    assert_eq!(server.folded(&[]), folded(&["kept", "lost"]));

    let mut session = host.session();
    session.run("ALTER SYSTEM SET default_transaction_read_only = on");
    session.run("SELECT pg_reload_conf()");
    wait_until("the server is not ready", || server.get("/readyz", &[]).status == 503);
    server.upload(&window("new")).assert_error(503, &["read-only", "try again"]);
    assert_eq!(server.total(&[]), 200);

    name.lead_to(&standby.data());
    server.get("/readyz", &[]).ok();
    agent.orders(&server);
    // The first takes the ids that the second had.
    assert_eq!([server.send(&window("new")), server.send(&lost)], ["stored"; 2]);
    assert_eq!(server.folded(&[]), folded(&["kept", "lost", "new"]));
}

/// Stopped backends, which neither answer nor close their connections.
struct Frozen(Vec<Pid>);

impl Drop for Frozen {
    fn drop(&mut self) {
        for &backend in &self.0 {
            _ = kill_process(backend, Signal::CONT);
        }
    }
}

#[test]
fn the_server_leaves_a_node_that_has_fallen_silent() {
    let host = Server::plain(&[]);
    let (name, server) = Name::server(&host);
    let mut session = host.session();
    thread::scope(|scope| {
        session.hold("series");
        for _ in 0..8 {
            scope.spawn(|| server.send(&Window::simple(0, 1)));
        }
        server.await_metric(r#"workers_busy{pool="ingest"}"#, 8);
        wait_until("each has a connection", || {
            server.metric(r#"connections{pool="write"}"#) >= 8.0
        });
        session.release();
    });
    assert_eq!(server.total(&[]), 8);
    let standby = promoted_standby(&host);

    name.lead_to(&standby.data());
    let mut frozen = Frozen(Vec::new());
    let mut next = |after: i32| {
        let select = format!(
            "SELECT coalesce(min(pid), 0) FROM pg_stat_activity WHERE application_name = 'by name' AND pid > {after}"
        );
        Pid::from_raw(session.number(&select).try_into().unwrap())
    };
    while let Some(backend) = next(Pid::as_raw(frozen.0.last().copied())) {
        frozen.0.push(backend);
    }
    assert!(frozen.0.len() >= 9);
    for &backend in &frozen.0 {
        _ = kill_process(backend, Signal::STOP);
    }
    assert_eq!(server.send(&Window::simple(0, 20)), "stored");
    assert_eq!(server.total(&[]), 28);
}

#[test]
fn an_upload_is_on_disk_when_it_is_acknowledged_whatever_the_database_is_set_to() {
    let host = Server::plain(&[]);
    let mut session = host.session();
    session.run(
        "ALTER DATABASE postgres SET synchronous_commit = off;
         ALTER TABLE rollup_work ADD flushes boolean DEFAULT current_setting('synchronous_commit') <> 'off'",
    );
    host.replica(&[]).send(&Window::simple(0, 1));
    assert_eq!(session.number("SELECT bool_and(flushes)::int FROM rollup_work"), 1);
}
