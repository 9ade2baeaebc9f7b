//! Old samples go, a partition at a time, and nothing else does.

use std::thread;

use rustix::process::Signal;

use crate::support::{
    DAY, EAGER, HOUR, OFF, ON, Server, Session, T0, Window, assert_mentions, command, failure,
    hour, wait_until,
};

const ALL_TIME: [(&str, &str); 1] = [("from", "0")];
const ON_DISK: &str = "pg_database_size(current_database())";

fn after_a_round_with_limit(host: &Server, bytes: i64) -> Server {
    let server = host.replica(&["--max-storage", &bytes.to_string()]);
    server.await_metric("database_bytes_max", bytes.try_into().unwrap());
    server
}

/// The same 8,000 stacks each time, with values that do not compress.
fn large_window(seconds: i64, random: &mut fastrand::Rng) -> Window {
    (0..8000).fold(Window::at(seconds), |window, n| {
        let frames = [n / 100, n % 100].map(|it: i32| it.to_string());
        window.with(ON, &[], &[&frames[0], &frames[1]], random.u64(1..1 << 40))
    })
}

fn tables_older_than_three_days(session: &mut Session) -> i64 {
    let first_second = "substring(relname FROM '^(?:rollups_1h|batches)_([0-9]+)$')::bigint";
    session
        .number(&format!("SELECT count(*) FROM pg_class WHERE {first_second} < {}", *T0 - 3 * DAY))
}

fn with_history(start: fn(&[&str]) -> Server) -> Server {
    let server = start(&[EAGER]);
    for (days_ago, value) in [(20, 1), (10, 20), (1, 300), (0, 4000)] {
        server.send(&Window::simple(-days_ago * DAY, value));
    }
    server.session().await_rollups();
    assert_eq!(server.total(&ALL_TIME), 4321);
    assert_eq!(tables_older_than_three_days(&mut server.session()), 4);
    server
}

#[test]
fn partitions_past_the_retention_are_dropped() {
    let server = with_history(Server::start);
    let mut session = server.session();
    let strict = server.replica(&["--retention", "2d"]);
    assert_eq!(strict.total(&ALL_TIME), 4300);
    wait_until("the old partitions are gone", || tables_older_than_three_days(&mut session) == 0);
    assert_eq!(server.folded(&ALL_TIME), "main;work 4300\n");
}

#[test]
fn removal_blocks_no_ingest_and_is_finished_after_a_crash() {
    let server = with_history(Server::plain);
    let (mut reader, mut session) = (server.session(), server.session());
    // Detaching has to wait for this long query.
    reader.run("BEGIN; SELECT count(*) FROM rollups_1h");
    let mut strict = server.replica(&["--retention", "2d"]);
    let backend = session.wait_for_blocked("ALTER TABLE %rollups_1h DETACH");
    thread::scope(|scope| {
        // The second needs a new partition.
        scope.spawn(|| {
            [Window::simple(0, 50_000), Window::simple(-DAY - DAY / 2, 600_000)]
                .map(|w| server.send(&w))
        });
    });

    strict.end(Signal::KILL);
    session.run(&format!("SELECT pg_terminate_backend({backend}, 60000)"));
    reader.release();
    assert_eq!(session.number("SELECT count(*) FROM pg_inherits WHERE inhdetachpending"), 1);

    let _successor = server.replica(&["--retention", "2d"]);
    wait_until("the old partitions are gone", || tables_older_than_three_days(&mut session) == 0);
    assert_eq!(server.total(&ALL_TIME), 654_300);
}

#[test]
fn each_tier_keeps_its_own_time_and_a_range_grows_to_what_is_left() {
    let server = Server::start(&[EAGER]);
    let start = hour() - 20 * HOUR;
    for (offset, value) in [(0, 1), (10, 20), (300, 300), (HOUR, 4000)] {
        server.send(&Window::simple(start + offset, value));
    }
    let mut session = server.session();
    session.await_rollups();
    let [from, until] = [10, 20].map(|offset| (*T0 + start + offset).to_string());
    let answer = || {
        let graph = server.graph(&[("from", &from), ("until", &until)]).json();
        let offset = |end: &str| graph[end].as_i64().unwrap() / 1000 - *T0 - start;
        (graph["total"].as_u64().unwrap(), offset("from"), offset("until"))
    };
    assert_eq!(answer(), (20, 10, 20));
    for (flags, table, expected) in [
        (&["--window-retention=5h"][..], "windows", (21, 0, 20)),
        (&["--window-retention=5h", "--rollup-retention=6h"], "rollups_5m", (321, 0, 310)),
    ] {
        let _strict = server.replica(flags);
        wait_until(table, || session.number(&format!("SELECT count(*) FROM {table}")) == 0);
        assert_eq!(answer(), expected);
        assert_eq!(server.total(&ALL_TIME), 4321);
    }
}

