//! What `/api/v1/agents` knows of real agents, from their start to their replacement.

use profiler_e2e::{Agent, Process, Server, http, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::support::totals::{assert_stored, assert_unbroken, of_run};
use crate::support::{Rig, agents, assert_mentions, entry, napper, now, number};

#[test]
fn an_agent_describes_itself_registers_again_where_it_is_unknown_and_says_goodbye() {
    let (rig, napper) = (Rig::start(""), napper());
    let mut agent = rig.agent(&[&napper], "--node north --label zone=a");
    let instance = agent.await_registration();
    let first = rig.server.start_capture("{}", "1s");
    assert_eq!(rig.server.await_capture(first)["status"], "complete");

    rig.postgres.ask("CREATE DATABASE anew");
    let anew = Server::on(&rig.postgres.url_of("anew"), "");
    assert!(agents(&anew).is_empty());
    let moved = now() / 1_000_000;
    rig.tap.aim(&[&anew]);
    rig.server.process.signal(Signal::TERM);
    let listed = entry(&anew, &mut agent);
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    for (field, expected) in [
        ("status", "live"),
        ("node", "north"),
        ("version", env!("CARGO_PKG_VERSION")),
        ("kernel", kernel.trim()),
        ("architecture", std::env::consts::ARCH),
        ("scope", &format!("process {}", napper.pid())),
    ] {
        assert_eq!(listed[field], expected, "{listed}");
    }
    assert_eq!(listed["labels"]["zone"], "a");
    assert_eq!(listed["drops"], json!({}));
    assert_mentions(&listed["features"], "captures");
    assert!((moved..=now() / 1_000_000).contains(&number(&listed["last_contact"])), "{listed}");
    assert!(number(&listed["clock_skew"]).abs() < 2000, "{listed}");
    assert!(listed["whole_stacks"].as_f64().unwrap() > 0.99, "{listed}");

    // The new database gives its first capture a number that the agent has served.
    assert_eq!(anew.start_capture("{}", "1s"), first);
    assert_eq!(anew.await_capture(first)["status"], "complete");
    agent.stop();
    let [listed] = &agents(&anew)[..] else { panic!("it is not listed once") };
    assert_eq!([&listed["instance"], &listed["status"]], [instance.as_str(), "stopped"]);
}

#[test]
fn a_rollout_sends_what_the_old_agent_left_and_counts_no_time_twice() {
    let (rig, napper) = (Rig::start(""), napper());
    let mut old = rig.agent(&[&napper], "");
    let old_id = old.await_registration();
    let mut command = Agent::command(&rig.scratch, &rig.tap.url, &[&napper], "--window 250ms");
    let mut waiting = Process::start(&mut command);
    waiting.await_log("waiting for the agent that holds");
    rig.tap.await_commits(2);
    assert_eq!(agents(&rig.server).len(), 1);

    rig.tap.aim(&[]);
    rig.await_spool(3);
    let stopping = now();
    old.process.signal(Signal::TERM);
    let readiness = format!("{}/readyz", old.url);
    wait_until("its last window", || http::get(&readiness, &[]).status != 200);
    // A second signal ends its last tries.
    assert_mentions(&old.stop().log, "for the next agent to send");

    rig.connect();
    let mut new = Agent::of(waiting);
    let new_id = new.await_registration();
    let listed = agents(&rig.server).into_iter().find(|it| it["instance"] == old_id).unwrap();
    assert_eq!([&listed["status"], &listed["replaced_by"]], ["replaced", new_id.as_str()]);
    let capture = rig.server.await_capture(rig.server.start_capture("{}", "1s"));
    assert_eq!(capture["status"], "complete", "{capture}");
    assert_eq!(capture["agents"].as_array().unwrap().len(), 1, "{capture}");
    new.stop();

    let sent = rig.tap.sent();
    let [before, after] = [old_id, new_id].map(|instance| of_run(&sent, &instance));
    assert_unbroken(&before, 1);
    assert_unbroken(&after, 1);
    let handed_over = before.last().unwrap().interval.end;
    assert!((stopping..=after[0].interval.start).contains(&handed_over));
    assert_stored(&rig.server, &sent);
}
