//! What a stack says of the step of the plan that it is in, and of what it waits for.

use profiler_model::labels::{self, activity};

use super::{IDLE, context};
use crate::facts::{Parts, StackReader, Verdict, WaitReason};
use crate::inspect::framework::frames::{TAKING_WORK, has, is_all_read, mentions};
use crate::inspect::runtime::hotspot::{is_held_for_gc, is_java};

const GENERATED: &str = "$GeneratedIteratorForCodegenStage";

/// Parts of the names of frames that belong to one kind of step. The innermost decides.
///
/// A generated method such as `sort_addToSorter` also holds the code of the steps before it, so it is not here.
static STEPS: [(&str, Parts); 7] = [
    (
        "udf",
        Parts::new(&[
            ".ScalaUDF",
            ".UDFRegistration.",
            ".ToScalaUDF",
            ".functions$.$anonfun$udf",
            ".HiveSimpleUDF",
            ".HiveGenericUDF",
            ".api.python.",
            ".execution.python.",
        ]),
    ),
    ("write", Parts::new(&[".FileFormatDataWriter.", "DataWriter.write", "OutputWriter."])),
    (
        "scan",
        Parts::new(&[
            ".FileScanRDD",
            ".DataSourceRDD",
            "HadoopRDD$$anon",
            ".JDBCRDD",
            ".JdbcUtils$$anon",
            ".execution.columnar.",
            ".columnartorow_nextBatch",
            ".scan_nextBatch",
        ]),
    ),
    ("join", Parts::new(&[".execution.joins.", "_findNextJoinRows"])),
    (
        "aggregate",
        Parts::new(&[
            ".execution.aggregate.",
            ".UnsafeFixedWidthAggregationMap.",
            "gg_FastHashMap",
            "gg_doConsume_",
            "gg_doAggregate_",
        ]),
    ),
    ("sort", Parts::new(&[".UnsafeExternalRowSorter"])),
    (
        "exchange",
        Parts::new(&[
            "org.apache.spark.shuffle.",
            ".ShuffleBlockFetcherIterator",
            ".UnsafeRowSerializer",
            ".execution.exchange.",
        ]),
    ),
];
/// Below these runs another step than the one that called them.
static PULLING: Parts = Parts::new(&[
    GENERATED,
    ".BufferedRowIterator.hasNext",
    "scala.collection.Iterator$$anon",
    ".RDD.iterator",
]);
static SHUFFLING: Parts = Parts::new(&[".ShuffleBlockFetcherIterator", ".MapOutputTracker"]);
static SPILLING: Parts =
    Parts::new(&[".spill", ".mergeSpills", "SpillReader", "SpillWriter", "$DiskMapIterator"]);
/// Where the threads beside the tasks wait for something to do.
const WAITING_FOR_WORK: [&str; 13] = [
    TAKING_WORK,
    "BlockingQueue.take",
    "BlockingDeque.take",
    ".ForkJoinPool.awaitWork",
    ".SelectorImpl.lockAndDoSelect",
    ".EpollEventLoop.run",
    ".TimerThread.mainLoop",
    ".ReferenceQueue.remove",
    ".Reference$ReferenceHandler.run",
    ".accept",
    ".DAGScheduler.runJob",
    ".AdaptiveSparkPlanExec.withFinalPlanUpdate",
    "MonitorThread.run",
];

fn step_of(frames: &[&str]) -> Option<&'static str> {
    for frame in frames.chunks(1).rev() {
        let step = STEPS.iter().find(|(_, parts)| mentions(frame, parts));
        if step.is_some() || mentions(frame, &PULLING) {
            return step.map(|(name, _)| *name);
        }
    }
    None
}

fn codegen_id<'a>(frames: &[&'a str]) -> Option<&'a str> {
    let (_, rest) = frames.iter().rev().find_map(|frame| frame.split_once(GENERATED))?;
    rest.split(|letter: char| !letter.is_ascii_digit()).next()
}

/// For a thread while it is named after a task, or feeds one's Python worker.
pub struct TaskStacks;

