//! Old samples go, a partition at a time, and nothing else does.

use std::thread;

use rustix::process::Signal;

use crate::support::{Server, Session, T0, Window, wait_until};

const DAY: i64 = 86_400;
const ALL_TIME: [(&str, &str); 1] = [("from", "0")];

fn tables_older_than_three_days(session: &mut Session) -> i64 {
    let first_second = "substring(relname FROM '^(?:chunks|batches)_([0-9]+)$')::bigint";
    session
        .number(&format!("SELECT count(*) FROM pg_class WHERE {first_second} < {}", *T0 - 3 * DAY))
}

fn server_with_history() -> Server {
    let server = Server::start(&[]);
    for (days_ago, value) in [(20, 1), (10, 20), (1, 300), (0, 4000)] {
        server.send(&Window::simple(-days_ago * DAY, value));
    }
    assert_eq!(server.total(&ALL_TIME), 4321);
    assert_eq!(tables_older_than_three_days(&mut server.session()), 4);
    server
}

#[test]
fn partitions_past_the_retention_are_dropped() {
    let server = server_with_history();
    let mut session = server.session();
    let strict = server.replica(&["--retention", "2d"]);
    assert_eq!(strict.total(&ALL_TIME), 4300);
    wait_until("the old partitions are gone", || tables_older_than_three_days(&mut session) == 0);
    assert_eq!(server.folded(&ALL_TIME), "main;work 4300\n");
}

#[test]
fn removal_blocks_no_ingest_and_is_finished_after_a_crash() {
    let server = server_with_history();
    let (mut reader, mut session) = (server.session(), server.session());
    // Detaching has to wait for this long query.
    reader.run("BEGIN; SELECT count(*) FROM chunks");
    let mut strict = server.replica(&["--retention", "2d"]);
    let backend = session.wait_for_blocked("ALTER TABLE chunks DETACH");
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
