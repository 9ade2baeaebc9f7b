//! How a chunk's samples were taken. One class of event stands for CPU time or for any time, at a period that only
//! the recording's settings give.

use super::chunk::{Chunk, Value};
use crate::{
    ProfileType,
    import::{
        Budget, Result,
        recording::{imported, wall},
    },
};

pub const EXECUTION: &str = "jdk.ExecutionSample";
const MILLI: u64 = 1_000_000;
/// async-profiler's events that measure CPU time.
const CPU_EVENTS: [&str; 5] = ["cpu", "itimer", "ctimer", "cpu-clock", "task-clock"];

#[derive(Default)]
pub struct Sampling {
    /// The JDK's periods in nanoseconds, each with the tick from which it holds.
    periods: Vec<(u64, u64)>,
    /// What async-profiler sampled, if it wrote the chunk.
    event: Option<String>,
    /// Its periods, where 0 stands for the default.
    interval: Option<u64>,
    wall: Option<u64>,
}

/// `20 ms`, in nanoseconds.
fn period(text: &str) -> Option<u64> {
    let period = humantime::parse_duration(&text.replace(' ', "")).ok()?;
    period.as_nanos().try_into().ok().filter(|&nanos| nanos > 0)
}

impl Sampling {
    /// Takes note of an event `jdk.ActiveSetting`.
    pub fn set(&mut self, chunk: &Chunk, event: Value, budget: &mut Budget) -> Result<()> {
        let [start, of, name, value] =
            chunk.get(event, ["startTime", "id", "name", "value"], budget)?;
        let of = chunk.classes.get(&of.number()).map_or("", |class| &class.name);
        match (of, &*chunk.text(name, budget)?, chunk.text(value, budget)?) {
            (EXECUTION, "period", value) => {
                budget.hold(1)?;
                self.periods.extend(period(&value).map(|nanos| (start.number(), nanos)));
            }
            (EXECUTION, "interval", value) => self.interval = value.parse().ok(),
            (EXECUTION, "wall", value) => self.wall = value.parse().ok(),
            ("jdk.ActiveRecording", "event", value) => self.event = Some(value.into_owned()),
            _ => {}
        }
        Ok(())
    }

    /// A chunk that has no settings goes on as the one before it ended.
    pub fn after(mut self, mut before: Self) -> Self {
        self.periods.sort_unstable();
        before.periods.drain(..before.periods.len().saturating_sub(1));
        if self.periods.is_empty() && !self.is_async_profiler() { before } else { self }
    }

    pub fn is_async_profiler(&self) -> bool {
        self.event.is_some() || self.interval.is_some()
    }

    /// The time between async-profiler's samples of any thread.
    pub fn wall_period(&self) -> u64 {
        self.wall.or(self.interval).filter(|&nanos| nanos > 0).unwrap_or(50 * MILLI)
    }

    /// The type of an [`EXECUTION`], and its value if the settings give one.
    pub fn measure(&self, ticks: u64, state: &str) -> (ProfileType, Option<u64>) {
        if !self.is_async_profiler() {
            let at = self.periods.partition_point(|&(from, _)| from <= ticks).saturating_sub(1);
            return (ProfileType::OnCpu, self.periods.get(at).map(|&(_, nanos)| nanos));
        }
        let event = self.event.as_deref().filter(|it| !it.is_empty()).unwrap_or("cpu");
        // With both clocks on, the CPU's samples are those without a state.
        if event == "wall" || (self.wall.is_some() && state != "STATE_DEFAULT") {
            (wall(), Some(self.wall_period()))
        } else if CPU_EVENTS.contains(&event) {
            (ProfileType::OnCpu, Some(self.interval.filter(|&it| it > 0).unwrap_or(10 * MILLI)))
        } else {
            (imported(["perf", "samples", "count", event, "count"]), Some(1))
        }
    }
}
