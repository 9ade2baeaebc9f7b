//! The ways in which the agent loses something, and what it says of each.

use profiler_common::control::Loss;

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
    RuntimesFull,
    JavaThreadsFull,
    JavaNamesFull,
    PoliciesFull,
    FineTimer,
    VolumeMemory,
    Uninspected,
    Watchpoint,
}

/// The label and the log text of each [`Lost`], in order.
pub const LOSSES: [(&str, &str); 16] = [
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
    (
        "runtimes_full",
        "runtimes' frames in processes' samples, as too many processes have a runtime; totals are unaffected",
    ),
    ("java_threads_full", "Java threads' names at their renames, as there are too many threads"),
    ("java_names_full", "whole names of Java threads, as there were too many in a window"),
    (
        "focus_full",
        "threads' finer sampling, as captures have too many threads; totals are unaffected",
    ),
    (
        "fine_timer",
        "captures' faster on-CPU sampling, as their timer did not start; the agent's log says why",
    ),
    (
        "volume_memory",
        "names and rules of binaries on volumes, as there was no room to copy them. Raise --volume-memory",
    ),
    (
        "uninspected",
        "details of stacks, as their processes were not inspected in time; totals are unaffected",
    ),
    (
        "watchpoint",
        "turns at watching threads' allocations, as a debugger holds their watchpoints; totals are unaffected",
    ),
];

/// The label and the text of each way to lose a batch, in the order of [`Delivery`](super::Delivery).
pub const LOST_BATCHES: [(&str, &str); 5] = [
    ("batch_refused", "batches, as the server refused them; its log and the agent's say why"),
    ("batch_dropped", "batches, as the spool was full. Reach the server, or raise --spool-size"),
    ("batch_damaged", "batches, as their files were damaged"),
    ("batch_missing", "batches, as they were deleted from the state folder"),
    ("batch_expired", "held batches, as the API server never told of their pods. Check --node"),
];

/// How often something was lost for one reason.
pub struct Tally {
    pub reason: &'static str,
    /// It follows the words "lost" and a number.
    pub text: &'static str,
    pub count: u64,
}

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
