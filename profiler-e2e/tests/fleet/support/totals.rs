//! Exact comparisons of what was sent with what is stored.

use std::collections::BTreeMap;

use profiler_e2e::{Profile, Server, Window, assert_near};

const GROUP_BY: [&str; 5] = ["node", "process", "task", "state", "wait"];

/// An interval's ends are each read from two clocks, and the readings can be this many seconds apart.
const READING: f64 = 1e-4;

/// The weight of each stack. A double holds whole nanoseconds exactly for weeks.
#[expect(clippy::cast_possible_truncation, reason = "it was a whole number")]
fn nanoseconds(profile: &Profile) -> BTreeMap<String, i64> {
    let mut sums = BTreeMap::new();
    for stack in profile.stacks() {
        let key =
            format!("{:?} {}", GROUP_BY.map(|name| stack.label(name)), stack.frames.join(";"));
        *sums.entry(key).or_default() += (stack.seconds * 1e9).round() as i64;
    }
    sums
}

pub fn total(profile: &Profile) -> i64 {
    nanoseconds(profile).values().sum()
}

#[track_caller]
fn assert_same(stored: &Profile, sent: &Profile) {
    let (stored, sent) = (nanoseconds(stored), nanoseconds(sent));
    assert!(!sent.is_empty(), "nothing was sent");
    for stack in sent.keys().chain(stored.keys()) {
        assert_eq!(stored.get(stack), sent.get(stack), "stored and sent, of {stack}");
    }
}

/// Fails unless the server holds these windows, each once, and nothing else.
#[track_caller]
pub fn assert_stored(server: &Server, windows: &[Window]) {
    assert_stored_until(server, windows, "now");
}

/// The same for what starts before `until`.
#[track_caller]
pub fn assert_stored_until(server: &Server, windows: &[Window], until: &str) {
    let group_by = GROUP_BY.join(",");
    let query = [("type", "full"), ("group_by", &group_by), ("from", "now-15m"), ("until", until)];
    assert_same(&server.profile(&query), &Window::merge(windows));
}

/// Fails unless the capture holds exactly these stacks.
#[track_caller]
pub fn assert_captured(server: &Server, id: u64, sent: &Profile) {
    assert_same(&server.capture_profile(id, &GROUP_BY.join(",")), sent);
}

/// Fails unless these are a run's windows from its first on, each starts where the last ended, and each holds all of
/// the time of this many threads.
#[track_caller]
pub fn assert_unbroken(windows: &[Window], threads: u32) {
    assert!(!windows.is_empty(), "there are no windows");
    for (sequence, window) in (0..).zip(windows) {
        assert_eq!((&window.instance, window.sequence), (&windows[0].instance, sequence));
        let each = window.profile.seconds() / f64::from(threads);
        assert_near(
            &format!("a thread's time in window {sequence}"),
            each,
            window.seconds(),
            READING,
        );
    }
    for pair in windows.windows(2) {
        assert_eq!(
            pair[0].interval.end, pair[1].interval.start,
            "after window {}",
            pair[0].sequence
        );
    }
}

/// The windows of one run.
pub fn of_run(windows: &[Window], instance: &str) -> Vec<Window> {
    windows.iter().filter(|window| window.instance == instance).cloned().collect()
}

/// The windows that an agent marked as parts of the capture.
pub fn of_capture(windows: &[Window], id: u64) -> Vec<Window> {
    windows.iter().filter(|it| it.captures.iter().any(|mark| mark.id == id)).cloned().collect()
}
