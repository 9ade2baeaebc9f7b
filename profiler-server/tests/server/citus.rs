//! What only Citus can do or suffer.

use crate::{
    shards::under_ingest,
    support::{
        EAGER, Server, Session, Window, assert_mentions, citus::kill_postgres, command, failure,
        wait_until,
    },
};

const WORKERS_IN_USE: &str = "SELECT count(DISTINCT nodename) FROM citus_shards";

#[test]
#[ignore = "in the suite citus"]
fn by_default_each_worker_gets_two_shards_and_the_coordinator_keeps_no_samples() {
    let first = Server::unsharded(&[]);
    let server = first.beside(
        command()
            .env("PROFILER_SHARDS", "")
            .args(["--database-url", &first.database_url("postgres")]),
    );
    (0..20).for_each(|_| _ = server.send(&Window::simple(0, 1)));
    let mut session = server.session();
    assert_eq!(
        [session.number("SELECT count(*) FROM citus_schemas"), session.number(WORKERS_IN_USE)],
        [4, 2]
    );
    let local = "SELECT sum(pg_relation_size(oid)) FROM pg_class WHERE relname ~ '^(chunks|stacks|sweeps)$'";
    assert_eq!((session.number(local), server.total(&[])), (0, 20));

    let refusal = failure(command().args(["--database-url", &server.workers.url(0, "postgres")]));
    assert_mentions(&refusal, &["Citus worker", "coordinator"]);
}

#[test]
#[ignore = "in the suite citus"]
fn while_a_worker_is_down_queries_get_503_and_the_other_worker_takes_its_batches() {
    let server = Server::start(&[]);
    (0..12).for_each(|_| _ = server.send(&Window::simple(0, 1)));
    server.workers.kill(1);
    for route in ["flamegraph", "timeline", "labels", "types", "operators"] {
        server.get(&format!("/api/v1/{route}"), &[]).assert_error(503, &["unavailable"]);
    }
    let windows: Vec<_> = (0..12).map(|_| Window::simple(10, 100)).collect();
    let statuses: Vec<_> = windows.iter().map(|it| server.upload(it).status).collect();
    assert!(statuses.contains(&200) && statuses.contains(&503), "{statuses:?}");

    server.workers.restart(1);
    for (window, status) in windows.iter().zip(statuses) {
        wait_until("the batch is taken", || {
            let answer = server.upload(window);
            answer.status == 200 && {
                assert_eq!(
                    answer.json()["status"],
                    if status == 200 { "duplicate" } else { "stored" }
                );
                true
            }
        });
    }
    wait_until("queries are answered", || server.graph(&[]).status == 200);
    assert_eq!(server.total(&[]), 1212);
}

/// Holds each batch that reaches the worker within its `COMMIT`, until the session ends.
fn hold_commits(worker: &str) -> Session {
    let mut session = Session::open(worker);
    session.run(
        "SET citus.enable_ddl_propagation = off;
         SET citus.override_table_visibility = off;
         SET citus.show_shards_for_app_name_prefixes = '*';
         CREATE OR REPLACE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN PERFORM pg_advisory_xact_lock_shared(24); RETURN NULL; END';",
    );
    session.run(
        "DO $$ DECLARE shard text; BEGIN
             FOR shard IN SELECT oid::regclass FROM pg_class WHERE relkind = 'r' AND relname ~ '^rollup_work_[0-9]+$' LOOP
                 EXECUTE format('DROP TRIGGER IF EXISTS hold ON %s', shard);
                 EXECUTE format('CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON %s INITIALLY DEFERRED FOR EACH ROW
                                 WHEN (new.stage = 0) EXECUTE FUNCTION public.hold()', shard);
             END LOOP;
         END $$",
    );
    session.run("SELECT pg_advisory_lock(24)");
    session.wait_for_blocked("COMMIT");
    session
}

#[test]
#[ignore = "in the suite citus"]
fn a_batch_counts_once_when_a_worker_is_killed_in_the_middle_of_it() {
    let server = Server::start(&[EAGER]);
    under_ingest(&server, |more| {
        for (worker, in_commit) in [(0, true), (1, false), (0, false), (1, true)] {
            let _held = in_commit.then(|| hold_commits(&server.workers.url(worker, "postgres")));
            server.workers.kill(worker);
            server.workers.restart(worker);
            more();
        }
    });
}

#[test]
#[ignore = "in the suite citus"]
fn a_batch_counts_once_when_the_coordinator_is_killed_in_the_middle_of_it() {
    let server = Server::start(&[EAGER]);
    under_ingest(&server, |more| {
        for in_commit in [true, false, true, false] {
            // The worker then commits a batch of which the coordinator has lost all, even the ids that it drew.
            let held = in_commit.then(|| hold_commits(&server.workers.url(0, "postgres")));
            kill_postgres(server.postgres_pid());
            drop(held);
            more();
        }
    });
}

#[test]
#[ignore = "in the suite citus"]
fn adding_a_worker_and_rebalancing_under_ingest_loses_nothing() {
    let server = Server::start(&[EAGER]);
    under_ingest(&server, |more| {
        server.workers.join_one(server.workers.add(), &server, "postgres");
        more();
        server
            .session()
            .run("SELECT rebalance_table_shards(rebalance_strategy := 'by_shard_count')");
        assert_eq!(server.session().number(WORKERS_IN_USE), 3);
    });
}
