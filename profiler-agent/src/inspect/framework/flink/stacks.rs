//! What a stack says that Flink is doing, and what it waits for.

use profiler_model::labels::{ACTIVITY, activity};

use crate::facts::{Parts, StackReader, Verdict, WaitReason};
use crate::inspect::framework::frames::{TAKING_WORK, has, is_all_read, mentions};
use crate::inspect::runtime::hotspot::{is_held_for_gc, is_java};

/// An operator that yields runs mails, which may be any operator's.
pub const MAIL: &str = "org.apache.flink.streaming.runtime.tasks.mailbox.Mail.run";
/// Only an operator with keys has these.
pub static STATE: Parts = Parts::new(&[
    "org.rocksdb.",
    "org.forstdb.",
    ".flink.state.",
    ".flink.contrib.streaming.state.",
    ".flink.runtime.state.heap.",
    ".flink.runtime.asyncprocessing.AsyncExecutionController.",
]);
const FIRING_TIMERS: [&str; 3] = [".onProcessingTime", ".onEventTime", ".onTimer"];

const IN_MAILBOX: &str = ".MailboxProcessor.processMailsWhenDefaultActionUnavailable";
const TAKING_MAIL: &str = ".TaskMailboxImpl.take";
/// A record that needs another buffer blocks for it, and a fetcher blocks when its queue is full.
const WAITING_FOR_ROOM: [&str; 4] = [
    ".LocalBufferPool.requestMemorySegmentBlocking",
    ".LocalBufferPool.requestBufferBuilderBlocking",
    ".FutureCompletingBlockingQueue.waitOnPut",
    ".Handover.produce",
];
/// The last is Kafka's long poll, in which a fetcher spends the time that there is nothing to fetch.
const WAITING_FOR_WORK: [&str; 6] = [
    TAKING_WORK,
    ".SplitFetcher.getNextTaskUnsafe",
    ".ChannelStateWriteRequestExecutorImpl.waitAndTakeUnsafe",
    ".PrioritizedDeque.take",
    TAKING_MAIL,
    ".kafka.common.network.Selector.select",
];
/// The legacy Kafka source waits here for its consumer thread, and a task of a batch for its input.
const TAKING_RECORDS: [&str; 2] = [".Handover.pollNext", ".SingleInputGate.getChannel"];
const CHECKPOINTING: [&str; 2] = [
    ".SubtaskCheckpointCoordinatorImpl.checkpointState",
    ".SubtaskCheckpointCoordinatorImpl.notifyCheckpointComplete",
];
/// The operators' queues of requests in flight, and the one of the sinks that are built on `AsyncSinkWriter`.
static WAITING_FOR_ANSWERS: Parts = Parts::new(&[
    ".operators.async.",
    ".TableKeyedAsyncWaitOperator.",
    ".StreamingDeltaJoinOperator.",
    ".AsyncSinkWriter.",
]);
static WAITING_FOR_PYTHON: Parts = Parts::new(&["PythonFunctionRunner."]);
static SERIALIZING: Parts =
    Parts::new(&["Serializer.", "Deserializer.", "RecordWriter.serializeRecord", ".kryo."]);
/// What these call back is the user's code, and not theirs.
const LIBRARIES: [&str; 12] = [
    "java.",
    "jdk.",
    "sun.",
    "scala.",
    "org.apache.flink.",
    "org.rocksdb.",
    "org.forstdb.",
    "com.esotericsoftware.",
    "com.twitter.chill.",
    "org.objenesis.",
    "org.apache.avro.",
    "com.google.protobuf.",
];

fn after_last<'a>(frames: &'a [&'a str], is_it: impl Fn(&str) -> bool) -> &'a [&'a str] {
    &frames[frames.iter().rposition(|frame| is_it(frame)).map_or(0, |index| index + 1)..]
}

fn is_setting_up(frames: &[&str]) -> bool {
    has(frames, &[".StreamTask.restore", ".StreamTask.cleanUp"])
        || (has(frames, &[".taskmanager.Task.run"])
            && !has(frames, &[".Task.restoreAndInvoke"])
            && is_all_read(frames))
}

fn activity_of(frames: &[&str]) -> Option<&'static str> {
    let mail = after_last(frames, |frame| frame == MAIL);
    let is_users =
        |frame: &str| is_java(frame) && !LIBRARIES.iter().any(|it| frame.starts_with(it));
    let flinks = after_last(mail, is_users);
    let kinds = [
        (activity::SETUP, is_setting_up(frames)),
        (activity::CHECKPOINT, has(mail, &CHECKPOINTING)),
        (activity::STATE, mentions(flinks, &STATE)),
        (activity::SERIALIZATION, mentions(flinks, &SERIALIZING)),
        (activity::TIMER, has(mail, &FIRING_TIMERS)),
    ];
    kinds.into_iter().find_map(|(activity, is_it)| is_it.then_some(activity))
}

