//! Flink: a thread's job, vertex and subtask come from its `Task`, and the operator from each stack.

mod chain;
mod name;
mod waits;

use std::sync::Arc;

use profiler_common::identity::ThreadId;
use profiler_model::{Labels, labels};
use rustc_hash::FxHashMap;

use self::chain::Chain;
use self::name::{Role, ThreadName};
use self::waits::{Gauges, HelperWaits, TaskWaits};
use super::{Framework, JavaThread};
use crate::label::Task;
use crate::metrics::{Fallback, Metrics};
use crate::runtime::hotspot::heap::Object;

const TASK_CLASS: &str = "org.apache.flink.runtime.taskmanager.Task";
/// The task of a legacy source, whose own thread only waits beside the one that runs the chain.
const LEGACY_SOURCE_TASK: &str = "org.apache.flink.streaming.runtime.tasks.SourceStreamTask";
/// A task that has shown no fields or no chain after so many looks has them somewhere else.
const MAX_LOOKS: u32 = 16;

/// What has been read of one subtask, through one of its threads.
#[derive(Default)]
struct Subtask {
    /// The name of the task's own thread, which its helpers' names end in.
    thread_name: String,
    labels: Option<Labels>,
    chain: Option<Arc<Chain>>,
    is_legacy_source: bool,
    gauges: Gauges,
    looks: u32,
}

#[derive(Default)]
pub struct Flink {
    subtasks: FxHashMap<ThreadId, Subtask>,
    has_warned: bool,
}

fn task_of<'a>(thread: &Object<'a>) -> Option<Object<'a>> {
    let paths = ["target", "holder.task", "this$0.environment.containingTask"];
    paths.into_iter().filter_map(|path| thread.get(path)).find(|task| task.is_a(TASK_CLASS))
}

fn read_labels(task: &Object, name: &ThreadName) -> Option<Labels> {
    let text = |path| task.get(path)?.string();
    let id = |path| {
        let id = task.get(path)?;
        Some(format!("{:016x}{:016x}", id.long("lowerPart")?, id.long("upperPart")?))
    };
    let (vertex, subtask) =
        (text("taskInfo.taskName")?, task.get("taskInfo")?.int("indexOfSubtask")?);
    let found = [
        (labels::JOB, text("jobInfo.jobName")?),
        (labels::JOB_ID, id("jobId")?),
        (labels::VERTEX_ID, id("vertexId")?),
        (labels::SUBTASK, subtask.to_string()),
        (labels::VERTEX, vertex),
    ];
    let agrees = u32::try_from(subtask) == Ok(name.subtask);
    agrees.then(|| {
        found.iter().map(|(label, value)| (*label, labels::shorten_value(value))).collect()
    })
}

impl Flink {
    /// The labels of the subtask that a helper serves, if only one job has a task of that name.
    fn served_by(&self, helper: &ThreadName) -> Option<&Labels> {
        let namesakes =
            self.subtasks.values().filter(|subtask| subtask.thread_name == helper.task_thread);
        let mut labels = namesakes.filter_map(|subtask| subtask.labels.as_ref());
        let first = labels.next()?;
        labels.all(|other| other == first).then_some(first)
    }
}

impl Framework for Flink {
    fn study(&mut self, thread: &JavaThread, metrics: &Metrics) -> bool {
        let Some(name) = ThreadName::parse(thread.name).filter(|name| name.role != Role::Helper)
        else {
            return true;
        };
        let subtask = self.subtasks.entry(thread.id).or_default();
        name.task_thread.clone_into(&mut subtask.thread_name);
        // Short reads of their own are less likely to meet a collection than one long one.
        let of_task =
            |read: &dyn Fn(&Object) -> Option<_>| thread.read(|thread| read(&task_of(&thread)?));
        if subtask.labels.is_none() {
            subtask.labels = of_task(&|task| read_labels(task, &name));
        }
        if subtask.chain.is_none() {
            let read = thread.read(|thread| {
                let invokable = task_of(&thread)?.get("invokable")?;
                Some((
                    Chain::read(&invokable.get("operatorChain")?)?,
                    invokable.is_a(LEGACY_SOURCE_TASK),
                ))
            });
            if let Some((chain, is_legacy_source)) = read {
                (subtask.chain, subtask.is_legacy_source) =
                    (Some(Arc::new(chain)), is_legacy_source);
            }
        }
        if let Some(reading) = thread.read(|thread| Gauges::read(&task_of(&thread)?)) {
            subtask.gauges.update(reading);
        }

        let is_done = subtask.labels.is_some() && subtask.chain.is_some();
        subtask.looks = subtask.looks.saturating_add(1);
        if !is_done && subtask.looks == MAX_LOOKS {
            metrics.fall_back(Fallback::FlinkFields);
            if !std::mem::replace(&mut self.has_warned, true) {
                tracing::warn!(
                    "Flink's fields are not where expected for {:?}, so its labels come from thread names",
                    thread.name
                );
            }
        }
        is_done
    }

    fn task(&self, thread: ThreadId, name: &str) -> Option<Task> {
        let name = ThreadName::parse(name)?;
        let subtask = self.subtasks.get(&thread).filter(|_| name.role != Role::Helper);
        let mut task = Task::named(name.without_attempt);
        let read = subtask.map_or_else(|| self.served_by(&name), |subtask| subtask.labels.as_ref());
        task.labels = read.cloned().unwrap_or_else(|| {
            Labels::from_iter([
                (labels::VERTEX, labels::shorten_value(name.vertex)),
                (labels::SUBTASK, &name.subtask.to_string()),
            ])
        });
        if name.role == Role::Helper
            || (name.role == Role::Task && subtask.is_some_and(|subtask| subtask.is_legacy_source))
        {
            task.labels.set(labels::ROLE, "helper");
            task.readers.push(Arc::new(HelperWaits));
            return Some(task);
        }
        task.readers.push(Arc::new(TaskWaits {
            backpressure: subtask.and_then(|subtask| subtask.gauges.backpressure()),
        }));
        if let Some(chain) = subtask.and_then(|subtask| subtask.chain.clone()) {
            task.readers.push(chain);
        }
        Some(task)
    }

    fn tidy(&mut self, is_needed: &dyn Fn(ThreadId) -> bool) {
        self.subtasks.retain(|&thread, subtask| {
            subtask.gauges.end_window();
            is_needed(thread)
        });
    }
}
