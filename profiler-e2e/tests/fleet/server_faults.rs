//! Whatever happens to servers and to Postgres, nothing is lost and nothing doubled.

use std::time::Duration;

use profiler_e2e::http::{Mock, Response};
use profiler_e2e::{Agent, Process, Scratch, Server, Window, programs, wait_until};
use profiler_model::batch;

use crate::support::totals::{assert_captured, assert_stored, assert_unbroken, of_capture};
use crate::support::{Fault, Postgres, Rig, Tap, assert_mentions, batches, napper};

#[test]
fn a_server_that_is_killed_in_the_middle_of_a_batch_loses_nothing() {
    let (mut rig, napper) = (Rig::start(""), napper());
    let agent = rig.agent(&[&napper], "");
    rig.tap.await_commits(3);
    let stall = rig.postgres.stall_ingest();
    let before = rig.tap.committed();
    assert_eq!(rig.tap.sent().len(), before.len() + 1, "an answer came before the commit");
    assert_stored(&rig.server, &before);

    rig.server.process.kill();
    drop(stall);
    rig.tap.aim(&[]);
    rig.server = Server::on(&rig.postgres.url(), "");
    assert_stored(&rig.server, &before);
    rig.connect();
    rig.tap.await_commits(3);
    rig.assert_nothing_lost_or_doubled(agent);
}

#[test]
fn a_postgres_that_is_killed_in_the_middle_of_a_batch_loses_nothing() {
    let (mut rig, napper) = (Rig::start(""), napper());
    let agent = rig.agent(&[&napper], "");
    rig.tap.await_commits(3);
    let _stall = rig.postgres.stall_ingest();
    let before = rig.tap.committed();
    assert_stored(&rig.server, &before);

    rig.postgres.kill();
    wait_until("a 503", || {
        rig.tap.uploads().iter().flat_map(|it| &it.answers).any(|(status, _)| *status == 503)
    });
    rig.postgres.restart(&[]);
    rig.tap.await_commits(3);
    rig.assert_nothing_lost_or_doubled(agent);
}

#[test]
fn after_an_outage_of_many_windows_all_arrive_oldest_first() {
    let (mut rig, napper) = (Rig::start(""), napper());
    let agent = rig.agent(&[&napper], "");
    rig.tap.await_commits(2);
    rig.server.process.kill();
    rig.await_spool(20);
    rig.replace_server();
    rig.tap.await_commits(20);
    assert!(batches(&agent, "dropped") < 1.0);

    let uploads = rig.tap.uploads();
    assert!(uploads.is_sorted_by_key(|it| it.window.sequence), "a batch overtook an older one");
    let stuck = uploads.iter().find(|it| !it.is_committed()).unwrap().window.sequence;
    let tries: Vec<_> = uploads.iter().filter(|it| it.window.sequence == stuck).collect();
    assert!(tries.len() >= 5, "it was tried {} times", tries.len());
    for (doublings, pair) in tries.windows(2).take(6).enumerate() {
        let pause = pair[1].at - pair[0].at;
        assert!(pause >= Duration::from_millis(125 << doublings), "pause {doublings}: {pause:?}");
    }
    rig.assert_nothing_lost_or_doubled(agent);
}

#[test]
fn a_batch_whose_answer_is_lost_after_the_commit_counts_once_also_in_a_capture() {
    let (rig, napper) = (Rig::start(""), napper());
    let mut agent = rig.agent(&[&napper], "");
    agent.await_registration();
    let id = rig.server.start_capture("{}", "10m");
    wait_until("a part of the capture", || !of_capture(&rig.tap.committed(), id).is_empty());

    let spoilt = rig.tap.spoil_one(Fault::LoseAnswer);
    let [first, second] = &rig.tap.uploads()[spoilt..spoilt + 2] else { unreachable!() };
    assert_eq!(first.window.sequence, second.window.sequence);
    assert_mentions(&first.answers[0].1, "stored");
    assert_mentions(&second.answers[0].1, "duplicate");

    rig.server.stop_capture(id);
    assert_eq!(rig.server.await_capture(id)["status"], "complete");
    rig.assert_nothing_lost_or_doubled(agent);
    assert_captured(&rig.server, id, &Window::merge(&of_capture(&rig.tap.sent(), id)));
}

#[test]
fn a_server_that_sheds_load_is_left_alone_for_as_long_as_it_asks() {
    let (rig, napper) = (Rig::start(""), napper());
    let agent = rig.agent(&[&napper], "");
    let spoilt = rig.tap.spoil_one(Fault::Shed(2));
    let uploads = rig.tap.uploads();
    assert!(uploads[spoilt + 1].at - uploads[spoilt].at >= Duration::from_secs(2));
    rig.assert_nothing_lost_or_doubled(agent);
}

