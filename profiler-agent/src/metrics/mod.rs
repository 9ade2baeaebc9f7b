//! What the agent counts about itself. Counting takes no lock.

mod losses;
mod ring;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use profiler_common::record::kind;
use profiler_service::metrics::{
    Counter, Gauge, Histogram, Probe, Queue, Queues, Registry, Workers, encode, labelled, set,
    single,
};
use profiler_unwind::End;

use self::losses::{LOSSES, LOST_BATCHES};
pub use self::losses::{Lost, Tally};
use crate::health::Health;

/// What went wrong with the state folder.
#[derive(Clone, Copy, Debug)]
pub enum StateFailure {
    Deleted,
    Unwritable,
}

/// Why a process or a task has fewer names than it could.
#[derive(Clone, Copy, Debug)]
pub enum Fallback {
    UnknownJvm,
    UnknownPython,
    PerfMap,
    FlinkFields,
}

/// What became of an attempt to send a batch.
#[derive(Clone, Copy, Debug)]
pub enum Delivery {
    Sent,
    Retried,
    /// The server does not take the token. The batch is kept.
    Denied,
    /// It is too large, and its halves take its place.
    Split,
    Refused,
    Dropped,
    Damaged,
    Missing,
    /// It was held for a pod that never became known.
    Expired,
}

/// The label of each [`Delivery`], in order.
const DELIVERIES: [&str; 9] =
    ["sent", "retried", "denied", "split", "refused", "dropped", "damaged", "missing", "expired"];

/// Whether a frame got a name, and if not, why.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Naming {
    Named,
    NoSymbol,
    BadFile,
    NoFile,
}

pub struct Metrics {
    pub health: Health,
    registry: Registry,
    longest_walks: [Gauge<f64, AtomicU64>; 4],
    copied_bytes: Gauge,
    stalled: Gauge,
    samples: [Counter; 4],
    watching: Counter<f64, AtomicU64>,
    stacks: [Counter; End::ALL.len()],
    frames: [Counter; 4],
    lost: [Counter; LOSSES.len()],
    logged: [AtomicU64; LOSSES.len()],
    batches: [Counter; 9],
    state_failures: [Counter; 2],
    fallbacks: [Counter; 4],
    windows: Counter,
    threads: Gauge,
    deadlocks: Gauge,
    thinning: Gauge,
    files: Gauge,
    rule_bytes: Gauge,
    spool_bytes: Gauge,
    spool_capacity: Gauge,
    ring_bytes: Probe,
    ring_capacity: Gauge,
    /// From the kernel's taking a sample to the collector's reading it.
    pub ring_wait: Histogram,
    /// Files whose rules are yet to be built: the small ones, the large ones, and those with much undescribed code.
    pub rule_queues: [Queue; 3],
    /// Processes that wait for an inspector.
    pub inspection_queue: Queue,
    pub inspectors: Workers,
    pub naming_queue: Queue,
    pub spool_queue: Queue,
    pub held_queue: Queue,
    pub collector: Workers,
    pub rule_builders: Workers,
    pub namer: Workers,
    pub upload_time: Histogram,
}

const SAMPLES: [&str; 4] = ["off_cpu", "on_cpu", "alloc", "faults"];

/// How many inspectors may use a CPU at a time.
pub fn inspectors_at_once() -> u32 {
    static CPUS: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    u32::try_from(*CPUS / 16).unwrap_or(0).clamp(2, 8)
}

