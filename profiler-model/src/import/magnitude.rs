//! Refuses values that nothing can have measured. Queries add up in 63 bits, so one such upload, or a few that are
//! merely huge, would break every graph whose range holds them.

use std::{collections::BTreeMap, time::Duration};

use super::{Cumulative, ImportError, Result};
use crate::{Batch, Coverage, FlatProfile, Profile, ProfileType};

/// Of one type in one upload: 104 days, or 8 PiB. A graph has room for 1,024 such uploads.
pub const MAX_TOTAL: u64 = 1 << 53;
/// An agent's longest window, of five minutes, with 240,000 threads that wait.
const MAX_AGENTS_OFF_CPU: u64 = 1 << 56;
/// The waits of all goroutines since their program's start: 36 years. Only the increase is stored.
const MAX_CUMULATIVE_NANOS: u64 = 1 << 60;
/// More than a machine has, since a file may be the sum of many.
const MAX_CPUS: u64 = 100_000;
/// Senders round their windows to this.
const SECOND_NANOS: u64 = 1_000_000_000;

/// Checks all profiles of an upload together, since a push may hold thousands.
pub fn check_upload<'a>(
    profiles: impl IntoIterator<Item = (&'a Batch<Profile>, Option<&'a Cumulative>)>,
) -> Result<()> {
    let mut of_upload = BTreeMap::<&ProfileType, u64>::new();
    for (batch, cumulative) in profiles {
        let profile = &batch.profile;
        let values = profile.samples().map(|it| (it.series.index(), it.value));
        for (measured, total) in totals(profile.all_series().map(|it| &it.1.profile_type), values) {
            if *measured == ProfileType::OnCpu {
                check_cpus(total, batch.duration_nanos)?;
            }
            if cumulative.is_some_and(|it| it.types.contains(measured)) && is_time(measured) {
                check(measured, total, MAX_CUMULATIVE_NANOS)?;
            } else {
                let sum = of_upload.entry(measured).or_default();
                *sum = sum.saturating_add(total);
            }
        }
    }
    of_upload.into_iter().try_for_each(|(measured, total)| check(measured, total, MAX_TOTAL))
}

/// Checks an agent's batch.
pub fn check_batch(Batch { profile, .. }: &Batch<FlatProfile>) -> Result<()> {
    let values = profile.samples().iter().map(|it| (it.series.index(), it.value));
    totals(profile.types().map(|it| it.1), values).into_iter().try_for_each(|(measured, total)| {
        let most = if *measured == ProfileType::OffCpu { MAX_AGENTS_OFF_CPU } else { MAX_TOTAL };
        check(measured, total, most)
    })
}

/// From each series' type, and each sample's series and value.
fn totals<'a>(
    types: impl ExactSizeIterator<Item = &'a ProfileType>,
    values: impl Iterator<Item = (usize, u64)>,
) -> BTreeMap<&'a ProfileType, u64> {
    let mut by_series = vec![0_u64; types.len()];
    for (series, value) in values {
        by_series[series] = by_series[series].saturating_add(value);
    }
    let mut totals = BTreeMap::<_, u64>::new();
    for (measured, total) in types.zip(by_series) {
        let sum = totals.entry(measured).or_default();
        *sum = sum.saturating_add(total);
    }
    totals
}

fn check(measured: &ProfileType, total: u64, most: u64) -> Result<()> {
    if total <= most {
        return Ok(());
    }
    let amount = |value: u64| {
        if is_time(measured) {
            format!("{} days", value / (86_400 * SECOND_NANOS))
        } else {
            format!("{value} ({})", measured.unit())
        }
    };
    Err(impossible(format_args!(
        "{} adds up to {}, and one upload may hold {}",
        measured.id(),
        amount(total),
        amount(most)
    )))
}

fn check_cpus(total: u64, window_nanos: u64) -> Result<()> {
    let cpus = total / window_nanos.max(SECOND_NANOS);
    if window_nanos == Coverage::INSTANT_NANOS || cpus <= MAX_CPUS {
        return Ok(());
    }
    Err(impossible(format_args!(
        "{:?} of CPU time within {:?} would take {cpus} CPUs",
        Duration::from_nanos(total),
        Duration::from_nanos(window_nanos)
    )))
}

fn is_time(measured: &ProfileType) -> bool {
    measured.unit() == "nanoseconds"
}

pub(super) fn impossible(why: impl std::fmt::Display) -> ImportError {
    ImportError::Malformed(format!(
        "the values are impossible: {why}; check the sender, and if it sends folded text, the parameters units and sampleRate"
    ))
}
