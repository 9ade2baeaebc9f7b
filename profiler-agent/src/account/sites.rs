//! Samples of bytes, and what they stand for where a thread was watched for only a part of its window.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use profiler_common::memory::MemoryUse;
use profiler_common::rhythm::Beat;

use super::share::apportion;
use crate::facts::Stack;
use crate::time::Moment;

/// How far the time around a pause reaches.
const REACH: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Site {
    pub usage: MemoryUse,
    pub stack: Arc<Stack>,
    pub bytes: u64,
    /// For an allocation, the time in which those were allocated.
    pub span: Range<Moment>,
    /// And the thread's count of bytes at its end.
    pub count: u64,
    pub beat: Beat,
}

/// Adds the bytes of `total` that one thread allocated between its turns, while its count ran through `counts`.
///
/// A turn ends when it has cost enough, and so after a number of bytes, while a pause lasts for a time. As they are, the samples
/// would make too little of a burst. So the counts tell each pause's bytes, and those go to the samples beside it.
pub fn fill_pauses(sites: &mut [Site], total: u64, counts: &Range<u64>) {
    let mut seen: Vec<_> = sites.iter_mut().filter(|it| it.usage == MemoryUse::Allocated).collect();
    seen.sort_unstable_by_key(|it| it.span.end);
    let mut gains: Vec<(usize, u64)> = (0..seen.len()).map(|index| (index, 0)).collect();
    for next in 0..=seen.len() {
        let (before, after) = (seen[..next].last(), seen.get(next));
        if before.zip(after).is_some_and(|(before, after)| before.span.end >= after.span.start) {
            continue;
        }
        let from = before.map_or(counts.start, |it| it.count).max(counts.start);
        let until = after.map_or(counts.end, |it| it.count.saturating_sub(it.bytes));
        let paused = until.min(counts.end).saturating_sub(from);
        for (index, bytes) in apportion(paused, &beside(&seen, next)) {
            gains[index].1 += bytes;
        }
    }
    let unseen = total.saturating_sub(seen.iter().map(|it| it.bytes).sum());
    for (index, bytes) in apportion(unseen, &gains) {
        seen[index].bytes += bytes;
    }
}

/// The samples around the pause before `next`. Each half of the pause is taken to go on like the time beside it, at that time's rate.
fn beside(seen: &[&mut Site], next: usize) -> Vec<(usize, u64)> {
    let (earlier, later) = seen.split_at(next);
    let first = earlier
        .last()
        .map_or(0, |last| earlier.partition_point(|it| it.span.end < last.span.end - REACH));
    let following = later
        .first()
        .map_or(0, |first| later.partition_point(|it| it.span.start <= first.span.start + REACH));
    let (before, after) = (first..next, next..next + following);
    let sides = [(before.clone(), earlier.len(), after.len()), (after, later.len(), before.len())];
    let weights = sides.into_iter().flat_map(|(side, available, opposite)| {
        let watched: u64 =
            seen[side.clone()].iter().map(|it| it.span.end.nanos_since(it.span.start)).sum();
        // The end of the thread or of the window may have left a side with a sample or two, which must not decide a half.
        let opposite = opposite.max(1) as u128;
        let length = REACH.as_nanos() * opposite.min(2 * available as u128) / opposite;
        side.map(move |index| {
            let bytes = u128::from(seen[index].bytes) * length / u128::from(watched.max(1));
            (index, u64::try_from(bytes).unwrap_or(u64::MAX).max(1))
        })
    });
    weights.collect()
}

#[cfg(test)]
mod tests {
    use profiler_unwind::End;

    use super::*;
    use crate::facts::Stacks;
    use crate::kernel::records::Trace;

    const MB: u64 = 1_000_000;
    const EARLIER: u64 = 7000 * MB;

    /// Samples of equal length and megabytes, after the thread has allocated `before` megabytes in the window.
    fn turn(millis: Range<u64>, samples: u64, each: u64, before: u64) -> Vec<Site> {
        let stack =
            Stacks::default().intern(Trace::new(vec![], vec![], End::Root), |_| None, |_| None);
        let step = (millis.end - millis.start) * 1_000_000 / samples;
        let at = |index| Moment((10_000 + millis.start) * 1_000_000 + index * step);
        let site = |index| Site {
            usage: MemoryUse::Allocated,
            stack: Arc::clone(&stack),
            bytes: each * MB,
            span: at(index)..at(index + 1),
            count: EARLIER + (before + (index + 1) * each) * MB,
            beat: Beat::default(),
        };
        (0..samples).map(site).collect()
    }

    /// Each turn's megabytes, in a window of `total`.
    fn fill<const TURNS: usize>(turns: [Vec<Site>; TURNS], total: u64) -> [u64; TURNS] {
        let lengths = turns.each_ref().map(Vec::len);
        let mut sites: Vec<_> = turns.into_iter().flatten().collect();
        fill_pauses(&mut sites, total * MB, &(EARLIER..EARLIER + total * MB));
        assert_eq!(sites.iter().map(|it| it.bytes).sum::<u64>(), total * MB);
        let mut bytes = sites.iter().map(|it| it.bytes);
        lengths.map(|length| (bytes.by_ref().take(length).sum::<u64>() + MB / 2) / MB)
    }

    #[test]
    fn a_burst_that_ends_its_turn_gets_the_bytes_of_the_pause() {
        // 10 MB a second, but for 1,000 MB in the sixth second. It is not watched from 5.15 s to 6.5 s.
        let [light, burst] = [turn(0..5000, 50, 1, 0), turn(5000..5150, 15, 10, 50)];
        let [_, found, _] = fill([light, burst, turn(6500..10_000, 35, 1, 1055)], 1090);
        assert!(found.abs_diff(1000) < 50, "{found}");
    }

    #[test]
    fn the_last_samples_before_a_rest_get_nothing_from_before_the_first_turn() {
        let turns = [turn(200..500, 300, 1, 200), turn(500..600, 100, 1, 500)];
        assert_eq!(fill(turns, 600), [500, 100]);
    }

    #[test]
    fn a_turn_that_is_cut_short_after_one_sample_gets_little_of_the_pause() {
        let [_, found] = fill([turn(0..500, 500, 1, 0), turn(1000..1001, 1, 1, 1000)], 1001);
        assert!(found < 25, "{found}");
    }
}
