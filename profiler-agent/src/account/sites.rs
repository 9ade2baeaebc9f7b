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
///
/// A pause may have begun in the window before. `earlier` are the last samples of that, and the result is those of this one.
pub fn fill_pauses(
    sites: &mut Vec<Site>,
    earlier: Vec<Site>,
    total: u64,
    counts: &Range<u64>,
) -> Vec<Site> {
    let mut own: Vec<_> = sites.extract_if(.., |it| it.usage == MemoryUse::Allocated).collect();
    if own.is_empty() {
        return own;
    }
    own.sort_unstable_by_key(|it| it.span.end);
    let last = own[end_of(&own)..].to_vec();
    let unseen = total.saturating_sub(own.iter().map(|it| it.bytes).sum());
    let (borrowed, mut seen) = (earlier.len(), earlier);
    seen.append(&mut own);
    let mut gains: Vec<(usize, u64)> = (0..seen.len()).map(|index| (index, 0)).collect();
    for (index, bytes) in (borrowed..=seen.len()).flat_map(|next| divide(&seen, next, counts)) {
        gains[index].1 += bytes;
    }
    for site in &mut seen[..borrowed] {
        site.bytes = 0;
    }
    for (index, bytes) in apportion(unseen, &gains) {
        seen[index].bytes += bytes;
    }
    sites.extend(seen.into_iter().filter(|it| it.bytes > 0));
    last
}

/// Where the samples begin that are within reach of the last.
fn end_of(seen: &[Site]) -> usize {
    seen.last().map_or(0, |last| seen.partition_point(|it| it.span.end < last.span.end - REACH))
}

/// If there is a pause before `next`, who gets those of its bytes that are within `counts`.
fn divide(seen: &[Site], next: usize, counts: &Range<u64>) -> Vec<(usize, u64)> {
    let (before, after) = (seen[..next].last(), seen.get(next));
    if before.zip(after).is_some_and(|(before, after)| before.span.end >= after.span.start) {
        return Vec::new();
    }
    let from = before.map_or(counts.start, |it| it.count);
    let until = after.map_or(counts.end, |it| it.count.saturating_sub(it.bytes)).min(counts.end);
    let [paused, within] = [from, from.max(counts.start)].map(|it| until.saturating_sub(it));
    let weights = beside(seen, next, paused);
    let parts = apportion(paused, &weights);
    let rest = parts.iter().filter(|it| it.0 >= next).map(|it| it.1).sum::<u64>().min(within);
    let (earlier, later) = weights.split_at(weights.partition_point(|it| it.0 < next));
    [apportion(within - rest, earlier), apportion(rest, later)].concat()
}

/// The samples around the pause before `next`, in which `paused` bytes were allocated. Its first part is taken to go on like the
/// time before it and the rest like the time after it, each at that time's rate.
fn beside(seen: &[Site], next: usize, paused: u64) -> Vec<(usize, u64)> {
    let (earlier, later) = seen.split_at(next);
    let first = end_of(earlier);
    let following = later
        .first()
        .map_or(0, |first| later.partition_point(|it| it.span.start <= first.span.start + REACH));
    let (before, after) = (first..next, next..next + following);
    let watched = |side: &[Site]| {
        side.iter().map(|it| it.span.end.nanos_since(it.span.start)).sum::<u64>().max(1)
    };
    let rate = |side: &[Site]| {
        side.iter().map(|it| it.bytes).sum::<u64>().max(1) as f64 / watched(side) as f64
    };
    let part = earlier.last().zip(later.first()).map_or(0.5, |(from, until)| {
        let mean = paused as f64 / until.span.start.nanos_since(from.span.end) as f64;
        first_part(rate(&earlier[first..]), mean, rate(&later[..following]))
    });
    let sides = [
        (before.clone(), part, earlier.len(), after.len()),
        (after, 1.0 - part, later.len(), before.len()),
    ];
    let weights = sides.into_iter().flat_map(|(side, part, available, opposite)| {
        let watched = u128::from(watched(&seen[side.clone()]));
        // The end of the thread or of the window may have left a side with a sample or two, which must not decide a part.
        let opposite = opposite.max(1) as u128;
        let length =
            REACH.mul_f64(part).as_nanos() * opposite.min(2 * available as u128) / opposite;
        side.map(move |index| {
            let bytes = u128::from(seen[index].bytes) * length / watched;
            (index, u64::try_from(bytes).unwrap_or(u64::MAX).max(1))
        })
    });
    weights.collect()
}