/// For the thread that runs a task's chain.
pub struct TaskStacks {
    /// How the wait in the mailbox divides.
    pub mailbox: Vec<(WaitReason, f64)>,
}

impl StackReader for TaskStacks {
    fn read(&self, frames: &[&str], verdict: &mut Verdict) {
        let activity = activity_of(frames);
        if let Some(activity) = activity {
            verdict.set(ACTIVITY, activity);
        }
        // An operator that yields takes mail too, but not from this caller.
        if frames
            .windows(2)
            .any(|pair| pair[0].ends_with(IN_MAILBOX) && pair[1].ends_with(TAKING_MAIL))
        {
            return verdict.suggest(&self.mailbox);
        }
        // What an operator hands its records to is not its own wait.
        let own = after_last(frames, |frame| frame == MAIL || frame.contains("ChainingOutput."));
        let reasons = [
            (WaitReason::Backpressure, has(frames, &WAITING_FOR_ROOM)),
            (WaitReason::Gc, is_held_for_gc(frames)),
            (WaitReason::Idle, has(frames, &TAKING_RECORDS)),
            (WaitReason::Checkpoint, activity == Some(activity::CHECKPOINT)),
            (WaitReason::State, activity == Some(activity::STATE)),
            (WaitReason::Async, mentions(own, &WAITING_FOR_ANSWERS) && has(own, &[TAKING_MAIL])),
            (WaitReason::Python, mentions(own, &WAITING_FOR_PYTHON)),
        ];
        if let Some((reason, _)) = reasons.into_iter().find(|(_, is_it)| *is_it) {
            verdict.suggest(&[(reason, 1.0)]);
        }
    }
}

/// For the threads that serve tasks.
pub struct HelperStacks;

impl StackReader for HelperStacks {
    fn read(&self, frames: &[&str], verdict: &mut Verdict) {
        let pauses = |pair: &[&str]| {
            (pair[0].ends_with("$OutputFlusher.run")
                && pair[1].starts_with("java.lang.Thread.sleep"))
                || (pair[0].ends_with("ChannelStateWriteRequestExecutorImpl.loop")
                    && pair[1].ends_with("Deque.take"))
        };
        // RocksDB's own locks and conditions are in its namespace, but for the one of its pools.
        let native = after_last(frames, |frame| frame.contains("ThreadPoolImpl::Impl::BGThread"));
        let is_in_native_pool =
            native.len() < frames.len() && !native.iter().any(|it| it.contains("db::"));
        if has(frames, &WAITING_FOR_ROOM) {
            verdict.suggest(&[(WaitReason::Backpressure, 1.0)]);
        } else if has(frames, &WAITING_FOR_WORK)
            || frames.windows(2).any(pauses)
            || is_in_native_pool
        {
            verdict.suggest(&[(WaitReason::Idle, 1.0)]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUT: &str = "org.apache.flink.state.rocksdb.RocksDBAggregatingState.add";
    const FULL: &str =
        "org.apache.flink.streaming.api.operators.async.AsyncWaitOperator.addToWorkQueue";

    fn read(frames: &[&str]) -> (Option<String>, Option<WaitReason>) {
        let mut verdict = Verdict::default();
        TaskStacks { mailbox: Vec::new() }.read(frames, &mut verdict);
        (verdict.labels.pop().map(|(_, value)| value), verdict.reasons.first().map(|it| it.0))
    }

    #[test]
    fn a_function_that_the_state_calls_is_not_the_state() {
        assert_eq!(
            read(&["shop.Count.process", PUT]),
            (Some("state".into()), Some(WaitReason::State))
        );
        assert_eq!(read(&[PUT, "shop.Sum.add"]), (None, None));
    }

    #[test]
    fn a_mail_that_runs_while_a_queue_is_full_has_its_own_waits() {
        assert_eq!(read(&[FULL, TAKING_MAIL]), (None, Some(WaitReason::Async)));
        assert_eq!(read(&[FULL, MAIL, "shop.Sink.write"]), (None, None));
    }

    #[test]
    fn a_collection_is_the_reason_wherever_it_holds_a_thread() {
        assert_eq!(read(&[PUT, "SafepointSynchronize::block"]).1, Some(WaitReason::Gc));
    }
}
