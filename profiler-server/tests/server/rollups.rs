//! Rollups save reading, and change no total, whatever happens to them half way.

use rustix::process::Signal;

use crate::support::{DAY, EAGER, HOUR, SECOND, Server, T0, Window, hour, wait_until};

const WEEK: (&str, &str) = ("from", "now-7d");

/// A window of one pod, some hours ago.
fn of_pod(pod: &str, hours_ago: i64, offset: i64, value: u64) -> Window {
    let labels =
        format!("service_name=web,container=web,node=n-{pod},pod={pod},task=t-{pod},operator=Map");
    Window::at(hour() - hours_ago * HOUR + offset).spent(&labels, &["main", "work"], value)
}

#[test]
fn a_week_of_a_service_or_of_the_cluster_reads_nothing_of_its_pods() {
    let server = Server::start(&[EAGER]);
    for (pod, hours_ago, value) in [("a", 100, 1), ("b", 100, 20), ("b", 2, 300)] {
        server.send(&of_pod(pod, hours_ago, 10, value));
    }
    let mut session = server.session();
    session.await_rollups();
    assert_eq!(
        server.folded(&[WEEK, ("group_by", "pod")]),
        "pod=a;main;work 1\npod=b;main;work 320\n"
    );

    for table in ["windows", "rollups_5m", "rollups_1h"] {
        let of_pods = "owner_id IN (SELECT owner_id FROM series WHERE NOT is_service)";
        session.run(&format!("UPDATE {table} SET totals = '' WHERE {of_pods}"));
    }
    for query in ["{}", "{service_name=\"web\"}", "{operator=~\"M.*\"}"] {
        let params = [WEEK, ("query", query), ("group_by", "operator")];
        assert_eq!(server.folded(&params), "operator=Map;main;work 321\n");
        assert_eq!(server.get("/api/v1/timeline", &params).json()["total"], 321);
    }
    assert_eq!(
        server.get("/api/v1/labels/service_name/values", &[WEEK]).json()["values"][0],
        "web"
    );
    // These do have to read the pods.
    for param in [("pod", "a"), ("query", "{node!=\"x\"}"), ("group_by", "task")] {
        server.graph(&[WEEK, param]).assert_error(500, &["a chunk is damaged"]);
    }
}

#[test]
fn a_timeline_keeps_the_resolution_of_its_step() {
    let server = Server::start(&[EAGER]);
    for (offset, value) in [(0, 1), (290, 20), (HOUR - 10, 300)] {
        server.send(&of_pod("a", 3, offset, value));
    }
    server.session().await_rollups();
    let start = *T0 + hour() - 3 * HOUR;
    let points = |step| {
        let params =
            [("from", &*start.to_string()), ("until", &(start + DAY).to_string()), ("step", step)];
        let timeline = server.get("/api/v1/timeline", &params).json();
        let points = timeline["series"][0]["points"].as_array().unwrap().iter();
        points
            .map(|it| (it["time"].as_i64().unwrap() / 1000 - start, it["value"].as_u64().unwrap()))
            .collect::<Vec<_>>()
    };
    assert_eq!(points("10s"), [(0, 1), (290, 20), (3590, 300)]);
    assert_eq!(points("5m"), [(0, 21), (3300, 300)]);
    assert_eq!(points("1h"), [(0, 321)]);
}

#[test]
fn a_late_batch_reaches_every_tier_once() {
    let server = Server::start(&[EAGER]);
    let (late, mut session) = (of_pod("a", 3, 20, 20), server.session());
    for window in [&of_pod("a", 3, 10, 1), &late, &late] {
        server.send(window);
        session.await_rollups();
    }
    assert_eq!(
        session.number("SELECT (SELECT count(*) FROM chunks) + (SELECT count(*) FROM rollup_work)"),
        0
    );
    let start = *T0 + hour() - 3 * HOUR;
    for length in [30, 300, HOUR] {
        for query in ["{}", "{pod=\"a\"}"] {
            let params = [
                ("from", &*start.to_string()),
                ("until", &(start + length).to_string()),
                ("query", query),
            ];
            assert_eq!(server.total(&params), 21, "{params:?}");
        }
    }
}

