//! What the totals of an answer are of.

use serde::Serialize;

use crate::TimeRange;

const NANOS_PER_MILLI: f64 = 1e6;

/// The time that an answer covers, and how its values were counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// From the start of the first window that was counted to the end of the last.
    pub range: TimeRange,
    /// The time that really passed, if the clock went back and it is longer than the range.
    pub elapsed_nanos: Option<i64>,
    /// Pushed time that did not count, as agents measured the same.
    pub pushed_left_out: u64,
    /// Whether the values are averages of snapshots, and no sums.
    pub is_average: bool,
    /// Whether over 1% of the sum is from uploads that did not say how long they took, so that it has no rate.
    pub lacks_duration: bool,
}

impl Coverage {
    /// The window of an upload that does not say how long it took: the shortest that a query can name.
    pub const INSTANT_NANOS: u64 = 1_000_000;

    /// What a total is divided by to give a rate.
    pub fn duration_nanos(self) -> i64 {
        self.elapsed_nanos.unwrap_or(self.range.duration_nanos())
    }
}

impl From<TimeRange> for Coverage {
    fn from(range: TimeRange) -> Self {
        Self { range, ..Self::default() }
    }
}

/// A [`Coverage`], as the fields of an answer.
#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Coverage))]
pub struct CoverageFields {
    /// The start of the first window that was counted, in Unix milliseconds.
    pub from: i64,
    /// The end of the last one.
    pub until: i64,
    /// The milliseconds that really passed, if the clock went back between the two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<f64>,
    /// Pushed time that did not count, as agents measured the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pushed_left_out: Option<u64>,
    /// `true` if the values are averages of snapshots, and no sums.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub average: Option<bool>,
    /// `true` if over 1% of the total is from uploads without a duration, so that it has no rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_duration: Option<bool>,
}

impl From<Coverage> for CoverageFields {
    fn from(coverage: Coverage) -> Self {
        Self {
            from: coverage.range.start_millis(),
            until: coverage.range.end_millis(),
            duration: coverage.elapsed_nanos.map(|nanos| nanos as f64 / NANOS_PER_MILLI),
            pushed_left_out: Some(coverage.pushed_left_out).filter(|&nanos| nanos > 0),
            average: coverage.is_average.then_some(true),
            no_duration: coverage.lacks_duration.then_some(true),
        }
    }
}
