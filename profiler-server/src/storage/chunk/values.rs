//! The values of one series in one window, given their total.
//!
//! An agent divides a measured total among its samples, so values are often near-multiples of one unit. Then a count
//! and a remainder stand for each, in a quarter of the space. The last value is always what the others leave.

use super::{Entry, sections::Sections};
use crate::storage::packing::{put_varint, take_varint};

/// Stands where the first count would, which is never 0.
const WRITTEN_OUT: u64 = 0;
/// The smallest value is tried as up to this many units.
const LEAST_COUNTS: u64 = 3;
/// Smaller units save nothing.
const LEAST_UNIT: u64 = 256;
/// What fits one byte with its sign.
const MAX_REMAINDER: u64 = 63;

pub fn write(entries: &[Entry], total: u64, into: &mut Sections<Vec<u8>>) {
    let Some((_, leading)) = entries.split_last().filter(|(_, leading)| !leading.is_empty()) else {
        return;
    };
    if let Some((counts, unit)) = find_unit(entries, total) {
        for &count in &counts {
            put_varint(count, &mut into.shares);
        }
        for (&(_, value), count) in leading.iter().zip(counts) {
            let near = count * unit;
            put_varint(2 * value.abs_diff(near) - u64::from(value < near), &mut into.shares);
        }
    } else {
        put_varint(WRITTEN_OUT, &mut into.shares);
        for &(_, value) in leading {
            put_varint(value, &mut into.values);
        }
    }
}

fn find_unit(entries: &[Entry], total: u64) -> Option<(Vec<u64>, u64)> {
    let least = entries.iter().map(|&(_, value)| value).min()?;
    let mut guesses = (1..=LEAST_COUNTS).map(|count| least / count).filter(|&it| it >= LEAST_UNIT);
    guesses.find_map(|guess| {
        let counts = entries.iter().map(|&(_, value)| {
            let count = value.saturating_add(guess / 2) / guess;
            // The guess is off by a rounding error, which each unit repeats.
            (value.abs_diff(count.checked_mul(guess)?) <= MAX_REMAINDER + count).then_some(count)
        });
        let counts: Vec<u64> = counts.collect::<Option<_>>()?;
        let unit = total / counts.iter().sum::<u64>();
        let mut pairs = entries.iter().zip(&counts);
        pairs
            .all(|(&(_, value), count)| value.abs_diff(count * unit) <= MAX_REMAINDER)
            .then_some((counts, unit))
    })
}

/// Fills in the values of `entries`.
pub fn read(entries: &mut [Entry], total: u64, from: &mut Sections<&[u8]>) -> Option<()> {
    let ((_, last), leading) = entries.split_last_mut()?;
    if !leading.is_empty() {
        match take_varint(&mut from.shares)? {
            WRITTEN_OUT => {
                for (_, value) in &mut *leading {
                    *value = take_varint(&mut from.values)?;
                }
            }
            first => read_shares(leading, first, total, &mut from.shares)?,
        }
    }
    *last = leading.iter().try_fold(total, |rest, &(_, value)| rest.checked_sub(value))?;
    Some(())
}

fn read_shares(leading: &mut [Entry], first: u64, total: u64, shares: &mut &[u8]) -> Option<()> {
    let (mut count, mut units) = (first, first);
    for (_, value) in &mut *leading {
        *value = std::mem::replace(&mut count, take_varint(shares)?);
        units = units.checked_add(count)?;
    }
    let unit = total / units;
    for (_, value) in leading {
        let (near, code) = (*value * unit, take_varint(shares)?);
        *value = if code % 2 == 0 {
            near.checked_add(code / 2)
        } else {
            near.checked_sub(code / 2 + 1)
        }?;
    }
    Some(())
}
