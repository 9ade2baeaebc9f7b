//! Outages and overload get a status that says "try again", and trying again works.

use std::thread;

use rustix::process::Signal;

use crate::support::{Server, Window, command, wait_until};

#[test]
fn a_database_outage_is_a_503_and_passes() {
    let mut host = Server::start(&[]);
    let (server, window) = (host.replica(&[]), Window::simple(10, 20));
    server.send(&Window::simple(0, 1));
    host.end(Signal::TERM);

    server.upload(&window).assert_error(503, &["database is unavailable", "try again"]);
    for route in ["/api/v1/flamegraph", "/api/v1/timeline", "/api/v1/labels", "/readyz"] {
        let answer = server.get(route, &[]);
        answer.assert_error(503, &["database is unavailable"]);
        assert_eq!(answer.header("retry-after"), "1");
    }
    server.get("/healthz", &[]).ok();
    let metrics = server.get("/metrics", &[]).ok().text();
    assert!(metrics.contains("profiler_server_failed_readiness_checks_total 1\n"), "{metrics}");

    let _host = host.successor(&[]);
    wait_until("the server is ready", || server.get("/readyz", &[]).status == 200);
    assert_eq!(server.send(&window), "stored");
    assert_eq!(server.total(&[]), 21);
}

#[test]
fn a_write_that_fails_half_way_leaves_nothing_in_the_database_or_the_caches() {
    let server = Server::start(&[]);
    let (window, mut session) = (Window::simple(0, 700), server.session());
    server.send(&Window::at(0));
    let rows = session.rows();
    thread::scope(|scope| {
        session.hold("chunks");
        let upload = scope.spawn(|| server.upload(&window));
        let backend = session.wait_for_blocked("INSERT INTO chunks");
        session.run(&format!("SELECT pg_terminate_backend({backend})"));
        upload.join().unwrap().assert_error(503, &["try again"]);
        session.release();
    });
    assert_eq!(session.rows(), rows);
    assert_eq!(server.send(&window), "stored");
    assert_eq!(server.folded(&[]), "main;work 700\n");
}

#[test]
fn cached_ids_are_not_used_in_a_database_that_was_made_anew() {
    let host = Server::start(&[]);
    let mut session = host.session();
    session.run("CREATE DATABASE profiles");
    let start = || host.beside(command().args(["--database-url", &host.database_url("profiles")]));
    let server = start();
    server.send(&Window::simple(0, 1));

    session.run("DROP DATABASE profiles WITH (FORCE)");
    session.run("CREATE DATABASE profiles");
    // Two at once, so that they also race to migrate.
    thread::scope(|scope| drop([scope.spawn(start), scope.spawn(start)]));
    server.send(&Window::simple(0, 20));
    assert_eq!(server.folded(&[]), "main;work 20\n");
}

#[test]
fn work_beyond_the_caps_gets_429() {
    let server = Server::start(&[
        "--max-concurrent-queries=1",
        "--max-concurrent-uploads=1",
        "--query-timeout=5m",
    ]);
    let mut session = server.session();
    thread::scope(|scope| {
        session.hold("series");
        scope.spawn(|| server.total(&[]));
        session.wait_for_blocked("SELECT id, owner_id");
        scope.spawn(|| server.send(&Window::simple(0, 1)));
        session.wait_for_blocked("SELECT digest");

        server.get("/api/v1/labels", &[]).assert_error(429, &["--max-concurrent-queries"]);
        let upload = server.upload(&Window::simple(0, 20));
        upload.assert_error(429, &["--max-concurrent-uploads"]);
        assert_eq!(upload.header("retry-after"), "1");
        session.release();
    });
    assert_eq!(server.total(&[]), 1);
}

#[test]
fn a_burst_of_queries_waits_for_its_turn() {
    let server = Server::start(&["--max-concurrent-queries=2"]);
    server.send(&Window::simple(0, 7));
    thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| assert_eq!(server.total(&[]), 7));
        }
    });
}

#[test]
fn a_query_that_cannot_finish_times_out_and_frees_its_place() {
    let server = Server::start(&["--query-timeout", "300ms", "--max-concurrent-queries", "1"]);
    let mut session = server.session();
    session.hold("series");
    server.graph(&[]).assert_error(504, &["300ms", "--query-timeout"]);
    session.release();
    wait_until("a query succeeds", || server.graph(&[]).status == 200);
}

#[test]
fn sigterm_lets_an_upload_in_progress_commit() {
    let host = Server::start(&[]);
    let (server, mut session) = (host.replica(&[]), host.session());
    thread::scope(|scope| {
        session.hold("series");
        let upload = scope.spawn(|| server.send(&Window::simple(0, 7)));
        session.wait_for_blocked("SELECT digest");
        server.signal(Signal::TERM);
        wait_until("the server is stopping", || server.log().contains("stopping"));
        session.release();
        assert_eq!(upload.join().unwrap(), "stored");
    });
    assert_eq!(host.total(&[]), 7);
}