impl StackReader for TaskStacks {
    fn read(&self, frames: &[&str], verdict: &mut Verdict) {
        let is_idle = frames.contains(&TAKING_WORK);
        // Spark's own time for a task is without unpacking it and sending its result.
        let is_around = has(frames, &[".ThreadPoolExecutor.runWorker"])
            && is_all_read(frames)
            && !is_in_task(frames);
        if is_idle || is_around {
            verdict.set(labels::OPERATOR, "");
            verdict.set(labels::SUBTASK, "");
        }
        if is_idle {
            for (label, _) in context::PROPERTIES {
                verdict.set(label, "");
            }
            verdict.set(labels::TASK, IDLE);
            return verdict.suggest(&[(WaitReason::Idle, 1.0)]);
        }
        let (is_spilling, is_shuffling) =
            (mentions(frames, &SPILLING), mentions(frames, &SHUFFLING));
        let activity =
            is_spilling.then_some(activity::SPILL).or(is_shuffling.then_some(activity::SHUFFLE));
        let found = [
            (labels::CODEGEN_ID, codegen_id(frames)),
            (labels::PLAN_OPERATOR, step_of(frames)),
            (labels::ACTIVITY, activity),
        ];
        for (label, value) in found {
            if let Some(value) = value {
                verdict.set(label, value);
            }
        }
        // What feeds a Python worker may run below the code that reads from it.
        let innermost = frames.iter().rfind(|frame| frame.starts_with("org.apache.spark."));
        let reasons = [
            (WaitReason::Gc, is_held_for_gc(frames)),
            (WaitReason::Spill, is_spilling),
            (WaitReason::Shuffle, is_shuffling),
            (WaitReason::Python, innermost.is_some_and(|frame| frame.contains(".python."))),
        ];
        if let Some((reason, _)) = reasons.into_iter().find(|(_, is_it)| *is_it) {
            verdict.suggest(&[(reason, 1.0)]);
        }
    }
}

fn is_in_task(frames: &[&str]) -> bool {
    let is_unpacking = |pair: &[&str]| {
        pair[0].ends_with("Task.runTask")
            && has(&pair[1..], &[".Broadcast.value", "SerializerInstance.deserialize"])
    };
    // Spark also counts the release of the task's locks and memory.
    let is_timed = |pair: &[&str]| {
        pair[1] == "org.apache.spark.scheduler.Task.run"
            || (pair[0].ends_with("$TaskRunner.run") && pair[1].ends_with(".tryWithSafeFinally"))
    };
    frames.windows(2).any(is_timed) && !frames.windows(2).any(is_unpacking)
}

/// For all other threads of the driver and the executors.
pub struct OtherStacks;

impl StackReader for OtherStacks {
    fn read(&self, frames: &[&str], verdict: &mut Verdict) {
        if has(frames, &WAITING_FOR_WORK) || !frames.iter().any(|frame| is_java(frame)) {
            verdict.suggest(&[(WaitReason::Idle, 1.0)]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITE: &str = "org.apache.spark.shuffle.sort.UnsafeShuffleWriter.write";
    const STAGE: &str = "org.apache.spark.sql.catalyst.expressions.GeneratedClass$GeneratedIteratorForCodegenStage12.";

    #[test]
    fn cleaning_up_is_a_part_of_a_task_and_sending_its_result_is_not() {
        let runner = "org.apache.spark.executor.Executor$TaskRunner.run";
        let guard = "org.apache.spark.util.Utils$.tryWithSafeFinally";
        let sending = "org.apache.spark.executor.CoarseGrainedExecutorBackend.statusUpdate";
        let cleaning = "org.apache.spark.storage.BlockManager.releaseAllLocksForTask";
        assert!(is_in_task(&[runner, guard, cleaning]));
        assert!(!is_in_task(&[runner, sending, guard]));
    }

    #[test]
    fn a_step_is_not_given_the_time_of_those_that_it_pulls_from() {
        let [fused, joining] =
            ["sort_addToSorter_0$", "smj_findNextJoinRows_0$"].map(|it| format!("{STAGE}{it}"));
        assert_eq!(step_of(&[WRITE, "java.io.FileOutputStream.write"]), Some("exchange"));
        assert_eq!(
            step_of(&[WRITE, "scala.collection.Iterator$$anon$9.next", "shop.Parse.call"]),
            None
        );
        assert_eq!(step_of(&[WRITE, &fused]), None);
        assert_eq!(step_of(&[WRITE, &fused, &joining]), Some("join"));
        assert_eq!(codegen_id(&[WRITE, &fused, "java.lang.String.trim"]), Some("12"));
    }
}
