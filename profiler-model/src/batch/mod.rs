//! What an agent uploads: one window's profile, self-contained, as zstd-compressed protobuf.

mod column;
mod decode;
mod delivery;
mod encode;
mod piece;
mod wire;

use uuid::Uuid;

pub use decode::{DecodeError, Limit};
pub use delivery::{Dating, Verdict};
pub use encode::split;
pub use piece::{Overlap, Piece};

use crate::{Profile, TimeRange, labels};

/// Where batches are posted.
pub const ROUTE: &str = "/api/v1/batches";
/// The media type of an encoded batch.
pub const CONTENT_TYPE: &str = "application/vnd.cluster-profiler.batch";
/// The newest format that this build reads. A batch is written in the oldest that can hold it.
pub const FORMAT_VERSION: u32 = 2;

/// The samples of one interval. Its instance, sequence, piece and start identify it, so sending it twice is harmless.
#[derive(Clone, Debug)]
pub struct Batch<P = Profile> {
    /// One run of one agent.
    pub instance: Uuid,
    /// Unique among the batches of the instance.
    pub sequence: u64,
    /// Which of that batch's samples it has.
    pub piece: Piece,
    /// The start of the interval.
    pub start_unix_nanos: i64,
    /// The length of the interval. Only an empty batch may have none.
    pub duration_nanos: u64,
    /// How much of the interval is dated over earlier windows of its agent, as the clock went back.
    pub overlap_nanos: u64,
    /// The samples.
    pub profile: P,
    /// The captures that the interval lies within.
    pub captures: Vec<CaptureMark>,
}

/// Makes a batch a part of a capture. The server takes from it what the capture's selector matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CaptureMark {
    /// The capture.
    pub id: u64,
    /// Counts this agent's batches of the capture from 0, so that a lost one shows.
    pub part: u32,
    /// The time from the capture's start on this agent to the end of the batch.
    pub elapsed_nanos: u64,
    /// Whether no further part follows.
    pub is_last: bool,
}

impl<P> Batch<P> {
    /// The same batch, with its samples in another form.
    pub fn convert<Q: for<'a> From<&'a P>>(&self) -> Batch<Q> {
        let Self { instance, sequence, piece, start_unix_nanos, duration_nanos, .. } = *self;
        Batch {
            instance,
            sequence,
            piece,
            start_unix_nanos,
            duration_nanos,
            overlap_nanos: self.overlap_nanos,
            profile: (&self.profile).into(),
            captures: self.captures.clone(),
        }
    }

    /// The interval that the batch covers.
    pub fn range(&self) -> TimeRange {
        TimeRange::new(
            self.start_unix_nanos,
            self.start_unix_nanos.saturating_add_unsigned(self.duration_nanos),
        )
    }
}

/// How large a batch may be. The default is the server's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchLimits {
    /// Bytes as sent.
    pub sent_bytes: usize,
    /// Bytes after decompression.
    pub unpacked_bytes: usize,
    /// Frames, stack nodes, series, labels and samples together. An entry can take one byte in a batch and a
    /// hundred once decoded, so bytes alone do not bound memory.
    pub entries: usize,
    /// Frames in one stack.
    pub stack_depth: usize,
    /// Labels of one series.
    pub labels: usize,
    /// Bytes in one label's value.
    pub label_value_bytes: usize,
}

impl BatchLimits {
    /// The limits of a server whose flags are left alone.
    pub const DEFAULT: Self = Self {
        sent_bytes: 32 << 20,
        unpacked_bytes: 256 << 20,
        entries: 2_000_000,
        stack_depth: 4096,
        labels: labels::MAX_LABELS,
        label_value_bytes: labels::MAX_VALUE_BYTES,
    };

    /// For reading back what the program has written itself.
    pub const NONE: Self = Self {
        sent_bytes: usize::MAX,
        unpacked_bytes: usize::MAX,
        entries: usize::MAX,
        stack_depth: usize::MAX,
        labels: usize::MAX,
        label_value_bytes: usize::MAX,
    };
}

impl Default for BatchLimits {
    fn default() -> Self {
        Self::DEFAULT
    }
}
