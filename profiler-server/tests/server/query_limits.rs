//! No query takes more than its share, or outlasts its client.

use std::{fs, io::Write, net::TcpStream, thread};

use crate::support::{ON, Server, Window, wait_until};

fn many(count: u64) -> Window {
    (0..count).fold(Window::at(0), |window, n| {
        window.with(ON, &[("task", &n.to_string())], &["main", &format!("f{n}")], 1)
    })
}

#[test]
fn a_query_ends_in_postgres_too_when_its_client_leaves() {
    let server = Server::start(&["--query-timeout=10m", "--max-concurrent-queries=1"]);
    let (mut holder, mut session) = (server.session(), server.session());
    holder.hold("series");
    let mut client = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    client.write_all(b"GET /api/v1/flamegraph HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let backend = session.wait_for_blocked("SELECT id, owner_id");
    drop(client);
    let is_there = format!("SELECT count(*) FROM pg_stat_activity WHERE pid = {backend}");
    wait_until("Postgres has given it up", || session.number(&is_there) == 0);
    server.await_metric("workers_busy{pool=\"query\"}", 0);
}

#[test]
fn queries_take_neither_the_connections_nor_the_priority_of_ingest() {
    let server = Server::unsharded(&["--query-timeout=10m", "--max-concurrent-queries=12"]);
    let mut session = server.session();
    server.send(&Window::simple(0, 1));
    thread::scope(|scope| {
        // Whatever the time of day and the state of the rollups, every query reads it, and this batch does not.
        session.hold("series");
        for _ in 0..12 {
            scope.spawn(|| server.total(&[]));
        }
        server.await_metric("connections_busy{pool=\"read\"}", 12);
        assert_eq!(server.send(&Window::simple(10, 20)), "stored");
        session.release();
    });

    let niceness = |stat: &str| {
        stat.rsplit_once(") ").unwrap().1.split(' ').nth(16).unwrap().parse::<i32>().unwrap()
    };
    let own = niceness(&fs::read_to_string(format!("/proc/{}/stat", server.pid())).unwrap());
    let threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
    let threads: Vec<_> =
        threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("stat")).ok()).collect();
    assert!(threads.iter().any(|stat| stat.contains("(query)")));
    for stat in threads {
        assert_eq!(
            niceness(&stat),
            if stat.contains("(query)") { (own + 5).min(19) } else { own },
            "{stat}"
        );
    }
}

#[test]
fn a_query_that_would_hold_too_much_is_refused() {
    let server = Server::start(&["--max-query-stacks=10", "--max-query-series=10"]);
    server.send(&many(11));
    server.graph(&[]).assert_error(422, &["10 distinct stacks", "--max-query-stacks"]);
    server
        .get("/api/v1/labels/task/values", &[])
        .assert_error(422, &["10 series", "--max-query-series"]);
    assert_eq!(server.total(&[("query", "{task!='0'}"), ("group_by", "task")]), 10);
    // Series count only as far as the query tells them apart.
    assert_eq!(server.get("/api/v1/timeline", &[]).json()["total"], 11);
}

#[test]
fn stacks_are_looked_up_once_unless_they_outgrow_the_cache() {
    let server = Server::start(&[]);
    let small = server.replica(&["--query-cache-size=1KiB"]);
    server.send(&many(100));
    let folded = server.folded(&[]);
    assert_eq!(small.folded(&[]), folded);
    server.session().run("DELETE FROM stacks");
    assert_eq!(server.folded(&[]), folded);
    small.graph(&[]).assert_error(500, &["a stack is damaged"]);
}
