//! The node's wall clock is set, or wrong. Only the agent sees that: a preloaded library shifts what it reads.

use std::fs::File;
use std::os::unix::fs::FileExt;

use profiler_e2e::programs::workload_path;
use profiler_e2e::{Agent, Process, assert_near};

use crate::support::totals::{assert_stored, assert_unbroken};
use crate::support::{Rig, assert_mentions, await_open_window, entry, napper, now, number};

const HOUR: i64 = 3600;

struct Clock(File);

impl Clock {
    fn start_agent(rig: &Rig, scope: &Process, ahead: i64, flags: &str) -> (Self, Agent) {
        let file = rig.scratch.path("seconds-ahead");
        let clock = Self(File::create(&file).expect("a new file"));
        clock.set_ahead(ahead);
        let mut command = Agent::command(&rig.scratch, &rig.tap.url, &[scope], flags);
        command.env("LD_PRELOAD", workload_path("libshifted-clock.so")).env("SECONDS_AHEAD", file);
        (clock, Agent::launch(&mut command))
    }

    fn set_ahead(&self, seconds: i64) {
        self.0.write_all_at(&seconds.to_ne_bytes(), 0).expect("the file is open");
    }
}

#[test]
fn steps_of_the_wall_clock_neither_double_a_window_nor_stop_the_agent() {
    let (rig, napper) = (Rig::in_outage(), napper());
    let (clock, mut agent) = Clock::start_agent(&rig, &napper, 0, "--window 250ms");
    agent.await_windows(2);
    // Back into the windows that it has just made, and with no server to ask.
    clock.set_ahead(-2);
    agent.process.await_log("set back by 2s");
    agent.await_windows(2);
    clock.set_ahead(3 * HOUR - 2);
    agent.process.await_log("set forward by 3h");
    agent.await_windows(2);

    rig.connect();
    let listed = entry(&rig.server, &mut agent);
    let skew = number(&listed["clock_skew"]) as f64 / 1e3;
    assert_near("the skew", skew, (3 * HOUR - 2) as f64, 1.0);
    assert_mentions(&listed["problems"], "ahead");
    clock.set_ahead(0);
    agent.await_windows(2);
    rig.assert_nothing_lost_or_doubled(agent);
}

#[test]
fn a_node_whose_clock_is_wrong_from_the_start_gets_the_servers_time() {
    let (rig, napper) = (Rig::start(""), napper());
    await_open_window();
    // The server refuses what is more than an hour ahead.
    let (_clock, mut agent) = Clock::start_agent(&rig, &napper, 5 * HOUR, "--window 5m");
    agent.process.await_log("5h ahead of the server's");
    let stopping = now();
    agent.stop();

    let sent = rig.tap.sent();
    assert_unbroken(&sent, 1);
    let end = sent.last().unwrap().interval.end;
    assert_near("the end of its window", (end - stopping) as f64 / 1e9, 0.0, 1.0);
    assert_stored(&rig.server, &sent);
}
