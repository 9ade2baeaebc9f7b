//! Turns readings of the threads' clocks into totals for each window.

use profiler_common::clock::Totals;
use profiler_common::counts::{CLASSES, Counts, WaitCounts};
use profiler_common::identity::{Subject, ThreadId};
use profiler_common::memory::{Bytes, MemoryUse};
use profiler_common::record::{Reading, kind};
use rustc_hash::FxHashMap;

use super::windows::Windows;
use crate::time::Moment;

/// How far one thread's time has been credited. Time before the watermark is never credited again.
struct Account {
    watermark: Moment,
    credited: Totals,
    /// The same for its waits, once it has had any.
    counted: Option<Box<Counts>>,
    /// And for its bytes.
    bytes: Bytes,
    /// When the thread got the names that it has now, and those that it had before.
    renamed: Option<(Moment, Subject)>,
}

#[derive(Default)]
pub struct Ledger {
    accounts: FxHashMap<ThreadId, Account>,
    /// A thread that was born before this time and has no account had one, which was forgotten.
    horizon: Moment,
}

impl Ledger {
    /// Credits the thread's time, waits and bytes up to `until`, under the names in the reading.
    pub fn credit(
        &mut self,
        windows: &mut Windows,
        reading: &Reading,
        counts: Option<&WaitCounts>,
        until: Moment,
    ) {
        let thread = reading.subject.thread;
        let account = self.accounts.entry(thread).or_insert_with(|| {
            let watermark = Moment(thread.born).max(self.horizon);
            let totals = reading.clock.totals_at(reading.at).unwrap_or_default();
            let credited =
                fit(totals, Totals::default(), watermark.nanos_since(Moment(thread.born)));
            let counted =
                counts.filter(|_| watermark.0 > thread.born).map(|it| (*it.at(watermark.0)).into());
            let bytes = if watermark.0 > thread.born {
                reading.memory.at(watermark.0)
            } else {
                Bytes::default()
            };
            Account { watermark, credited, counted, bytes, renamed: None }
        });
        while account.watermark < until {
            let next = windows.starts().find(|&start| start > account.watermark);
            let stop = next.map_or(until, |start| start.min(until));
            // If the clock cannot tell its totals at that time, its latest ones give the proportions.
            let totals =
                [stop.0, reading.at].into_iter().find_map(|time| reading.clock.totals_at(time));
            let gained = fit(
                totals.unwrap_or(reading.clock.totals),
                account.credited,
                stop.nanos_since(account.watermark),
            );
            let pool = windows.pool(account.watermark, &reading.subject);
            for (state, time) in gained.into_iter().enumerate() {
                pool.totals[state] += time;
                account.credited[state] += time;
            }
            let allocated = MemoryUse::Allocated as usize;
            if pool.bytes[allocated] == 0 {
                pool.allocated.start = account.bytes[allocated];
            }
            for (usage, bytes) in reading.memory.at(stop.0).into_iter().enumerate() {
                pool.bytes[usage] += bytes.saturating_sub(account.bytes[usage]);
                account.bytes[usage] = account.bytes[usage].max(bytes);
            }
            pool.allocated.end = account.bytes[allocated];
            if let Some(counts) = counts.map(|it| it.at(stop.0)) {
                let counted = account.counted.get_or_insert_with(|| [0; CLASSES].into());
                for (class, (&count, counted)) in counts.iter().zip(counted.iter_mut()).enumerate()
                {
                    // The numbers wrap around, and a reading may be older than the last.
                    let gained = count.wrapping_sub(*counted);
                    if gained.cast_signed() > 0 {
                        *counted = count;
                        pool.counts.push((class, gained.into()));
                    }
                }
            }
            account.watermark = stop;
        }
        if reading.kind == kind::CHECKPOINT {
            account.renamed = Some((until, reading.subject));
        }
    }

    /// The time up to which the thread is credited. For one that is gone, that is when it left.
    pub fn last_seen(&self, thread: ThreadId) -> Option<Moment> {
        self.accounts.get(&thread).map(|account| account.watermark)
    }

    /// When the thread was last renamed, and who it was until then.
    pub fn last_rename(&self, thread: ThreadId) -> Option<(Moment, Subject)> {
        self.accounts.get(&thread)?.renamed
    }

    /// Forgets threads that have had no reading since `time`. Until then an account outlives its thread,
    /// as a listing taken before the exit may be credited after it.
    pub fn forget_before(&mut self, time: Moment) {
        self.accounts.retain(|_, account| account.watermark >= time);
        self.horizon = time;
    }
}

/// What a clock has gained, made to add up to `elapsed`. It does so by itself unless the clock was read
/// in the middle of a switch, or for a later time; the next reading then evens out the difference.
fn fit(totals: Totals, credited: Totals, elapsed: u64) -> Totals {
    let gained: Totals = std::array::from_fn(|state| totals[state].saturating_sub(credited[state]));
    let sum: u128 = gained.iter().map(|&time| u128::from(time)).sum();
    if sum == u128::from(elapsed) {
        return gained;
    }
    let scale = |time| (u128::from(time) * u128::from(elapsed)).checked_div(sum).unwrap_or(0);
    let mut fitted = gained.map(|time| u64::try_from(scale(time)).unwrap_or(elapsed));
    let largest = (0..fitted.len()).max_by_key(|&state| gained[state]).unwrap_or(0);
    fitted[largest] += elapsed - fitted.iter().sum::<u64>();
    fitted
}