#[test]
fn a_servers_wish_to_be_left_alone_holds_when_the_next_address_fails_too() {
    let (rig, napper) = (Rig::start(""), napper());
    let unavailable = Mock::start(|_, _| Response::empty(503));
    let servers = format!("{},{}", rig.tap.url, unavailable.url);
    let agent = Agent::start(&rig.scratch, &servers, &[&napper], "--window 250ms");
    let spoilt = rig.tap.spoil_one(Fault::Shed(2));
    let uploads = rig.tap.uploads();
    assert!(uploads[spoilt + 1].at - uploads[spoilt].at >= Duration::from_secs(2));
    rig.assert_nothing_lost_or_doubled(agent);
}

#[test]
fn a_page_that_answers_200_in_the_servers_place_costs_no_batch_and_the_next_address_is_tried() {
    let (rig, napper) = (Rig::in_outage(), napper());
    let mut bodies = ["<h1>Sign in</h1>", "", r#"{"status":"maintenance"}"#].into_iter().cycle();
    let page = Mock::start(move |path, _| {
        let body = if path == batch::ROUTE { bodies.next().unwrap() } else { "<h1>Sign in</h1>" };
        Response { status: 200, body: body.into() }
    });
    let servers = format!("{},{}", page.url, rig.tap.url);
    let mut agent = Agent::start(&rig.scratch, &servers, &[&napper], "--window 250ms");
    wait_until("a try for each page", || {
        batches(&agent, "retried") + batches(&agent, "sent") >= 3.0
    });
    assert!(batches(&agent, "sent") < 1.0, "a page passed for the server");
    assert_mentions(&agent.process.log(), "answered 200 OK, but not as the server does");

    rig.connect();
    agent.await_registration();
    rig.tap.await_commits(3);
    rig.assert_nothing_lost_or_doubled(agent);
}

#[test]
fn two_replicas_that_migrate_at_once_and_take_every_batch_at_once_count_it_once() {
    let (scratch, napper) = (Scratch::new(), napper());
    let postgres = Postgres::create(&scratch);
    let await_two_waiting = || {
        let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
        wait_until("both to wait", || postgres.ask(waiting).parse::<u32>().unwrap() >= 2);
    };
    // The first migration makes this table, so one replica waits in the middle of it, and the other for that one.
    let obstacle = postgres.hold("CREATE TABLE stacks ()");
    let flags = format!("--listen 127.0.0.1:0 --database-url {}", postgres.url());
    let starting = [(); 2].map(|()| Process::start(&mut programs::server(&flags)));
    await_two_waiting();
    drop(obstacle);
    let replicas = starting.map(Server::of);

    let tap = Tap::before(&replicas.each_ref());
    let agent = Agent::start(&scratch, &tap.url, &[&napper], "--window 250ms");
    tap.await_commits(3);
    let stall = postgres.stall_ingest();
    await_two_waiting();
    drop(stall);
    tap.await_commits(3);
    for upload in tap.uploads().iter().filter(|it| it.is_committed()) {
        let count = |word| upload.answers.iter().filter(|(_, body)| body.contains(word)).count();
        assert_eq!([count("stored"), count("duplicate")], [1, 1], "{:?}", upload.answers);
    }
    agent.stop();

    assert_unbroken(&tap.sent(), 1);
    for replica in &replicas {
        assert_stored(replica, &tap.sent());
    }
}

#[test]
fn an_agent_moves_on_to_the_next_server_of_its_list() {
    let (mut rig, napper) = (Rig::start(""), napper());
    let second = Server::on(&rig.postgres.url(), "");
    let tap = Tap::before(&[&second]);
    let list = format!("{},{}", rig.tap.url, tap.url);
    let agent = Agent::start(&rig.scratch, &list, &[&napper], "--window 250ms");
    rig.tap.await_commits(3);
    assert!(tap.uploads().is_empty());

    rig.server.process.kill();
    tap.await_commits(2);
    let id = second.start_capture("{}", "1s");
    assert_eq!(second.await_capture(id)["status"], "complete");
    assert!(batches(&agent, "retried") < 1.0, "it paused before it tried the other");
    agent.stop();

    let mut sent = [rig.tap.sent(), tap.sent()].concat();
    sent.dedup_by_key(|window| window.sequence);
    assert_unbroken(&sent, 1);
    assert_stored(&second, &sent);
}