fn label_of(end: End) -> &'static str {
    match end {
        End::Root => "whole",
        End::TooDeep => "too_deep",
        End::RulesMissing => "rules_missing",
        End::Unmapped => "unmapped",
        End::Unreadable => "unreadable",
        End::Unsupported => "unsupported_rule",
        End::NoProgress => "no_progress",
        End::NoFramePointer => "no_frame_pointer",
    }
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("profiler_agent");
        let ends = End::ALL.map(label_of);
        let into = &mut registry;
        let queues = Queues::register(into);
        let [collector, inspectors, rule_builders, namer] = Workers::register(
            into,
            [("collector", 1), ("inspectors", inspectors_at_once()), ("rules", 4), ("namer", 1)],
        );
        let thinning: Gauge = single(
            into,
            "thinning",
            "One sample in so many is taken, to stay within the CPU budget",
        );
        thinning.set(1);
        Self {
            health: Health::new(),
            thinning,
            longest_walks: labelled(
                into,
                "longest_walk_seconds",
                "The longest that the kernel programs took over one stack",
                "type",
                SAMPLES,
            ),
            copied_bytes: single(
                into,
                "volume_bytes",
                "Memory that holds copies of binaries on volumes",
            ),
            stalled: single(
                into,
                "stalled_workers",
                "Workers that wait for a mount or a process which does not answer",
            ),
            inspection_queue: queues.add("inspection"),
            inspectors,
            watching: single(
                into,
                "watching_seconds",
                "CPU time that finding allocations has cost the programs and the agent",
            ),
            samples: labelled(into, "samples", "Samples taken in the kernel", "type", SAMPLES),
            stacks: labelled(into, "stacks", "User stacks, by how they end", "end", ends),
            frames: labelled(
                into,
                "addresses",
                "User addresses looked up",
                "result",
                ["named", "no_symbol", "bad_file", "no_file"],
            ),
            lost: labelled(
                into,
                "lost",
                "What the agent had to do without",
                "reason",
                LOSSES.map(|(label, _)| label),
            ),
            logged: Default::default(),
            batches: labelled(into, "batches", "Attempts to send a batch", "result", DELIVERIES),
            state_failures: labelled(
                into,
                "state_failures",
                "Failures of the state folder",
                "reason",
                ["deleted", "unwritable"],
            ),
            fallbacks: labelled(
                into,
                "fallbacks",
                "Runtimes and tasks that were not understood",
                "reason",
                ["unknown_jvm", "unknown_python", "perf_map", "flink_fields"],
            ),
            windows: single(into, "windows", "Windows closed"),
            threads: single(into, "threads", "Threads in scope"),
            deadlocks: single(
                into,
                "deadlocks",
                "Cycles of threads that waited for each other's locks as the last window closed",
            ),
            files: single(into, "files", "Executables and libraries held"),
            rule_bytes: single(into, "rule_bytes", "Kernel memory in use for unwind rules"),
            spool_bytes: single(into, "spool_bytes", "Batches that are held or wait to be sent"),
            spool_capacity: single(into, "spool_capacity_bytes", "The most that the spool holds"),
            ring_bytes: single(into, "ring_bytes", "Records waiting in the ring buffer"),
            ring_capacity: single(into, "ring_capacity_bytes", "The size of the ring buffer"),
            ring_wait: queues.add_wait("ring"),
            rule_queues: ["rules_small", "rules_large", "rules_undescribed"]
                .map(|name| queues.add(name)),
            naming_queue: queues.add("naming"),
            spool_queue: queues.add("spool"),
            held_queue: queues.add("held"),
            collector,
            rule_builders,
            namer,
            upload_time: single(into, "upload_seconds", "Time that attempts to send a batch took"),
            registry,
        }
    }

    /// For the metrics of parts that are not always in use.
    pub fn registry(&mut self) -> &mut Registry {
        &mut self.registry
    }

    /// `walk` is how long the kernel took over it.
    pub fn count_sample(&self, kind: u64, walk: Duration) {
        let index = match kind {
            kind::ON_CPU => 1,
            kind::ALLOCATION | kind::OBJECT => 2,
            kind::FAULT => 3,
            _ => 0,
        };
        self.samples[index].inc_by((kind != kind::WAIT_STARTED).into());
        let longest = &self.longest_walks[index];
        longest.set(longest.get().max(walk.as_secs_f64()));
    }

    pub fn memory_samples(&self) -> u64 {
        self.samples[2..].iter().map(Counter::get).sum()
    }

    pub fn count_watching(&self, cost: Duration) {
        self.watching.inc_by(cost.as_secs_f64());
    }

    pub fn count_stack(&self, user_end: Option<End>) {
        if let Some(end) = user_end {
            self.stacks[end as usize].inc();
        }
    }

    pub fn count_address(&self, naming: Naming) {
        self.frames[naming as usize].inc();
    }

    pub fn count_batch(&self, delivery: Delivery) {
        self.batches[delivery as usize].inc();
    }

    pub fn fall_back(&self, fallback: Fallback) {
        self.fallbacks[fallback as usize].inc();
    }

    pub fn lose(&self, what: Lost, count: u64) {
        self.lost[what as usize].inc_by(count);
    }

    pub fn fail_state(&self, failure: StateFailure) {
        self.state_failures[failure as usize].inc();
    }

    /// Every kind of loss, always in one order.
    pub fn losses(&self) -> Vec<Tally> {
        let batches = LOST_BATCHES.into_iter().zip(&self.batches[Delivery::Refused as usize..]);
        let state = (
            ("state_deleted", "state folders, as they were deleted"),
            &self.state_failures[StateFailure::Deleted as usize],
        );
        let all = LOSSES.into_iter().zip(&self.lost).chain(batches).chain([state]);
        all.map(|((reason, text), counter)| Tally { reason, text, count: counter.get() }).collect()
    }

    /// How many stacks there were, and how many of them whole.
    pub fn stacks(&self) -> (u64, u64) {
        (self.stacks.iter().map(Counter::get).sum(), self.stacks[End::Root as usize].get())
    }

    pub fn set_code_size(&self, files: usize, rule_bytes: usize, copied_bytes: u64) {
        set(&self.copied_bytes, copied_bytes);
        set(&self.files, files);
        set(&self.rule_bytes, rule_bytes);
    }

    pub fn set_deadlocks(&self, count: usize) {
        set(&self.deadlocks, count);
    }

    pub fn set_stalled(&self, workers: usize) {
        set(&self.stalled, workers);
    }

    pub fn set_spool_size(&self, bytes: u64, capacity: u64) {
        set(&self.spool_bytes, bytes);
        set(&self.spool_capacity, capacity);
    }

    pub fn watch_ring(&self, ring: BorrowedFd<'_>, capacity: u64) -> io::Result<()> {
        let positions = ring::Positions::map(ring)?;
        self.ring_bytes.attach(move || positions.unread_bytes());
        set(&self.ring_capacity, capacity);
        Ok(())
    }

    pub fn set_thinning(&self, thinning: u32) {
        self.thinning.set(thinning.into());
    }

    pub fn thinning(&self) -> i64 {
        self.thinning.get()
    }

    pub fn count_window(&self) {
        self.windows.inc();
    }

    /// Logs what was lost since the last window.
    pub fn report_window(&self, threads: usize) {
        set(&self.threads, threads);
        for ((counter, logged), (_, text)) in self.lost.iter().zip(&self.logged).zip(LOSSES) {
            let total = counter.get();
            let new = total - logged.swap(total, Ordering::Relaxed);
            if new > 0 {
                tracing::warn!("lost {new} {text}");
            }
        }
    }

    /// The answer to a scrape.
    pub fn encode(&self) -> String {
        encode(&self.registry)
    }
}