#[test]
fn a_crash_after_most_of_a_rollup_changes_no_total() {
    let host = Server::start(&["--rollup-delay=1h"]);
    host.send(&of_pod("a", 3, 10, 7));
    let mut session = host.session();
    // The service's owner is among the last things written.
    session.run("BEGIN; LOCK TABLE owners IN SHARE MODE");
    let mut worker = host.replica(&[EAGER]);
    session.wait_for_blocked("INSERT INTO owners");
    let totals = || ["{}", "{pod=\"a\"}"].map(|query| host.total(&[WEEK, ("query", query)]));
    assert_eq!(totals(), [7, 7]);
    worker.end(Signal::KILL);
    session.release();
    assert_eq!((totals(), session.number("SELECT count(*) FROM rollups_5m")), ([7, 7], 0));

    let _successor = host.replica(&[EAGER]);
    session.await_rollups();
    assert_eq!((totals(), session.number("SELECT count(*) FROM rollups_5m")), ([7, 7], 2));
}

#[test]
fn a_replica_skips_the_work_that_another_has_and_does_the_rest() {
    let host = Server::unsharded(&["--rollup-delay=1h"]);
    host.send(&of_pod("a", 5, 10, 1));
    host.send(&of_pod("a", 3, 10, 20));
    let (mut holder, mut session) = (host.session(), host.session());
    holder.run(&format!(
        "BEGIN; SELECT FROM chunks WHERE start_ns < {} FOR UPDATE",
        (*T0 + hour() - 4 * HOUR) * SECOND
    ));
    let stuck = host.replica(&[EAGER]);
    session.wait_for_blocked("DELETE FROM chunks");

    let mut other = host.replica(&[EAGER]);
    // One chunk of the batch, one of the service, and the hour of each.
    other.await_metric("rolled_up_chunks_total", 4);
    other.end(Signal::TERM);
    holder.release();
    stuck.await_metric("rolled_up_chunks_total", 4);
    assert_eq!(host.total(&[WEEK]), 21);
}

#[test]
fn a_damaged_chunk_is_reported_and_holds_up_no_other() {
    let host = Server::start(&["--rollup-delay=1h"]);
    let mut session = host.session();
    host.send(&of_pod("a", 5, 10, 1));
    session.run("UPDATE chunks SET payload = ''");
    host.send(&of_pod("a", 3, 10, 20));
    host.send(&of_pod("b", 5, 10, 300));
    let worker = host.replica(&[EAGER]);
    wait_until("it is reported", || worker.log().contains("a chunk is damaged"));
    assert!(worker.metric("rollup_failures_total") >= 1.0);
    assert_eq!(session.number("SELECT count(*) FROM chunks WHERE stage = 0"), 1);
    assert_eq!(host.total(&[WEEK, ("pod", "b")]), 300);
    assert_eq!(host.total(&[("from", &(*T0 + hour() - 4 * HOUR).to_string())]), 20);
}

#[test]
fn a_query_looks_only_at_the_series_of_its_time() {
    let server = Server::start(&[EAGER, "--max-query-series=2"]);
    for (pod, hours_ago) in [("a", 9), ("b", 7), ("c", 5), ("d", 3)] {
        server.send(&of_pod(pod, hours_ago, 10, 1));
    }
    let pods = |query, hours_ago: i64| {
        let [from, until] =
            [0, HOUR].map(|offset| (*T0 + hour() - hours_ago * HOUR + offset).to_string());
        server.folded(&[("query", query), ("from", &from), ("until", &until), ("group_by", "pod")])
    };
    for _ in ["queued", "rolled up"] {
        assert_eq!(pods("{service_name=\"web\"}", 9), "pod=a;main;work 1\n");
        assert_eq!(pods("{}", 5), "pod=c;main;work 1\n");
        assert_eq!(pods("{pod=~\"(a|d)\"}", 3), "pod=d;main;work 1\n");
        server.session().await_rollups();
    }
    // A series that is cached already turns out to be older than it seemed.
    server.send(&of_pod("d", 11, 10, 20));
    assert_eq!(pods("{service_name=\"web\"}", 11), "pod=d;main;work 20\n");
}
