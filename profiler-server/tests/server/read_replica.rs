//! `--read-database-url`, with a real streaming replica.

use crate::{
    postgres::node::Node,
    support::{
        EAGER, HOUR, Server, Session, Window, assert_mentions, command, failure, wait_until,
    },
};

#[test]
fn queries_go_to_the_replica_and_ingest_does_without_it() {
    let host = Server::plain(&[EAGER]);
    let standby = Node::standby_of(&host);
    let server = host.replica(&["--read-database-url", &standby.url()]);
    let all = [("from", "now-1d")];
    let await_total = |total: u64| {
        wait_until("the replica has caught up", || {
            let answer = server.graph(&all);
            answer.status == 200 && answer.json()["total"] == total
        });
    };
    server.send(&Window::simple(-3 * HOUR, 1));
    await_total(1);

    let mut replica = Session::open(&standby.url());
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
