//! A Flink cluster of three processes, as its own REST API describes it.

use std::collections::BTreeMap;
use std::fs;

use profiler_e2e::java::Jvm;
use profiler_e2e::{Process, Scratch, http, wait_for, wait_until};
use serde_json::Value;

/// A vertex waits for as long as the next takes for one buffer.
const LONGER_THAN_A_WAIT_MILLIS: f64 = 1500.0;

pub struct Session {
    pub process: Process,
    rest: String,
    submitted: usize,
}

/// Busy, idle and back-pressured, by the vertex's id.
pub type Loads = BTreeMap<String, [f64; 3]>;

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

impl Session {
    pub fn start(scratch: &Scratch, jvm: Jvm, version: &str) -> Self {
        let process = Process::ready(&mut jvm.flink_session(scratch, version));
        let rest =
            process.stdout().lines().find_map(|line| Some(line.strip_prefix("rest ")?.to_owned()));
        let session = Self { rest: rest.expect("it tells its address"), process, submitted: 0 };
        wait_until("both TaskManagers", || {
            let answer =
                http::relay("GET", &format!("{}/overview", session.rest), "text/plain", &[]);
            answer.is_some_and(|it| it.status == 200 && it.json()["taskmanagers"] == 2)
        });
        session
    }

    fn get(&self, path: &str) -> Value {
        http::get(&format!("{}/{path}", self.rest), &[]).json()
    }

    /// Gives the answer to `/jobs/{id}` once all tasks run.
    pub fn run(&mut self, job: &str) -> Value {
        self.process.send_line(job);
        let start = format!("job {} ", self.submitted);
        self.submitted += 1;
        let id = wait_for("the job's id", || {
            assert!(self.process.is_running(), "{}", self.process.log());
            self.process
                .stdout()
                .lines()
                .find_map(|line| Some(line.strip_prefix(&start)?.to_owned()))
        });
        wait_for("the job to run", || {
            let details = self.get(&format!("jobs/{id}"));
            assert!(
                !["FAILED", "RESTARTING"].contains(&text(&details["state"])),
                "{}",
                self.get(&format!("jobs/{id}/exceptions"))
            );
            let vertices = list(&details["vertices"]);
            (!vertices.is_empty()
                && vertices.iter().all(|it| it["tasks"]["RUNNING"] == it["parallelism"]))
            .then_some(details)
        })
    }

    pub fn task_managers(&self) -> Vec<String> {
        let threads =
            fs::read_dir(format!("/proc/{}/task", self.process.pid())).expect("it is there");
        let children =
            threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("children")).ok());
        children.collect::<String>().split_whitespace().map(str::to_owned).collect()
    }

    /// The milliseconds that Flink has counted so far. A request only makes it fetch them for the next. Flink 1.15 has none.
    pub fn counts(&self, id: &str) -> Option<Loads> {
        let read = || {
            let details = self.get(&format!("jobs/{id}"));
            let counts = list(&details["vertices"]).iter().map(|vertex| {
                let count = |name| {
                    Some(
                        vertex["metrics"]
                            .get(format!("accumulated-{name}-time"))?
                            .as_f64()
                            .unwrap_or(0.0),
                    )
                };
                Some((
                    text(&vertex["id"]).to_owned(),
                    [count("busy")?, count("idle")?, count("backpressured")?],
                ))
            });
            counts.collect::<Option<Loads>>()
        };
        // One TaskManager may answer before the other.
        let next = |stale: Loads| wait_for("fresh metrics", || read().filter(|it| *it != stale));
        let first = next(next(next(read()?)));

        // Flink takes a wait for busy time until it ends, so a vertex's least busy reading is the truest.
        let mut truest = first.clone();
        wait_until("readings that span a whole wait", || {
            let latest = read().expect("it had them before");
            for (id, counts) in &mut truest {
                if latest[id][0] < counts[0] {
                    *counts = latest[id];
                }
            }
            let time = |counts: &[f64; 3]| counts.iter().sum::<f64>();
            first.iter().all(|(id, it)| time(&latest[id]) - time(it) > LONGER_THAN_A_WAIT_MILLIS)
        });
        Some(truest)
    }

    /// Flink's shares since it gave these counts, or else in its last five seconds.
    pub fn shares(&self, details: &Value, before: Option<Loads>) -> Loads {
        let id = text(&details["jid"]);
        let gains = before.zip(self.counts(id)).map(|(before, now)| {
            let gain = |(id, now): (String, [f64; 3])| {
                let gained = std::array::from_fn(|index| now[index] - before[&id][index]);
                (id, gained)
            };
            now.into_iter().map(gain).collect()
        });
        let parts: Loads = gains.unwrap_or_else(|| {
            self.await_fresh_metrics(id);
            list(&details["vertices"])
                .iter()
                .map(|it| (text(&it["id"]).to_owned(), self.rates(id, text(&it["id"]))))
                .collect()
        });
        parts
            .into_iter()
            .map(|(id, parts)| (id, parts.map(|it| it / parts.iter().sum::<f64>())))
            .collect()
    }

    fn await_fresh_metrics(&self, job: &str) {
        let read = || -> Value {
            list(&self.get(&format!("jobs/{job}"))["vertices"])
                .iter()
                .map(|it| it["metrics"].clone())
                .collect()
        };
        (0..3).fold(read(), |stale, _| {
            wait_for("fresh metrics", || Some(read()).filter(|it| *it != stale))
        });
    }

    fn rates(&self, job: &str, vertex: &str) -> [f64; 3] {
        let answer = self.get(&format!("jobs/{job}/vertices/{vertex}/backpressure"));
        ["busyRatio", "idleRatio", "ratio"].map(|name| {
            list(&answer["subtasks"]).iter().map(|it| it[name].as_f64().unwrap_or(0.0)).sum()
        })
    }
}