/// The part of a pause that passed at the rate `before` it, for its own to be `mean`. The more alike the two sides are, the less
/// that tells, and the nearer it is to a half. So it is if the pause was slower than both, as the thread has then rested in it.
fn first_part(before: f64, mean: f64, after: f64) -> f64 {
    let contrast = 1.0 - (before.min(after) / before.max(after)).powi(2);
    if contrast == 0.0 {
        return 0.5;
    }
    let busy = (mean / before.min(after)).min(1.0);
    0.5 + contrast * busy * (((mean - after) / (before - after)).clamp(0.0, 1.0) - 0.5)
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
        fill_pauses(&mut sites, Vec::new(), total * MB, &(EARLIER..EARLIER + total * MB));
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
    fn a_pause_tells_by_its_bytes_when_in_it_the_work_changed() {
        // 10 MB a millisecond, and then 1 MB, or the other way round. It is not watched from 0.5 s to 1.1 s.
        for (early, late) in [(10, 1), (1, 10)] {
            for change in (500..=1100).step_by(100) {
                let expected = [early * change, late * (2000 - change)];
                let before = expected[0] + late * (1100 - change);
                let turns = [turn(0..500, 500, early, 0), turn(1100..2000, 900, late, before)];
                let found = fill(turns, expected.iter().sum());
                assert!(found[0].abs_diff(expected[0]) < 40, "{found:?} for {expected:?}");
            }
        }
    }

    #[test]
    fn so_does_one_that_began_in_the_window_before() {
        // 10 MB a millisecond until 0.9 s, and then 1 MB. The count is 9,000 MB by then, and 10,100 MB at the end.
        for (boundary, expected) in [(5000, 4000), (8000, 1000), (9100, 0)] {
            let counts = [0, boundary, 10_100].map(|it| EARLIER + it * MB);
            let (mut first, mut second) =
                (turn(0..500, 500, 10, 0), turn(1100..2000, 900, 1, 9200));
            let last = fill_pauses(&mut first, Vec::new(), boundary * MB, &(counts[0]..counts[1]));
            fill_pauses(&mut second, last, counts[2] - counts[1], &(counts[1]..counts[2]));
            assert_eq!(second.iter().map(|it| it.bytes).sum::<u64>(), counts[2] - counts[1]);
            let fast = second.iter().filter(|it| it.count <= EARLIER + 5000 * MB);
            let found = fast.map(|it| it.bytes).sum::<u64>() / MB;
            assert!(found.abs_diff(expected) < 40, "{found} for {expected}");
        }
    }

    #[test]
    fn a_sleep_in_a_pause_is_not_taken_for_the_slower_work() {
        // 10 MB a millisecond for 0.2 s of the pause and 1 MB for 0.2 s, in either order, with a sleep of 20 s between.
        for (early, late) in [(10, 1), (1, 10)] {
            let before = 700 * early + 200 * late;
            let turns = [turn(0..500, 500, early, 0), turn(20_900..21_400, 500, late, before)];
            let [found, _] = fill(turns, 7700);
            assert!(found.abs_diff(700 * early) < 60, "{found} for {}", 700 * early);
        }
    }

    #[test]
    fn a_pause_between_equal_rates_is_halved_even_if_it_is_faster_than_both() {
        let turns = [turn(0..100, 100, 1, 0), turn(600..700, 100, 1, 900)];
        assert_eq!(fill(turns, 1000), [500, 500]);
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