#[test]
fn a_query_never_answers_from_a_tier_that_was_removed_under_it() {
    let server = Server::start(&[EAGER, "--query-timeout=5m"]);
    let start = hour() - 20 * HOUR;
    server.send(&Window::simple(start + 10, 7));
    let (mut holder, mut session) = (server.session(), server.session());
    session.await_rollups();
    let [from, until] = [10, 20].map(|offset| (*T0 + start + offset).to_string());
    let range = [("from", &*from), ("until", &*until), ("query", "{process=\"app\"}")];
    thread::scope(|scope| {
        holder.hold("series");
        let query = scope.spawn(|| server.graph(&range));
        session.wait_for_blocked("SELECT id, owner_id");
        let strict = server.replica(&["--window-retention=5h"]);
        wait_until("the partition is gone", || strict.log().contains("windows_"));
        holder.release();
        query.join().unwrap().assert_error(503, &["expired", "try again"]);
    });
    assert_eq!(server.total(&range), 7);
}

#[test]
fn beyond_its_size_the_database_loses_what_is_oldest_for_its_tier() {
    let server = Server::plain(&[EAGER]);
    let mut random = fastrand::Rng::with_seed(1);
    // They have had 0.9, 0.4 and 0.1 of the retentions of their finest tiers.
    let windows =
        [-22 * HOUR, -3 * DAY, -3 * HOUR, HOUR / 2].map(|at| large_window(at, &mut random));
    for window in &windows {
        server.send(window);
    }
    let totals = windows.each_ref().map(|window| window.0.profile.total());
    let mut session = server.session();
    session.await_rollups();
    session.run("VACUUM ANALYZE");
    let on_disk = session.number(ON_DISK);
    let all_time = [("from", "0"), ("until", &*(*T0 + HOUR).to_string()), ("max_nodes", "1")];

    // The files are a little larger than the data, by the queue and by the room in their pages.
    let limits = (on_disk * 8 / 10..=on_disk).rev().step_by(150_000);
    let mut limited = limits.map(|limit| after_a_round_with_limit(&server, limit));
    let strict = limited.find(|strict| strict.log().contains("before its time")).unwrap();
    let first = format!("removed partition windows_{} before its time", *T0 + hour() - 22 * HOUR);
    assert_mentions(strict.log().lines().find(|line| line.contains("removed")).unwrap(), &[&first]);
    assert!(strict.metric("removed_partitions_total{cause=\"size\"}") >= 1.0);
    assert_eq!(
        session.number("SELECT max(start_ns) FROM windows") / 1_000_000_000,
        (*T0 - 3 * HOUR) / 300 * 300
    );
    assert_eq!(server.total(&all_time), totals.iter().sum::<u64>());

    // Names that alone exceed the limit.
    let names = (0..3000).map(|_| (0..1000).map(|_| random.alphanumeric()).collect::<String>());
    server.send(&names.fold(Window::at(0), |window, name| window.with(OFF, &[], &[&name], 1)));
    let strictest = server.replica(&["--max-storage", "10MB"]);
    wait_until("all that may go is gone", || strictest.log().contains("are never removed"));
    let of_today = windows.iter().zip(totals).filter(|(window, _)| {
        window.0.start_unix_nanos >= session.number("SELECT floor_ns FROM tiers WHERE tier = 2")
    });
    let of_today: u64 = of_today.map(|(_, total)| total).sum();
    assert!(of_today >= totals[3]);
    assert_eq!(server.total(&all_time), of_today);
    // Its receipt is gone, and it must not count again.
    server.upload(&windows[1]).assert_error(400, &["have been removed", "--max-storage"]);
}

