//! The checks that every language's locks pass.
//!
//! In a convoy, `holder` computes with a lock in a long section, and is in a short one for a third of that time. Four threads
//! named `waiter` queue for it, and hold it for a moment. They report how long they `waited`, the parts of that which are
//! `waited_long` and `waited_short`, their `p99`, and the `switches` that the kernel has counted. Then `napper` reports the `naps`
//! that it took, and their `naps_p99`.

use std::process::Command;

use serde_json::Value;

use crate::{Agent, Outcome, Process, Profile, Scratch, Server, assert_near, wait_for};

/// A convoy that has run.
pub struct Convoy {
    /// It has the convoy's profiles.
    pub server: Server,
    workload: Outcome,
}

impl Convoy {
    /// Runs the workload to its end.
    #[track_caller]
    pub fn run(scratch: &Scratch, workload: &mut Command) -> Self {
        let (server, mut process) = (Server::start(scratch), Process::ready(workload));
        let agent = Agent::start(
            scratch,
            &server.url,
            &[&process],
            "--frequency 997 --off-cpu-budget 10000",
        );
        let workload = process.finish().succeeded();
        agent.await_windows(1);
        assert!(agent.samples("on_cpu") >= 2000.0, "{}", agent.samples("on_cpu"));
        agent.stop();
        Self { server, workload }
    }

    fn of_waiters(&self, profile_type: &str) -> Profile {
        self.server.profile(&[
            ("type", profile_type),
            ("task", "waiter"),
            ("group_by", "wait,held_by,lock"),
        ])
    }

    /// `lock` is the label's value, and `sections` are the long one's frame and the short one's.
    #[track_caller]
    pub fn assert_blames_the_holder(&self, lock: &str, sections: [&str; 2]) {
        let (contended, blocker) =
            (self.of_waiters("off_cpu").with("wait", "lock"), self.of_waiters("blocker"));
        contended.assert_share(0.9, "names the holder and the lock", |it| {
            it.label("held_by") == "holder" && it.label("lock") == lock
        });
        let named = contended.filter(|it| !it.label("held_by").is_empty());
        assert_near("the blocker's total", blocker.seconds(), named.seconds(), 1e-6);

        let waited = ["waited_long", "waited_short"].map(|it| self.workload.measured(it));
        for (section, own) in sections.into_iter().zip(waited) {
            let share = blocker.share(|it| it.has_calls(&[section]));
            assert_near(
                &format!("{section} of\n{blocker}\n"),
                share,
                own / self.workload.measured("waited"),
                0.05,
            );
        }
    }

    fn figures(&self, query: &str) -> Value {
        self.server.get("waits", &[("query", query)]).json()["groups"][0].take()
    }

    /// Counts are within 2%, and the 99th percentiles within a factor of 1.5.
    #[track_caller]
    pub fn assert_counts(&self) {
        // A count is reported in the place of nanoseconds.
        let count = |name| self.workload.measured(name) * 1e9;
        let (naps, switches) =
            (self.figures(r#"{task="napper",wait="timer"}"#), 4.0 * count("switches"));
        assert_near("the naps", number(&naps["count"]), count("naps"), count("naps") * 0.02);
        assert_near(
            "the waits",
            self.of_waiters("wait_count").seconds() * 1e9,
            switches,
            switches * 0.02,
        );
        for (figures, name) in
            [(naps, "naps_p99"), (self.figures(r#"{task="waiter",wait="lock"}"#), "p99")]
        {
            let factor = number(&figures["p99"]) / count(name);
            assert!(
                (1.0 / 1.5..=1.5).contains(&factor),
                "{name} is {}, and the answer {figures}",
                count(name)
            );
        }
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().expect("the answer has the figure")
}

/// The cycles that a new agent reports in its first two windows. Each thread is `TASK in FRAME waits for HOLDER LOCK`, where
/// the frame is the innermost one that `is_own`.
#[track_caller]
pub fn deadlocks(scratch: &Scratch, stuck: &Process, is_own: fn(&str) -> bool) -> Vec<Vec<String>> {
    let server = Server::start(scratch);
    let agent = Agent::start(scratch, &server.url, &[stuck], "");
    let (windows, counted) = wait_for("two windows", || {
        let found = (
            agent.metric("profiler_agent_windows_total"),
            agent.metric("profiler_agent_deadlocks"),
        );
        (found.0 >= 2.0).then_some(found)
    });
    agent.stop();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let list = |value: &Value| value.as_array().expect("a list").clone();
    let thread = |it: &Value| {
        let frame = list(&it["stack"]).iter().map(|it| text(&it["name"])).find(|it| is_own(it));
        let [task, holder, lock] = [&it["labels"]["task"], &it["held_by"], &it["lock"]].map(text);
        format!("{task} in {} waits for {holder} {lock}", frame.unwrap_or_default())
            .trim_end()
            .to_owned()
    };
    let cycles = list(&server.get("deadlocks", &[]).json()["deadlocks"]);
    let mut cycles: Vec<Vec<_>> =
        cycles.iter().map(|it| list(&it["threads"]).iter().map(thread).collect()).collect();
    for it in &mut cycles {
        it.sort();
    }
    cycles.sort();
    assert_near(
        &format!("the metric after {windows} windows, with {cycles:?},"),
        counted,
        cycles.len() as f64,
        0.0,
    );
    cycles
}
