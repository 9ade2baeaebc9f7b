//! What the agent counts about itself. Counting takes no lock.

use std::sync::atomic::{AtomicU64, Ordering};

use profiler_common::control::Loss;
use profiler_unwind::End;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

/// Something that the agent had to do without.
#[derive(Clone, Copy, Debug)]
pub enum Lost {
    Sample,
    StackCopy,
    Reading,
    Thread,
    RulesLate,
    RulesFull,
    FilesFull,
    ThresholdsFull,
}

/// The label and the log text of each [`Lost`], in order.
const LOSSES: [(&str, &str); 8] = [
    ("ring_full", "samples, as the ring buffer was full; totals are unaffected. Raise --ring-size"),
    (
        "copy_ring_full",
        "stack copies, as the ring buffer was full, so those stacks are truncated. Raise --ring-size",
    ),
    (
        "reading_ring_full",
        "last readings of threads, as the ring buffer was full; up to a window of their time is missing. Raise --ring-size",
    ),
    ("thread_memory", "new threads, as the kernel had no memory for their clocks"),
    ("rules_late", "ends of stacks, as their unwind rules were not ready in time"),
    ("rules_full", "files' unwind rules, as there was no room for them. Raise --rule-memory"),
    ("files_full", "known files, as too many are in use; they are opened again when needed"),
    (
        "thresholds_full",
        "raised off-CPU thresholds, as too many processes have one; the budget may be exceeded",
    ),
];

impl From<Loss> for Lost {
    fn from(loss: Loss) -> Self {
        match loss {
            Loss::Sample => Self::Sample,
            Loss::StackCopy => Self::StackCopy,
            Loss::Reading => Self::Reading,
            Loss::Thread => Self::Thread,
        }
    }
}

/// Why a process or a task has fewer names than it could.
#[derive(Clone, Copy, Debug)]
pub enum Fallback {
    UnknownJvm,
    FlinkFields,
}

/// What became of an attempt to send a batch.
#[derive(Clone, Copy, Debug)]
pub enum Delivery {
    Sent,
    Retried,
    Refused,
    Dropped,
}

/// Whether a frame got a name, and if not, why.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Naming {
    Named,
    NoSymbol,
    BadFile,
    NoFile,
}

pub struct Metrics {
    registry: Registry,
    samples: [Counter; 2],
    stacks: [Counter; End::ALL.len()],
    frames: [Counter; 4],
    lost: [Counter; LOSSES.len()],
    logged: [AtomicU64; LOSSES.len()],
    batches: [Counter; 4],
    fallbacks: [Counter; 2],
    windows: Counter,
    threads: Gauge,
    files: Gauge,
    rule_bytes: Gauge,
    spool_bytes: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("profiler_agent");
        let ends = End::ALL.map(|end| match end {
            End::Root => "whole",
            End::TooDeep => "too_deep",
            End::RulesMissing => "rules_missing",
            End::Unmapped => "unmapped",
            End::Unreadable => "unreadable",
            End::Unsupported => "unsupported_rule",
            End::NoProgress => "no_progress",
            End::NoFramePointer => "no_frame_pointer",
        });
        let into = &mut registry;
        let windows = Counter::default();
        into.register("windows", "Windows closed", windows.clone());
        Self {
            samples: counters(
                into,
                "samples",
                "Samples taken in the kernel",
                "type",
                ["off_cpu", "on_cpu"],
            ),
            stacks: counters(into, "stacks", "User stacks, by how they end", "end", ends),
            frames: counters(
                into,
                "addresses",
                "User addresses looked up",
                "result",
                ["named", "no_symbol", "bad_file", "no_file"],
            ),
            lost: counters(
                into,
                "lost",
                "What the agent had to do without",
                "reason",
                LOSSES.map(|(label, _)| label),
            ),
            logged: Default::default(),
            batches: counters(
                into,
                "batches",
                "Attempts to send a batch",
                "result",
                ["sent", "retried", "refused", "dropped"],
            ),
            fallbacks: counters(
                into,
                "fallbacks",
                "Runtimes and tasks that were not understood",
                "reason",
                ["unknown_jvm", "flink_fields"],
            ),
            windows,
            threads: gauge(into, "threads", "Threads in scope"),
            files: gauge(into, "files", "Executables and libraries held"),
            rule_bytes: gauge(into, "rule_bytes", "Kernel memory in use for unwind rules"),
            spool_bytes: gauge(into, "spool_bytes", "Batches waiting to be sent"),
            registry,
        }
    }

    pub fn count_sample(&self, on_cpu: bool, end: End) {
        self.samples[usize::from(on_cpu)].inc();
        self.count_stack(end);
    }

    pub fn count_stack(&self, end: End) {
        self.stacks[end as usize].inc();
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

    /// How many stacks there were, and how many of them whole.
    pub fn stacks(&self) -> (u64, u64) {
        (self.stacks.iter().map(Counter::get).sum(), self.stacks[End::Root as usize].get())
    }

    pub fn set_code_size(&self, files: usize, rule_bytes: usize) {
        set(&self.files, files);
        set(&self.rule_bytes, rule_bytes);
    }

    pub fn set_spool_size(&self, bytes: u64) {
        set(&self.spool_bytes, bytes);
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

    /// In the OpenMetrics text format.
    pub fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

fn counters<const N: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    label: &'static str,
    values: [&'static str; N],
) -> [Counter; N] {
    let family = Family::<[(&str, &str); 1], Counter>::default();
    registry.register(name, help, family.clone());
    values.map(|value| family.get_or_create(&[(label, value)]).clone())
}

fn gauge(registry: &mut Registry, name: &str, help: &str) -> Gauge {
    let gauge = Gauge::default();
    registry.register(name, help, gauge.clone());
    gauge
}

fn set(gauge: &Gauge, value: impl TryInto<i64>) {
    gauge.set(value.try_into().unwrap_or(i64::MAX));
}
