//! What a capture takes from the batches, and what it leaves alone.

use std::thread;

use serde_json::json;

use crate::support::{
    Server, T0, Window,
    agent::{Agent, CAPTURES, assert_fields},
    assert_mentions,
};

#[test]
fn the_selector_and_the_depth_cut_the_capture_but_not_the_continuous_profile() {
    let server = Server::start(&[]);
    let mut agent = Agent::registered(&server, "a");
    let spec = json!({"query": r#"{job="J"}"#, "duration": "10s", "depth": 2});
    server.offer_capture(&spec, &mut [(&mut agent, 2)]).json_of(201);
    let other = server.begin_capture(r#"{task="y"}"#, "10s", &mut [&mut agent]);

    let window = Window::at(10)
        .spent("job=J,task=x", &["main", "deep", "leaf"], 1)
        .spent("job=J,task=y", &["main", "two"], 20)
        .spent("job=J,task=y,state=sleeping", &["wait"], 300)
        .spent("job=K,task=z", &["main", "other"], 4000);
    let window = agent.part(other, 0, true, agent.part(1, 0, true, window));
    assert_eq!([server.send(&window), server.send(&window)], ["stored", "duplicate"]);
    server.send(&Window::at(0).spent("job=J", &["before"], 50_000));
    let unasked = Window::at(10).spent("job=J", &["unasked"], 600_000);
    server.send(&Agent::new("b").part(1, 0, true, unasked));

    assert_eq!(server.captured(1, &[]), "[truncated];deep;leaf 1\nmain;two 20\n");
    assert_eq!(server.captured(1, &[("type", "off_cpu")]), "wait 300\n");
    let narrowed = [("type", "full"), ("query", r#"{task="y"}"#), ("group_by", "task")];
    assert_eq!(server.captured(1, &narrowed), "task=y;main;two 20\ntask=y;wait 300\n");
    assert_eq!(server.captured(other, &[]), "main;two 20\n");
    let graph = server.get("/api/v1/captures/1/flamegraph", &[("max_nodes", "2")]).json();
    assert_fields(
        &graph,
        &json!({"total": 21, "from": (*T0 + 10) * 1000, "until": (*T0 + 20) * 1000}),
    );
    assert_eq!([&server.capture(1)["status"], &server.capture(other)["status"]], ["complete"; 2]);
    assert_eq!(
        server.folded(&[]),
        "before 50000\nmain;deep;leaf 1\nmain;other 4000\nmain;two 20\nunasked 600000\n"
    );
}

#[test]
fn a_capture_that_outgrows_its_room_is_partial_and_keeps_what_fitted() {
    let server = Server::start(&["--max-capture-size=1KiB", "--max-graph-size=2KiB"]);
    let mut agent = Agent::registered(&server, "a");
    let id = server.begin_capture("{}", "20s", &mut [&mut agent]);
    server.send(&agent.part(id, 0, false, Window::simple(0, 1)));
    // Each random name takes 15 bytes at least, however it is compressed.
    let large = (0..200).fold(Window::at(10), |window, _| {
        window.spent("node=a", &[&uuid::Uuid::new_v4().to_string()], 10)
    });
    server.send(&agent.part(id, 1, true, large));

    let capture = server.capture(id);
    assert_eq!(capture["status"], "partial");
    assert_mentions(capture["error"].as_str().unwrap(), &["a: ", "--max-capture-size"]);
    assert_eq!(server.captured(id, &[]), "main;work 1\n");
    assert_eq!(server.total(&[("max_nodes", "1")]), 2001);
    server.get(&format!("{CAPTURES}/{id}/archive"), &[]).assert_error(422, &["--max-graph-size"]);
}

#[test]
fn a_batch_that_fails_at_its_part_counts_once_in_both_places_when_it_comes_again() {
    let server = Server::start(&[]);
    let (mut agent, mut session) = (Agent::registered(&server, "a"), server.session());
    let id = server.begin_capture("{}", "10s", &mut [&mut agent]);
    let window = agent.part(id, 0, true, Window::simple(0, 7));
    thread::scope(|scope| {
        session.hold("capture_parts");
        let upload = scope.spawn(|| server.upload(&window));
        let backend = session.wait_for_blocked("SELECT piece");
        session.run(&format!("SELECT pg_terminate_backend({backend})"));
        upload.join().unwrap().assert_error(503, &["try again"]);
        session.release();
    });
    assert_eq!((server.total(&[]), server.captured(id, &[])), (7, String::new()));
    assert_eq!(server.send(&window), "duplicate");
    assert_eq!([server.folded(&[]), server.captured(id, &[])], ["main;work 7\n"; 2]);
}

#[test]
fn a_capture_that_this_server_cannot_read_blocks_no_batch() {
    let server = Server::start(&[]);
    let mut agent = Agent::registered(&server, "a");
    let id = server.begin_capture("{}", "10s", &mut [&mut agent]);
    server.session().run("UPDATE captures SET query = '{syntax of a newer server}'");
    assert_eq!(server.send(&agent.part(id, 0, true, Window::simple(0, 7))), "stored");
    assert_eq!(server.total(&[]), 7);
    assert_mentions(&server.log(), &["capture 1", "selector"]);
}

#[test]
fn downloads_count_as_queries_and_hold_up_no_heartbeat() {
    let server = Server::start(&["--max-concurrent-queries=5", "--query-timeout=5m"]);
    let (mut agent, mut session) = (Agent::registered(&server, "a"), server.session());
    let id = server.begin_capture("{}", "10m", &mut [&mut agent]);
    let download = || server.get(&format!("{CAPTURES}/{id}/archive"), &[]);
    thread::scope(|scope| {
        session.hold("capture_parts");
        for _ in 0..5 {
            scope.spawn(|| assert_eq!(download().status, 200));
        }
        server.await_metric(r#"connections_busy{pool="read"}"#, 5);
        assert_eq!(agent.orders(&server).len(), 1);
        download().assert_error(429, &["--max-concurrent-queries"]);
        session.release();
    });
}
