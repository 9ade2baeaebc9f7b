//! Weighs the samples of Datadog's native profiler, whose chunks may come before or after the JDK's of the same time.

use std::ops::Range;

use super::{
    ALLOCATION, CPU_TIME, EXECUTION, LOST, NEW_BUFFER, OUTSIDE_BUFFER,
    chunk::{Chunk, Value},
};
use crate::import::{Budget, Result};

pub const CPU: &str = "datadog.ExecutionSample";
pub const WALL: &str = "datadog.MethodSample";
pub const OBJECT: &str = "datadog.ObjectSample";

/// The times from the first to the last of a file's chunks with such samples. The JDK's may begin earlier.
#[derive(Default)]
pub struct Covered {
    cpu: Option<Range<u64>>,
    allocations: Option<Range<u64>>,
}

fn widen(times: &mut Option<Range<u64>>, chunk: &Chunk) {
    let (start, end) = (chunk.start_nanos, chunk.start_nanos.saturating_add(chunk.duration_nanos));
    let times = times.get_or_insert(start..end);
    *times = times.start.min(start)..times.end.max(end);
}

impl Covered {
    /// Only a file that names these classes is read twice.
    pub fn of(mut bytes: &[u8], budget: &mut Budget) -> Result<Self> {
        let mut covered = Self::default();
        let is_named = bytes.windows(CPU.len()).any(|it| it == CPU.as_bytes());
        while is_named && !bytes.is_empty() {
            let (chunk, mut clocks) = (Chunk::read(&mut bytes, budget)?, Clocks::default());
            let (mut has_cpu, mut has_objects) = (false, false);
            chunk.each_event(|class, event| {
                has_cpu |= class == CPU;
                has_objects |= class == OBJECT;
                clocks.see(&chunk, class, event, budget)
            })?;
            if has_cpu && clocks.cpu.is_some() {
                widen(&mut covered.cpu, &chunk);
            }
            if has_objects {
                widen(&mut covered.allocations, &chunk);
            }
            budget.release();
        }
        Ok(covered)
    }

    /// Whether it is an event of the JDK's that measures the same again.
    pub fn has(
        &self,
        chunk: &Chunk,
        class: &str,
        event: Value,
        budget: &mut Budget,
    ) -> Result<bool> {
        let times = match class {
            EXECUTION | CPU_TIME | LOST => &self.cpu,
            ALLOCATION | NEW_BUFFER | OUTSIDE_BUFFER => &self.allocations,
            _ => &None,
        };
        let Some(times) = times else { return Ok(false) };
        Ok(times.contains(&chunk.time(chunk.get(event, ["startTime"], budget)?[0].number())))
    }
}

/// How one chunk's samples of time were taken.
#[derive(Default)]
pub struct Clocks {
    /// The periods, in nanoseconds.
    pub cpu: Option<u64>,
    pub wall: Option<u64>,
    /// The wall clock draws only some threads each time. From each time on: out of how many, and how many.
    draws: Vec<[u64; 3]>,
}

impl Clocks {
    /// Takes note of any event. After the last, it needs [`Self::sorted`].
    pub fn see(
        &mut self,
        chunk: &Chunk,
        class: &str,
        event: Value,
        budget: &mut Budget,
    ) -> Result<()> {
        if class == "jdk.ActiveSetting" {
            let [of, name, value] = chunk.get(event, ["id", "name", "value"], budget)?;
            let period = match chunk.classes.get(&of.number()).map(|class| &*class.name) {
                Some(CPU) => &mut self.cpu,
                Some(WALL) => &mut self.wall,
                _ => return Ok(()),
            };
            if chunk.text(name, budget)? == "interval" {
                *period = chunk.text(value, budget)?.parse().ok().filter(|&nanos| nanos > 0);
            }
        } else if class == "datadog.WallClockSamplingEpoch" {
            let names = [
                "startTime",
                "duration",
                "samplePoolSize",
                "numSuccessfulSamples",
                "numFailedSamples",
                "numSuppressedSampledRun",
            ];
            let [start, millis, threads, sampled, failed, skipped] =
                chunk.get(event, names, budget)?.map(Value::number);
            // An epoch ends when its numbers change, and has the new ones.
            let end = chunk.time(start).saturating_add(millis.saturating_mul(1_000_000));
            // Threads that were drawn and skipped are summed over the epoch, so then the share is not known.
            let drawn = if skipped == 0 { sampled.saturating_add(failed) } else { threads };
            budget.hold(1)?;
            self.draws.extend((1..=threads).contains(&drawn).then_some([end, threads, drawn]));
        }
        Ok(())
    }

    pub fn sorted(mut self) -> Self {
        self.draws.sort_unstable();
        self
    }

    /// What a [`WALL`] sample at this time stands for.
    pub fn wall_nanos(&self, at: u64) -> u64 {
        let at = self.draws.partition_point(|&[from, ..]| from <= at).saturating_sub(1);
        let [_, threads, drawn] = self.draws.get(at).copied().unwrap_or([0, 1, 1]);
        self.wall.unwrap_or_default().saturating_mul(threads) / drawn
    }
}

/// An [`OBJECT`]'s weight is the number of objects of its size that it stands for.
pub fn allocated(chunk: &Chunk, event: Value, budget: &mut Budget) -> Result<u64> {
    let [size, weight] = chunk.get(event, ["size", "weight"], budget)?;
    let Value::Float(weight) = weight else { return Ok(0) };
    #[expect(
        clippy::cast_precision_loss,
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is an estimate, and the cast saturates"
    )]
    Ok((size.number() as f64 * f64::from(weight)).round() as u64)
}
