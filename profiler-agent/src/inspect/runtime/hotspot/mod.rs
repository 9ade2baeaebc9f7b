//! The HotSpot JVM, read from outside with no flags and no attach.

mod code;
mod flow;
mod frames;
mod framework;
pub mod heap;
mod lines;
mod locks;
mod own_threads;
mod symbols;
mod tables;
mod threads;
mod waits;

use std::sync::Arc;

use profiler_common::identity::{ProcessId, Subject};
use profiler_common::memory::JavaAllocation;
use profiler_common::record::{Parked, WholeName};
use profiler_common::runtime::{Description, JvmDescription};
use profiler_model::{Labels, labels};
use profiler_unwind::Frame;
use rustc_hash::FxHashMap;

use self::frames::Frames;
pub use self::frames::UNREAD;
pub use self::framework::{Framework, JavaThread, Study};
use self::heap::Heap;
use self::locks::Locks;
use self::symbols::Symbols;
use self::tables::Tables;
use self::threads::{Threads, was_announced};
use self::waits::JavaWaits;
pub use self::waits::{is_held_for_gc, is_java};
use super::{
    Attachment, Context, FrameNames, FrameSource, JobSource, LockSource, Refusal, Runtime,
    RuntimeLock, ThreadSource,
};
use crate::facts::{JobReport, Stack, Task};
use crate::inspect::files::Library;
use crate::inspect::memory::ProcessMemory;
use crate::time::Moment;

/// How the names of the JVM's own threads start. `VM Thread` does the collecting of the serial collector.
const ROLES: [(&str, &[&str]); 2] = [
    (
        labels::role::GC,
        &[
            "GC Thread",
            "G1 ",
            "VM Thread",
            "Shenandoah",
            "ZWorker",
            "ZDriver",
            "ZDirector",
            "ZUn",
            "ZStat",
            "XWorker",
            "XDriver",
            "XDirector",
            "XUn",
            "XStat",
            "ParGC",
            "CMS ",
            "GC task thread",
            "Gang worker",
            "Concurrent Mark-Sweep",
            "String Deduplication",
        ],
    ),
    (labels::role::JIT, &["C1 CompilerThre", "C2 CompilerThre", "JVMCI", "Sweeper thread"]),
];

const LONGEST_COMM: usize = 15;

fn role_of(name: &str) -> Option<&'static str> {
    let has = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    ROLES.iter().find(|(_, starts)| has(starts)).map(|(role, _)| *role)
}

struct Jvm {
    description: JvmDescription,
    frames: Frames,
    heap: Heap,
    threads: Threads,
    /// Tables that lack these cost only the holders.
    locks: Option<Locks>,
    /// In JDK 8, the names of the collector's threads by their ids.
    collectors: FxHashMap<u32, String>,
    frameworks: Vec<Box<dyn Framework>>,
}

pub fn attach(
    process: ProcessId,
    library: &Library,
    now: Moment,
    frameworks: Vec<Box<dyn Framework>>,
) -> Attachment {
    let tables = Tables::read(ProcessMemory { tid: process.pid }, library)?;
    let symbols = Symbols::new(&tables)?;
    let (heap, threads) = (Heap::new(&tables, symbols)?, Threads::new(&tables, now)?);
    let (thread, names) = threads
        .all(&|_| false)
        .values()
        .take(8)
        .find_map(|&thread| Some((thread, heap.name_path(thread)?)))
        .ok_or(Refusal::NotYet)?;
    // Only now that it has threads is the JVM done with moving the interpreter's end.
    let hotspot = code::describe(&tables)?;
    let collectors = own_threads::names(&tables, &threads)?;
    let locks = match Locks::new(&tables, &heap, &names, thread) {
        Err(Refusal::NotYet) => return Err(Refusal::NotYet),
        locks => locks.ok(),
    };
    let allocation = allocation(&tables).unwrap_or_default();
    Ok(Box::new(Jvm {
        description: JvmDescription {
            hotspot,
            names,
            threads: threads.list,
            allocation,
            ..Default::default()
        },
        locks,
        frames: Frames::new(&tables, hotspot, symbols, allocation)?,
        heap,
        threads,
        collectors,
        frameworks,
    }))
}

/// Tables that lack these cost only the allocations.
fn allocation(tables: &Tables) -> Result<JavaAllocation, Refusal> {
    let buffer = tables.place(&["Thread::_tlab"])?;
    let [start, top, end] = ["start", "top", "end"].map(|it| {
        Ok(buffer.wrapping_add(tables.place(&[&format!("ThreadLocalAllocBuffer::_{it}")])?))
    });
    Ok(JavaAllocation {
        counter: tables.place(&["Thread::_allocated_bytes"])?,
        start: start?,
        top: top?,
        end: end?,
        handles: tables.place(&["JavaThread::_active_handles", "Thread::_active_handles"])?,
    })
}

