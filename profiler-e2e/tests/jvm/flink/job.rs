//! The running job, as Flink's own REST API describes it.

use profiler_e2e::java::{Flink, Jvm};
use profiler_e2e::{Process, Schedstat, Scratch, http, wait_until};
use serde_json::Value;

/// The chain of two operators that cost 1:3, at parallelism 2.
pub const HOT: &str =
    "Enrich with customer profile -> Enrich with customer history -> Keep suspicious";

pub struct Job {
    pub process: Process,
    rest: String,
}

impl Job {
    pub fn start(scratch: &Scratch, jvm: Jvm, flink: Flink, pipelines: &str) -> Self {
        let process = Process::ready(&mut jvm.flink(scratch, flink, pipelines));
        let said = process.stdout();
        let rest = said.lines().find_map(|line| line.strip_prefix("rest "));
        Self { rest: rest.expect("the job tells its address").to_owned(), process }
    }

    /// The answer to `/jobs/{id}`, with `jid`, `name` and `vertices`.
    pub fn details(&self) -> Value {
        let overview = http::get(&format!("{}/jobs/overview", self.rest), &[]).json();
        let id = text(&overview["jobs"][0]["jid"]);
        http::get(&format!("{}/jobs/{id}", self.rest), &[]).json()
    }

    /// Waits until a subtask of [`HOT`] has used this much more CPU time.
    pub fn await_work(&self, seconds: f64) {
        let used = || Schedstat::of(&self.process, &HOT[..15]).running;
        let goal = used() + seconds;
        wait_until("the job to work", || used() >= goal);
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// The item of a list that has this value under `key`.
#[track_caller]
pub fn find<'a>(items: &'a Value, key: &str, value: &str) -> &'a Value {
    let found = list(items).iter().find(|item| item[key] == value);
    found.unwrap_or_else(|| panic!("no {key} is {value:?} in {items}"))
}
