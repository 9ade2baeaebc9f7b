//! Samples of bytes, and what they stand for where a thread was watched for only a part of its window.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use profiler_common::memory::MemoryUse;

use super::share::apportion;
use crate::facts::Stack;
use crate::time::Moment;

/// How far the time around a pause reaches.
const REACH: Duration = Duration::from_millis(50);

pub struct Site {
    pub usage: MemoryUse,
    pub stack: Arc<Stack>,
    pub bytes: u64,
    /// For an allocation, the time in which those were allocated.
    pub span: Range<Moment>,
}

/// Adds the bytes of `total` that one thread allocated between its turns.
///
/// A turn ends when it has cost enough, and so after a number of bytes, while a pause lasts for a time. As they are, the samples
/// would make too little of a burst. So each half of a pause is taken to go on like the time beside it, at that time's rate.
pub fn fill_pauses(sites: &mut [Site], total: u64, window: &Range<Moment>) {
    let mut seen: Vec<_> = sites.iter_mut().filter(|it| it.usage == MemoryUse::Allocated).collect();
    seen.sort_unstable_by_key(|it| it.span.end);
    let mut guesses: Vec<(usize, u64)> = (0..seen.len()).map(|index| (index, 0)).collect();
    for next in 0..=seen.len() {
        let start = next.checked_sub(1).map_or(window.start, |last| seen[last].span.end);
        let end = seen.get(next).map_or(window.end, |it| it.span.start);
        if start >= end {
            continue;
        }
        let before = seen.partition_point(|it| it.span.end < start - REACH)..next;
        let after = next..seen.partition_point(|it| it.span.start <= end + REACH);
        let length =
            (end - start).as_nanos() / if before.is_empty() || after.is_empty() { 1 } else { 2 };
        for side in [before, after] {
            let watched: u64 =
                seen[side.clone()].iter().map(|it| it.span.end.nanos_since(it.span.start)).sum();
            for index in side {
                let bytes = u128::from(seen[index].bytes) * length / u128::from(watched.max(1));
                guesses[index].1 += u64::try_from(bytes).unwrap_or(u64::MAX).min(1 << 48);
            }
        }
    }
    let unseen = total.saturating_sub(seen.iter().map(|it| it.bytes).sum());
    for (index, bytes) in apportion(unseen, &guesses) {
        seen[index].bytes += bytes;
    }
}

#[cfg(test)]
mod tests {
    use profiler_unwind::End;

    use super::*;
    use crate::facts::Stacks;
    use crate::kernel::records::Trace;

    #[test]
    fn a_burst_that_ends_its_turn_gets_the_bytes_of_the_pause() {
        let stack =
            Stacks::default().intern(Trace::new(vec![], vec![], End::Root), |_| None, |_| None);
        let site = |millis: Range<u64>, bytes| Site {
            usage: MemoryUse::Allocated,
            stack: Arc::clone(&stack),
            bytes,
            span: Moment(millis.start * 1_000_000)..Moment(millis.end * 1_000_000),
        };
        // 10 MB a second, but for 1,000 MB in the sixth second. It is not watched from 5.15 s to 6.5 s.
        let burst = (500..515).map(|it| site(10 * it..10 * it + 10, 10_000_000));
        let light = (0..50).chain(65..100).map(|it| site(100 * it..100 * it + 100, 1_000_000));
        let mut sites: Vec<_> = burst.chain(light).collect();
        fill_pauses(&mut sites, 1_090_000_000, &(Moment::ZERO..Moment(10_000_000_000)));

        assert_eq!(sites.iter().map(|it| it.bytes).sum::<u64>(), 1_090_000_000);
        let found: u64 = sites[..15].iter().map(|it| it.bytes).sum();
        assert!(found.abs_diff(1_000_000_000) < 50_000_000, "{found}");
    }
}