impl Runtime for Jvm {
    fn frames(&mut self) -> &mut dyn FrameSource {
        self
    }

    fn threads(&mut self) -> Option<&mut dyn ThreadSource> {
        Some(self)
    }

    fn job(&mut self) -> Option<&mut dyn JobSource> {
        Some(self)
    }

    fn locks(&mut self) -> Option<&mut dyn LockSource> {
        Some(self)
    }

    fn due(&self) -> Option<Moment> {
        self.threads.due()
    }

    fn advance(&mut self, context: &Context) {
        let metrics = context.metrics;
        self.threads.advance(&self.heap, context, |thread| {
            // A thread belongs to one framework at most, and the others are done with it at once.
            let outcomes = self.frameworks.iter_mut().map(|it| it.study(thread, metrics));
            outcomes.min().unwrap_or(Study::Done)
        });
    }

    fn refresh(&mut self, now: Moment) {
        self.threads.refresh(now);
        self.locks.iter_mut().for_each(Locks::refresh);
    }

    fn forget_before(&mut self, time: Moment, context: &Context) {
        self.threads.forget_before(time, context);
        self.frames.tidy();
        self.heap.tidy();
        for framework in &mut self.frameworks {
            framework.tidy(&|thread| self.threads.is_remembered(thread));
        }
    }
}

impl FrameSource for Jvm {
    fn names(&mut self, frame: Frame, now: Moment) -> Option<FrameNames> {
        self.frames.names(frame, now)
    }

    fn describe(&self, description: &mut Description) {
        let locks = self.locks.as_ref().map(|it| it.description).unwrap_or_default();
        description.jvm = JvmDescription { locks, ..self.description };
    }
}

impl LockSource for Jvm {
    fn awaited(&mut self, subject: &Subject, _: &Parked, _: Moment) -> Option<RuntimeLock> {
        let thread = (&subject.process, self.threads.address(subject)?);
        self.locks.as_mut()?.awaited(thread, (&self.heap, &self.threads, &self.description.names))
    }

    fn class(&mut self, bits: u64) -> Option<(Arc<str>, bool)> {
        self.locks.as_mut()?.class(bits, &self.heap)
    }
}

impl ThreadSource for Jvm {
    fn observe(&mut self, subject: &Subject, now: Moment) {
        self.threads.observe(subject, now);
    }

    fn retire(&mut self, subject: &Subject, has_departed: bool, context: &Context) {
        self.threads.retire(subject, has_departed, context);
    }

    fn take_name(&mut self, name: &WholeName, now: Moment) {
        self.threads.take_name(name, now);
    }

    fn is_reading(&self) -> bool {
        self.threads.is_reading()
    }

    fn task(&self, subject: &Subject) -> Option<Task> {
        let name = self.threads.name(subject);
        let known = name.and_then(|name| {
            self.frameworks.iter().find_map(|framework| {
                if was_announced(name, subject) {
                    framework.task(subject, name)
                } else {
                    framework.unannounced_task(subject, name)
                }
            })
        });
        let whole = name.or_else(|| self.collectors.get(&subject.own_tid).map(String::as_str));
        let is_known = known.is_some();
        let mut task = known
            .unwrap_or_else(|| whole.map_or_else(|| Task::of_comm(&subject.comm), Task::named));
        task.is_cut = whole.is_none() && subject.comm.bytes().len() == LONGEST_COMM;
        if let Some(role) = role_of(&task.name)
            .filter(|role| task.labels.is_empty() && (name.is_none() || *role == labels::role::JIT))
        {
            task.labels.set(labels::ROLE, role);
        } else if !is_known {
            self.frameworks.iter().for_each(|it| it.adopt(subject, &mut task, name.is_some()));
        }
        task.readers.push(Arc::new(JavaWaits));
        Some(task)
    }
}

impl JobSource for Jvm {
    fn note_wait(&mut self, subject: &Subject, start: Moment, stack: &Stack) {
        self.frameworks.iter_mut().for_each(|it| it.note_wait(subject, start, stack));
    }

    fn note_retirement(&mut self, subject: &Subject, at: Moment) {
        let name = self.threads.name(subject).filter(|name| was_announced(name, subject));
        self.frameworks.iter_mut().for_each(|it| it.note_retirement(subject, name, at));
    }

    fn end_window(&mut self, end: Moment) -> Vec<JobReport> {
        self.frameworks.iter_mut().flat_map(|it| it.end_window(end)).collect()
    }

    fn application(&self) -> Option<&Labels> {
        self.frameworks.iter().find_map(|framework| framework.application())
    }

    fn misunderstanding(&self) -> Option<String> {
        self.frameworks.iter().find_map(|framework| framework.misunderstanding())
    }
}
