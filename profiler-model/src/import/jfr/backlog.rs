//! The JDK weighs an `ObjectAllocationSample` by what its thread has allocated since its last one. For a thread's first,
//! that is all since the thread began, which may be days before the recording.

use foldhash::{HashMap, HashSet};

use super::chunk::{Chunk, Value};
use crate::import::{Budget, Result};

pub const ALLOCATION: &str = "jdk.ObjectAllocationSample";
/// A recording that begins this soon counts as one from the JVM's start.
const STARTUP_NANOS: u64 = 2_000_000_000;

#[derive(Default)]
pub struct Backlog {
    /// Whether the JVM ran before the file's first chunk, once a chunk has said.
    is_late: Option<bool>,
    /// The threads of earlier chunks.
    seen: HashSet<u64>,
    /// The tick and the weight of each other thread's first sample in this chunk.
    firsts: HashMap<u64, (u64, u64)>,
    /// Of all other samples.
    largest: u64,
    pub left_out_bytes: u64,
}

fn parts(chunk: &Chunk, event: Value, budget: &mut Budget) -> Result<(u64, (u64, u64))> {
    let parts = chunk.get(event, ["eventThread", "startTime", "weight"], budget)?;
    let [thread, tick, weight] = parts.map(Value::number);
    Ok((thread, (tick, weight)))
}

impl Backlog {
    pub fn next_chunk(&mut self) {
        self.seen.extend(self.firsts.drain().map(|(thread, _)| thread));
    }

    /// Takes note of an event `jdk.JVMInformation`.
    pub fn see_jvm(&mut self, chunk: &Chunk, event: Value, budget: &mut Budget) -> Result<()> {
        let start =
            chunk.get(event, ["jvmStartTime"], budget)?[0].number().saturating_mul(1_000_000);
        self.is_late.get_or_insert(chunk.start_nanos.saturating_sub(start) > STARTUP_NANOS);
        Ok(())
    }

    /// It must see all of a chunk's samples, which are in no order, before it judges one.
    pub fn see(&mut self, chunk: &Chunk, event: Value, budget: &mut Budget) -> Result<()> {
        let (thread, sample) = parts(chunk, event, budget)?;
        if self.seen.contains(&thread) {
            self.largest = self.largest.max(sample.1);
        } else if let Some(first) = self.firsts.get_mut(&thread) {
            self.largest = self.largest.max(sample.max(*first).1);
            *first = sample.min(*first);
        } else {
            budget.count(1)?;
            self.firsts.insert(thread, sample);
        }
        Ok(())
    }

    /// A first sample that is no larger than another does little harm, and may be right.
    pub fn leaves_out(&mut self, chunk: &Chunk, event: Value, budget: &mut Budget) -> Result<bool> {
        let (thread, sample @ (_, weight)) = parts(chunk, event, budget)?;
        let is_backlog = self.is_late == Some(true)
            && self.firsts.get(&thread) == Some(&sample)
            && weight > self.largest;
        self.left_out_bytes =
            self.left_out_bytes.saturating_add(if is_backlog { weight } else { 0 });
        Ok(is_backlog)
    }
}
