//! Clocks, percentiles, and work on several threads.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    thread,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use anyhow::{Result, ensure};

/// The wall clock.
pub fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

/// The result, and the seconds that it took.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed().as_secs_f64()))
}

/// By nearest rank. There must be a value.
pub fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

/// Gives up after an hour.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !condition()? {
        ensure!(started.elapsed() < Duration::from_hours(1), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(250));
    }
    Ok(())
}

/// Begins the items `0..count` in order, and gives their results in order. The first error ends all.
pub fn in_parallel<T: Send>(
    threads: usize,
    count: u64,
    work: impl Fn(u64) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicU64::new(0);
    let run = || {
        let items = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&item| item < count);
        let done: Result<Vec<_>> = items.map(|item| Ok((item, work(item)?))).collect();
        done.inspect_err(|_| next.store(count, Ordering::Relaxed))
    };
    let mut done = Vec::new();
    thread::scope(|scope| {
        for thread in (0..threads).map(|_| scope.spawn(run)).collect::<Vec<_>>() {
            done.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        anyhow::Ok(())
    })?;
    done.sort_by_key(|&(item, _)| item);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_value_at_its_rank() {
        let values: Vec<f64> = (1..=20).rev().map(f64::from).collect();
        assert_eq!(
            [50, 95, 99].map(|percent| percentile(&values, percent).to_string()),
            ["10", "19", "20"]
        );
    }
}
