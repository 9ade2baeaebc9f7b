//! Reads recordings of Java Flight Recorder, as the JDK, async-profiler and Datadog's profiler write them.

mod backlog;
mod bytes;
mod chunk;
mod contexts;
mod datadog;
mod metadata;
mod sampling;
mod stacks;

use std::{collections::BTreeMap, fmt};

use foldhash::HashMap;

use self::{
    backlog::{ALLOCATION, Backlog},
    chunk::{Chunk, Value},
    contexts::Contexts,
    datadog::{Clocks, Covered},
    sampling::{EXECUTION, Sampling},
    stacks::Stacks,
};
use super::{
    Budget, ImportError, Recording, Result, Settings,
    recording::{Recorder, Thread, imported, wall},
};
use crate::{Frame, FrameKind, FrameView, ProfileType, StackId};

/// The first bytes of every chunk.
pub const MAGIC: &[u8] = b"FLR\0";
const CPU_TIME: &str = "jdk.CPUTimeSample";
const LOST: &str = "jdk.CPUTimeSamplesLost";
const NEW_BUFFER: &str = "jdk.ObjectAllocationInNewTLAB";
const OUTSIDE_BUFFER: &str = "jdk.ObjectAllocationOutsideTLAB";
/// That of the JDK's default settings.
const USUAL_PERIOD_NANOS: u64 = 20_000_000;
/// The most classes of events that the note on unread ones lists.
const MAX_UNREAD: usize = 8;

fn damaged(reason: impl fmt::Display) -> ImportError {
    ImportError::Malformed(format!("this is not a whole, valid JFR recording: {reason}"))
}

/// What an event's class makes of it.
#[derive(Clone, Copy)]
enum Kind {
    Execution,
    CpuTime,
    /// CPU samples that the JVM had no room for, each of this many ticks.
    Lost(u64),
    WallClock,
    /// With the field that has the bytes.
    Allocation(&'static str),
    /// The index of its types in [`Reader::waits`].
    Wait(usize),
    DatadogCpu,
    DatadogWall,
    DatadogObject,
}

struct Reader<'a> {
    recorder: Recorder<'a>,
    contexts: Contexts<'a>,
    period_nanos: Option<u64>,
    sampling: Sampling,
    backlog: Backlog,
    /// By Datadog's profiler.
    covered: Covered,
    clocks: Clocks,
    wall: ProfileType,
    allocated: ProfileType,
    /// The count and the time of waits for monitors, and of parks.
    waits: [[ProfileType; 2]; 2],
    /// By the thread's name, the context and the span's name.
    threads: HashMap<(String, u64, u64), Thread>,
    unread: BTreeMap<String, u64>,
    has_jdk_samples: bool,
    assumes_period: bool,
}

/// Reads all chunks. `labels` is what the Java SDK sends with them, or empty.
pub fn read(
    mut bytes: &[u8],
    labels: &[u8],
    settings: &Settings,
    budget: &mut Budget,
) -> Result<Recording> {
    let waits = |family| {
        [["contentions", "count"], ["delay", "nanoseconds"]]
            .map(|[name, unit]| imported([family, name, unit, "contentions", "count"]))
    };
    let mut reader = Reader {
        contexts: Contexts::read(labels, budget)?,
        covered: Covered::of(bytes, budget)?,
        clocks: Clocks::default(),
        recorder: Recorder::new(settings, budget),
        period_nanos: settings.period_nanos,
        sampling: Sampling::default(),
        backlog: Backlog::default(),
        wall: wall(),
        allocated: imported(["memory", "alloc_space", "bytes", "space", "bytes"]),
        waits: ["mutex", "block"].map(waits),
        threads: HashMap::default(),
        unread: BTreeMap::new(),
        has_jdk_samples: false,
        assumes_period: false,
    };
    let (mut start, mut end) = (u64::MAX, 0);
    loop {
        let chunk = Chunk::read(&mut bytes, reader.recorder.budget)?;
        reader.add_chunk(&chunk)?;
        reader.recorder.budget.release();
        start = start.min(chunk.start_nanos);
        end = end.max(chunk.start_nanos.saturating_add(chunk.duration_nanos));
        if bytes.is_empty() {
            let notes = reader.notes();
            return reader.recorder.finish(end - start, notes);
        }
    }
}

