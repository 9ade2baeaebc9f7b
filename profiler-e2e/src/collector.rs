//! Receives an agent's batches in the server's place, where there is no Postgres.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use profiler_model::{Batch, BatchLimits, CaptureMark, Sample, TypeSelection, memory};

use crate::http::{Mock, Response};
use crate::{Profile, Stack, unix_now, wait_for};

/// One batch.
#[derive(Clone)]
pub struct Window {
    /// The run of the agent that made it.
    pub instance: String,
    /// Its number within that run.
    pub sequence: u64,
    /// Which piece of that batch it is. The whole is 1.
    pub piece: u32,
    /// The captures that it is a part of.
    pub captures: Vec<CaptureMark>,
    /// The interval that it covers, in Unix nanoseconds.
    pub interval: Range<i64>,
    /// Its stacks, on and off the CPU, with all of their labels.
    pub profile: Profile,
    /// Its allocations, whose weights are gigabytes.
    pub allocated: Profile,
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
        let stack = |sample: Sample| {
            let labels = profile.get_series(sample.series).labels.iter();
            let mut frames: Vec<_> =
                profile.leaf_first(sample.stack).map(ToString::to_string).collect();
            frames.reverse();
            Stack {
                labels: labels.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
                frames,
                seconds: sample.value as f64 / 1e9,
            }
        };
        let of = |types: TypeSelection| {
            let is_selected =
                |it: &Sample| types.includes(&profile.get_series(it.series).profile_type);
            profile.samples().filter(is_selected).map(stack).collect()
        };
        let range = batch.range();
        Self {
            instance: batch.instance.to_string(),
            sequence: batch.sequence,
            piece: batch.piece.number(),
            captures: batch.captures.clone(),
            interval: range.from_unix_nanos..range.until_unix_nanos,
            profile: of(TypeSelection::Full),
            allocated: of(TypeSelection::Imported(memory::ALLOC.clone())),
        }
    }
}

/// A batch's start, instance and sequence.
type Key = (i64, String, u64);

/// Keeps agents' batches. Like the server, it keeps one that is sent twice only once.
pub struct Collector {
    mock: Mock,
    batches: Arc<Mutex<BTreeMap<Key, Window>>>,
}

impl Collector {
    /// Starts on any free port.
    pub fn start() -> Self {
        let batches = Arc::new(Mutex::new(BTreeMap::new()));
        let received = Arc::clone(&batches);
        let mock = Mock::taking_batches(move |body| {
            let window = Window::decode(body);
            let key = (window.interval.start, window.instance.clone(), window.sequence);
            received.lock().expect("no holder panics").insert(key, window);
            Response { status: 200, body: br#"{"status":"stored"}"#.to_vec() }
        });
        Self { mock, batches }
    }

    /// What to give the agent as `--server`.
    pub fn url(&self) -> &str {
        &self.mock.url
    }

    /// Every window so far, oldest first, each with all of its batches that have come.
    pub fn windows(&self) -> Vec<Window> {
        self.windows_from(i64::MIN, 0).unwrap_or_default()
    }

    /// Gives nothing while there are fewer than `least`.
    fn windows_from(&self, start: i64, least: usize) -> Option<Vec<Window>> {
        let all = self.batches.lock().expect("no holder panics");
        let batches =
            all.range((start, String::new(), 0)..).map(|(_, batch)| batch).collect::<Vec<_>>();
        let windows =
            batches.chunk_by(|a, b| (&a.interval, &a.instance) == (&b.interval, &b.instance));
        let merge = |batches: &[&Window]| {
            let profile =
                batches.iter().flat_map(|batch| batch.profile.stacks()).cloned().collect();
            let allocated =
                batches.iter().flat_map(|batch| batch.allocated.stacks()).cloned().collect();
            Window { profile, allocated, ..batches[0].clone() }
        };
        (windows.clone().count() >= least).then(|| windows.map(merge).collect())
    }

    /// Waits for the first `count` windows that begin after this call.
    #[track_caller]
    pub fn next_windows(&self, count: usize) -> Vec<Window> {
        let now = i64::try_from(unix_now().as_nanos()).expect("a date before 2262");
        let mut windows = wait_for("the agent's next windows", || self.windows_from(now, count));
        windows.truncate(count);
        windows
    }

    /// Waits for the stacks of the first window that begins after this call.
    #[track_caller]
    pub fn next_profile(&self) -> Profile {
        Window::merge(&self.next_windows(1))
    }
}
