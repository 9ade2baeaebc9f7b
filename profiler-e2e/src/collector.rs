//! Receives an agent's batches in the server's place, where there is no Postgres.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use profiler_model::{Batch, BatchLimits, CaptureMark};

use crate::http::{Mock, Response};
use crate::{Profile, Stack, unix_now, wait_for};

/// One batch.
#[derive(Clone)]
pub struct Window {
    /// The run of the agent that made it.
    pub instance: String,
    /// Its number within that run.
    pub sequence: u64,
    /// The captures that it is a part of.
    pub captures: Vec<CaptureMark>,
    /// The interval that it covers, in Unix nanoseconds.
    pub interval: Range<i64>,
    /// Its stacks, on and off the CPU, with all of their labels.
    pub profile: Profile,
}

impl Window {
    /// The length of the interval.
    pub fn seconds(&self) -> f64 {
        (self.interval.end - self.interval.start) as f64 / 1e9
    }

    /// The stacks of all of `windows`.
    pub fn merge(windows: &[Self]) -> Profile {
        windows.iter().flat_map(|window| window.profile.stacks()).cloned().collect()
    }

    /// Reads the body of an upload, or a file of the spool.
    #[track_caller]
    pub fn decode(body: &[u8]) -> Self {
        let batch = Batch::decode(body, &BatchLimits::DEFAULT).expect("a valid batch");
        let profile = &batch.profile;
        let stacks = profile.samples().map(|sample| {
            let labels = profile.get_series(sample.series).labels.iter();
            let mut frames: Vec<_> =
                profile.leaf_first(sample.stack).map(ToString::to_string).collect();
            frames.reverse();
            Stack {
                labels: labels.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
                frames,
                seconds: sample.value as f64 / 1e9,
            }
        });
        let range = batch.range();
        Self {
            instance: batch.instance.to_string(),
            sequence: batch.sequence,
            captures: batch.captures.clone(),
            interval: range.from_unix_nanos..range.until_unix_nanos,
            profile: stacks.collect(),
        }
    }
}

/// Keeps the batches of one agent. Like the server, it keeps one that is sent twice only once.
pub struct Collector {
    mock: Mock,
    by_sequence: Arc<Mutex<BTreeMap<u64, Window>>>,
}

impl Collector {
    /// Starts on any free port.
    pub fn start() -> Self {
        let by_sequence = Arc::new(Mutex::new(BTreeMap::new()));
        let received = Arc::clone(&by_sequence);
        let mock = Mock::taking_batches(move |body| {
            let window = Window::decode(body);
            received.lock().expect("no holder panics").insert(window.sequence, window);
            Response { status: 200, body: br#"{"status":"stored"}"#.to_vec() }
        });
        Self { mock, by_sequence }
    }

    /// What to give the agent as `--server`.
    pub fn url(&self) -> &str {
        &self.mock.url
    }

    /// Every window so far, oldest first.
    pub fn windows(&self) -> Vec<Window> {
        self.by_sequence.lock().expect("no holder panics").values().cloned().collect()
    }

    /// Waits for the first `count` windows that begin after this call.
    #[track_caller]
    pub fn next_windows(&self, count: usize) -> Vec<Window> {
        let now = i64::try_from(unix_now().as_nanos()).expect("a date before 2262");
        wait_for("the agent's next windows", || {
            let all = self.by_sequence.lock().expect("no holder panics");
            let new: Vec<_> = all.values().filter(|window| window.interval.start >= now).collect();
            Some(new.get(..count)?.iter().copied().cloned().collect())
        })
    }

    /// Waits for the stacks of the first window that begins after this call.
    #[track_caller]
    pub fn next_profile(&self) -> Profile {
        Window::merge(&self.next_windows(1))
    }
}
