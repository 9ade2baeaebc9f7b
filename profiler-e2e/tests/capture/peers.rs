//! A wait on one socket names its other end.

use profiler_e2e::programs::workload;
use profiler_e2e::{Agent, Collector, Process, Scratch, Window, wait_for};

#[test]
fn open_and_ended_waits_have_their_peers_up_to_a_limit() {
    let scratch = Scratch::new();
    let (collector, mut peers) = (Collector::start(), Process::ready(&mut workload("peers")));
    let agent = Agent::start(&scratch, collector.url(), &[&peers], "--frequency 199");
    let (local, remote) = (format!(":{}", peers.log()), format!("127.0.0.1:{}", peers.log()));
    for phase in ["open", "ended"] {
        let waits = collector.next_profile().with("wait", "network");
        for (task, peer) in [
            ("accepted", &*local),
            ("listening", &local),
            ("outgoing", &remote),
            ("polling", &remote),
            ("epolling", &remote),
            ("two sockets", ""),
        ] {
            assert_eq!(waits.with("task", task).values("peer"), [peer], "{task}, {phase}");
        }
        peers.go();
    }
    let all = wait_for("more peers than are told apart", || {
        Some(Window::merge(&collector.windows()))
            .filter(|it| it.values("peer").contains(&"[other]"))
    });
    agent.stop();
    assert_eq!(all.values("peer").iter().filter(|it| it.contains(':')).count(), 64);
}