#[test]
fn the_limit_on_size_is_for_all_shards_together() {
    let server = Server::start(&[EAGER]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut size_with = |days: std::ops::Range<i64>| {
        days.for_each(|day| _ = server.send(&large_window(-day * DAY, &mut random)));
        server.session().await_rollups();
        after_a_round_with_limit(&server, 1 << 31).metric("database_bytes")
    };
    // Each has 8,000 values of 5 bytes.
    let before = size_with(10..16);
    assert!(size_with(16..22) > before + 6.0 * 40_000.0);
    let strict = after_a_round_with_limit(&server, 10_000_000);
    assert_mentions(&strict.log(), &["before its time"]);
    assert_eq!(
        (tables_older_than_three_days(&mut server.session()), server.total(&ALL_TIME)),
        (0, 0)
    );
}

#[test]
fn what_a_long_transaction_keeps_postgres_from_reusing_costs_no_history() {
    let server = with_history(Server::plain);
    let (mut dump, mut session) = (server.session(), server.session());
    let (mut random, mut total) = (fastrand::Rng::with_seed(1), 4321);
    let mut send = |session: &mut Session| {
        let window = large_window(-20 * DAY, &mut random);
        server.send(&window);
        session.await_rollups();
        total += window.0.profile.total();
    };
    send(&mut session);
    let sizes = |session: &mut Session| {
        ["chunks", "stacks"].map(|it| session.number(&format!("pg_total_relation_size('{it}')")))
    };
    let before = sizes(&mut session);

    dump.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM tiers");
    for _ in 0..8 {
        send(&mut session);
    }
    // As the marks of three days do.
    for _ in 0..3 {
        session.run("UPDATE stacks SET last_used_day = last_used_day");
    }
    let after = sizes(&mut session);
    let bloat = [after[0] - before[0], after[1] - before[1]];
    assert!(bloat.iter().all(|&bytes| bytes > 1_000_000), "{bloat:?}");
    // Either table's bloat alone would exceed it.
    let limit = session.number(ON_DISK) - bloat[0] - bloat[1] + 500_000;
    let keeps_all = |session: &mut Session| {
        assert!(session.number(ON_DISK) > limit);
        let strict = after_a_round_with_limit(&server, limit);
        assert!(!strict.log().contains("--max-storage"), "{}", strict.log());
        assert_eq!(server.total(&[("from", "0"), ("max_nodes", "1")]), total);
    };
    keeps_all(&mut session);
    dump.release();
    keeps_all(&mut session);
    // Under load, vacuum seldom finds the end of a file empty.
    session.run("VACUUM (TRUNCATE false)");
    keeps_all(&mut session);
}

#[test]
fn a_size_without_its_unit_is_refused() {
    assert_mentions(&failure(command().args(["--max-storage", "50"])), &["--max-storage", "50GiB"]);
}

/// As seen from a server whose clock is a year ahead.
#[test]
fn a_wrong_clock_neither_removes_samples_nor_refuses_them() {
    let server = with_history(Server::start);
    let mut session = server.session();
    let set_clock = |session: &mut Session, seconds: i64| {
        session.run(&format!(
            "CREATE OR REPLACE FUNCTION now_ns() RETURNS bigint LANGUAGE sql AS 'SELECT {seconds}::bigint * 1000000000'"
        ));
    };
    set_clock(&mut session, *T0 - 365 * DAY);
    let ahead = server.replica(&["--retention=2d"]);
    wait_until("a round of upkeep is over", || ahead.metric("database_bytes") > 0.0);
    assert_eq!(server.total(&ALL_TIME), 4321);
    assert_eq!(ahead.send(&Window::simple(-365 * DAY, 1)), "stored");

    // Had both clocks been ahead, the cutoffs would be too.
    set_clock(&mut session, *T0);
    session.run(&format!("UPDATE tiers SET floor_ns = {}::bigint * 1000000000", *T0 + 300 * DAY));
    let mended = server.replica(&[]);
    wait_until("a round of upkeep is over", || mended.metric("database_bytes") > 0.0);
    assert_eq!(mended.send(&Window::simple(HOUR / 2, 1)), "stored");
}