impl Reader<'_> {
    fn add_chunk(&mut self, chunk: &Chunk) -> Result<()> {
        self.backlog.next_chunk();
        // Where two classes measure the same, the more exact one counts.
        let (mut sampling, mut cpu_ticks, mut has_buffers) =
            (Sampling::default(), None::<u64>, false);
        let mut clocks = Clocks::default();
        chunk.each_event(|class, event| {
            match class {
                "jdk.ActiveSetting" => sampling.set(chunk, event, self.recorder.budget)?,
                CPU_TIME => {
                    // A sample that came late has a multiple of the period.
                    let ticks =
                        chunk.get(event, ["samplingPeriod"], self.recorder.budget)?[0].number();
                    cpu_ticks = Some(cpu_ticks.map_or(ticks, |least| least.min(ticks)));
                }
                "jdk.JVMInformation" => self.backlog.see_jvm(chunk, event, self.recorder.budget)?,
                ALLOCATION => self.backlog.see(chunk, event, self.recorder.budget)?,
                NEW_BUFFER | OUTSIDE_BUFFER => has_buffers = true,
                _ => {}
            }
            clocks.see(chunk, class, event, self.recorder.budget)
        })?;
        self.sampling = sampling.after(std::mem::take(&mut self.sampling));
        self.clocks = clocks.sorted();

        let (mut stacks, mut threads) = (Stacks::new(chunk), HashMap::default());
        chunk.each_event(|class, event| {
            if self.covered.has(chunk, class, event, self.recorder.budget)? {
                self.leave_out(class);
                return Ok(());
            }
            let kind = match class {
                datadog::CPU if self.clocks.cpu.is_some() => Kind::DatadogCpu,
                datadog::WALL if self.clocks.wall.is_some() => Kind::DatadogWall,
                datadog::OBJECT => Kind::DatadogObject,
                EXECUTION if cpu_ticks.is_none() => Kind::Execution,
                CPU_TIME => Kind::CpuTime,
                LOST if cpu_ticks.is_some() => Kind::Lost(cpu_ticks.unwrap_or_default()),
                "profiler.WallClockSample" => Kind::WallClock,
                NEW_BUFFER => Kind::Allocation("tlabSize"),
                OUTSIDE_BUFFER => Kind::Allocation("allocationSize"),
                ALLOCATION if !has_buffers => {
                    if self.backlog.leaves_out(chunk, event, self.recorder.budget)? {
                        return Ok(());
                    }
                    Kind::Allocation("weight")
                }
                "jdk.JavaMonitorEnter" => Kind::Wait(0),
                "jdk.ThreadPark" => Kind::Wait(1),
                _ => {
                    self.leave_out(class);
                    return Ok(());
                }
            };
            let names = ["stackTrace", "sampledThread", "eventThread", "contextId", "spanName"];
            let [trace, sampled, own, context, span] =
                chunk.get(event, names, self.recorder.budget)?;
            let thread = if let Value::Nothing = sampled { own } else { sampled };
            let key = [thread, context, span].map(Value::number);
            let thread = match threads.get(&key) {
                Some(&known) => known,
                None => *threads.entry(key).or_insert(self.thread(chunk, thread, key[1], key[2])?),
            };
            let stack = if let Kind::Lost(_) = kind {
                let frame =
                    self.recorder.frame(FrameView::new(Frame::UNSAMPLED, FrameKind::Synthetic))?;
                self.recorder.stack(StackId::EMPTY, [frame])?
            } else {
                stacks.stack(trace, &mut self.recorder)?
            };
            for (measured, value) in self.measure(chunk, event, kind)?.into_iter().flatten() {
                self.recorder.add(thread, &measured, stack, value)?;
            }
            Ok(())
        })
    }

    fn thread(&mut self, chunk: &Chunk, thread: Value, context: u64, span: u64) -> Result<Thread> {
        let budget = &mut *self.recorder.budget;
        budget.hold(1)?;
        let [java, os] = chunk.get(thread, ["javaName", "osName"], budget)?;
        let java = chunk.text(java, budget)?;
        let name = if java.is_empty() { chunk.text(os, budget)? } else { java };
        let key = (name.into_owned(), context, span);
        if let Some(&known) = self.threads.get(&key) {
            return Ok(known);
        }
        let mut labels = self.contexts.labels(context, budget)?;
        labels.push(("span_name", self.contexts.string(span, budget)?));
        let thread = self.recorder.thread(&key.0, &labels)?;
        Ok(*self.threads.entry(key).or_insert(thread))
    }

    fn measure(
        &mut self,
        chunk: &Chunk,
        event: Value,
        kind: Kind,
    ) -> Result<[Option<(ProfileType, u64)>; 2]> {
        let budget = &mut *self.recorder.budget;
        let mut number = |name| {
            let number = chunk.get(event, [name], budget)?[0].number();
            // A clock that differs between CPUs can make a short wait negative.
            Ok::<_, ImportError>(if number.cast_signed() < 0 { 0 } else { number })
        };
        let measured = match kind {
            Kind::CpuTime => {
                (ProfileType::OnCpu, chunk.nanos(number("startTime")?, number("samplingPeriod")?))
            }
            Kind::Lost(ticks) => {
                (ProfileType::OnCpu, chunk.nanos(0, ticks).saturating_mul(number("lostSamples")?))
            }
            Kind::WallClock => {
                (self.wall.clone(), number("samples")?.saturating_mul(self.sampling.wall_period()))
            }
            Kind::Allocation(field) => (self.allocated.clone(), number(field)?),
            Kind::DatadogCpu => (
                ProfileType::OnCpu,
                number("weight")?.saturating_mul(self.clocks.cpu.unwrap_or_default()),
            ),
            Kind::DatadogWall => {
                let nanos = self.clocks.wall_nanos(chunk.time(number("startTime")?));
                (self.wall.clone(), number("weight")?.saturating_mul(nanos))
            }
            Kind::DatadogObject => {
                (self.allocated.clone(), datadog::allocated(chunk, event, budget)?)
            }
            Kind::Wait(index) => {
                let [count, time] = self.waits[index].clone();
                return Ok([
                    Some((count, 1)),
                    Some((time, chunk.nanos(number("startTime")?, number("duration")?))),
                ]);
            }
            Kind::Execution => {
                let [start, state] = chunk.get(event, ["startTime", "state"], budget)?;
                let (measured, value) =
                    self.sampling.measure(start.number(), &chunk.text(state, budget)?);
                let value = value.or(self.period_nanos);
                self.has_jdk_samples |= !self.sampling.is_async_profiler();
                self.assumes_period |= value.is_none();
                (measured, value.unwrap_or(USUAL_PERIOD_NANOS))
            }
        };
        Ok([Some(measured), None])
    }

    /// Counts the events that one might look for in a profile.
    fn leave_out(&mut self, class: &str) {
        const OTHERS: [&str; 7] = [
            LOST,
            NEW_BUFFER,
            OUTSIDE_BUFFER,
            "profiler.LiveObject",
            "profiler.Malloc",
            "datadog.HeapLiveObject",
            "datadog.NativeMemoryAllocation",
        ];
        if let Some(count) = self.unread.get_mut(class) {
            *count += 1;
        } else if (class.ends_with("Sample") || OTHERS.contains(&class))
            && self.unread.len() < MAX_UNREAD
        {
            self.unread.insert(class.to_owned(), 1);
        }
    }

    fn notes(&self) -> Vec<String> {
        let unread: Vec<_> =
            self.unread.iter().map(|(class, count)| format!("{count} {class}")).collect();
        let backlog = self.backlog.left_out_bytes;
        let notes = [
            (
                self.has_jdk_samples,
                "on_cpu: the JDK samples only Java code, and five threads at a time, so the program may have used more",
            ),
            (
                self.assumes_period,
                "on_cpu: the recording has no period, so 50 samples a second are assumed; sampleRate gives another rate",
            ),
            (
                backlog > 0,
                &format!(
                    "{backlog} bytes in threads' first samples are left out, as the JDK counts in those all from before the recording"
                ),
            ),
            (!unread.is_empty(), &format!("these events are left out: {}", unread.join(", "))),
        ];
        notes.into_iter().filter(|it| it.0).map(|it| it.1.to_owned()).collect()
    }
}
