//! Servers, batches and database sessions for the tests.

pub mod agent;
pub mod authority;
pub mod citus;
pub mod import;
#[path = "../../../../profiler-model/tests/import/builder.rs"]
pub mod pprof;
pub mod questions;
mod server;
mod session;
mod template;

use std::{
    cell::Cell,
    process::Command,
    sync::LazyLock,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use profiler_model::{Batch, FrameKind, Profile, ProfileType, batch::Piece};
pub use server::{Answer, Server, command, failure, signal};
pub use session::Session;

pub const SECOND: i64 = 1_000_000_000;
pub const ON: ProfileType = ProfileType::OnCpu;
pub const OFF: ProfileType = ProfileType::OffCpu;

/// A whole minute, in Unix seconds, two to three minutes before the tests began.
pub static T0: LazyLock<i64> = LazyLock::new(|| {
    (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().cast_signed() / 60 - 2) * 60
});

pub const HOUR: i64 = 3600;
pub const DAY: i64 = 24 * HOUR;
/// Makes a server roll up whatever is over at once.
pub const EAGER: &str = "--rollup-delay=1ms";

/// The start of the hour of [`T0`], in seconds after it.
pub fn hour() -> i64 {
    -(*T0 % HOUR)
}

/// It decides the shard, so a test's own thread gets the same ones in every run.
fn next_instance() -> uuid::Uuid {
    thread_local!(static COUNT: Cell<u64> = const { Cell::new(0) });
    let is_tests_own = std::thread::current().name().is_some();
    let number = COUNT.replace(COUNT.get() + 1);
    if is_tests_own { uuid::Uuid::from_u64_pair(1, number) } else { uuid::Uuid::new_v4() }
}

/// Builds a 10 s batch of an agent of its own.
pub struct Window(pub Batch);

impl Window {
    /// Starts `seconds` after [`T0`].
    pub fn at(seconds: i64) -> Self {
        Self(Batch {
            instance: next_instance(),
            sequence: 1,
            piece: Piece::WHOLE,
            overlap_nanos: 0,
            start_unix_nanos: (*T0 + seconds) * SECOND,
            duration_nanos: 10_000_000_000,
            profile: Profile::new(),
            captures: Vec::new(),
        })
    }

    /// Frames are root first, and those that start with `sys_` are the kernel's.
    pub fn with(
        mut self,
        profile_type: ProfileType,
        labels: &[(&str, &str)],
        frames: &[&str],
        value: u64,
    ) -> Self {
        let profile = &mut self.0.profile;
        let kind = |name: &str| {
            if name.starts_with("sys_") { FrameKind::Kernel } else { FrameKind::Native }
        };
        let frames: Vec<_> = frames.iter().map(|name| profile.frame(name, kind(name))).collect();
        let (stack, series) =
            (profile.stack(frames), profile.series(profile_type, labels.iter().copied().collect()));
        profile.add(series, stack, value);
        self
    }

    /// A sample whose labels are written `name=value,name=value`. It is on-CPU unless it has a `state` other than
    /// `running`.
    pub fn spent(self, labels: &str, frames: &[&str], value: u64) -> Self {
        let labels: Vec<_> = labels.split(',').map(|pair| pair.split_once('=').unwrap()).collect();
        let waits = labels.iter().any(|&(name, value)| name == "state" && value != "running");
        self.with(if waits { OFF } else { ON }, &labels, frames, value)
    }

    /// One on-CPU sample in `main;work`.
    pub fn simple(seconds: i64, value: u64) -> Self {
        Self::at(seconds).with(ON, &[("process", "app")], &["main", "work"], value)
    }
}

pub fn now_millis() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis().try_into().unwrap()
}

/// Runs another program, which must succeed, and returns what it printed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let done = command.output().unwrap();
    assert!(done.status.success(), "{command:?}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap()
}

/// Polls until the condition holds. The deadline is only there to end a test that has failed.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_mins(2);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}
