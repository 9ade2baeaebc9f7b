//! The time that a run of samples is of: one window, or the windows that a rollup has summed.

use std::num::NonZeroU64;

use profiler_model::{Coverage, TimeRange};

use super::Deltas;
use crate::storage::packing::{put_varint, take_varint};

/// Tells apart the senders of snapshots. A sender's series lack the snapshots in which they had nothing.
pub type Sender = NonZeroU64;

/// Spans sort by their start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    /// From the start of the first window to the end of the last.
    pub range: TimeRange,
    /// The number of windows, or 0 in a sum of format 1, which did not count them.
    pub windows: u64,
    /// Their lengths together.
    pub measured: u64,
    /// How much of that was dated over earlier windows, as the clock went back.
    pub overlap: u64,
    /// Whether some of the range may lie in no window.
    pub has_gaps: bool,
    /// Only snapshots have one.
    pub sender: Option<Sender>,
}

impl From<TimeRange> for Span {
    fn from(range: TimeRange) -> Self {
        let measured = range.duration_nanos().unsigned_abs();
        Self { range, windows: 1, measured, overlap: 0, has_gaps: false, sender: None }
    }
}

impl Span {
    /// The sum of spans that come in the order of their starts.
    pub fn sum(spans: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut spans = spans.into_iter().peekable();
        let first = *spans.peek()?;
        let mut sum = Self { windows: 0, measured: 0, overlap: 0, ..first };
        let (mut unbroken_until, mut is_counted) = (first.range.from_unix_nanos, true);
        for span in spans {
            if !span.has_gaps && span.range.from_unix_nanos <= unbroken_until {
                unbroken_until = unbroken_until.max(span.range.until_unix_nanos);
            }
            is_counted &= span.windows > 0;
            sum.range = sum.range.hull(span.range);
            sum.windows = sum.windows.saturating_add(span.windows);
            sum.measured = sum.measured.saturating_add(span.measured);
            sum.overlap = sum.overlap.saturating_add(span.overlap);
        }
        Some(Self {
            windows: if is_counted { sum.windows } else { 0 },
            has_gaps: unbroken_until < sum.range.until_unix_nanos,
            ..sum
        })
    }

    /// The mean length of its windows.
    pub fn window_nanos(&self) -> u64 {
        self.measured / self.windows.max(1)
    }

    /// Whether it is of uploads that did not say how long they took.
    pub fn lacks_duration(&self) -> bool {
        self.window_nanos() == Coverage::INSTANT_NANOS
    }

    /// The range, less the start that a window shares with the one before it.
    pub fn dated(&self) -> TimeRange {
        let is_slewed = self.windows == 1 && self.overlap < self.measured;
        let shared = if is_slewed { self.overlap } else { 0 };
        let from_unix_nanos = self.range.from_unix_nanos.saturating_add_unsigned(shared);
        TimeRange { from_unix_nanos, ..self.range }
    }

    pub(super) fn put(&self, starts: &mut Deltas, into: &mut Vec<u8>) {
        let (length, is_plain) =
            (self.range.duration_nanos().unsigned_abs(), *self == self.range.into());
        put_varint(starts.step_to(self.range.from_unix_nanos), into);
        put_varint(2 * length + u64::from(!is_plain), into);
        if !is_plain {
            put_varint(self.windows.saturating_mul(2) | u64::from(self.has_gaps), into);
            put_varint(if self.measured == length { 0 } else { self.measured }, into);
            put_varint(self.overlap, into);
            put_varint(self.sender.map_or(0, Sender::get), into);
        }
    }

    pub(super) fn take(starts: &mut Deltas, bytes: &mut &[u8]) -> Option<Self> {
        let (start, length) = (starts.take(bytes)?, take_varint(bytes)?);
        let mut span = Self::lasting(start, length / 2)?;
        if length % 2 == 1 {
            let (windows, measured) = (take_varint(bytes)?, take_varint(bytes)?);
            (span.windows, span.has_gaps) = (windows / 2, windows % 2 == 1);
            span.measured = if measured == 0 { span.measured } else { measured };
            span.overlap = take_varint(bytes).filter(|&overlap| overlap <= span.measured)?;
            span.sender = Sender::new(take_varint(bytes)?);
        }
        Some(span)
    }

    /// Format 1 has only the range.
    pub(super) fn take_range(starts: &mut Deltas, bytes: &mut &[u8], is_sum: bool) -> Option<Self> {
        let span = Self::lasting(starts.take(bytes)?, take_varint(bytes)?)?;
        Some(Self { windows: u64::from(!is_sum), ..span })
    }

    fn lasting(start: i64, nanos: u64) -> Option<Self> {
        Some(TimeRange::new(start, start.checked_add_unsigned(nanos)?).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(ranges: &[(i64, i64)]) -> Span {
        Span::sum(ranges.iter().map(|&(from, until)| TimeRange::new(from, until).into())).unwrap()
    }

    #[test]
    fn a_sum_knows_whether_its_windows_leave_a_gap() {
        let (whole, broken) = (sum(&[(0, 10), (10, 20), (15, 30)]), sum(&[(0, 10), (20, 30)]));
        assert_eq!((whole.windows, whole.measured, whole.has_gaps), (3, 35, false));
        assert_eq!((broken.windows, broken.measured, broken.has_gaps), (2, 20, true));
        assert!(!Span::sum([broken, whole]).unwrap().has_gaps);
        assert!(Span::sum([broken, sum(&[(30, 40)])]).unwrap().has_gaps);
    }
}
