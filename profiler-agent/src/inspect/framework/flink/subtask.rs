//! What has been read of one subtask, through one of its threads.

use std::sync::Arc;

use profiler_model::{JobFact, Labels, labels};

use super::chain::{self, Chain};
use super::gauges::{self, Gauges, Reading};
use super::name::ThreadName;
use super::{pools, task};
use crate::inspect::runtime::hotspot::{JavaThread, Study};

/// The task of a legacy source, whose own thread only waits beside the one that runs the chain.
const LEGACY_SOURCE_TASK: &str = "org.apache.flink.streaming.runtime.tasks.SourceStreamTask";

#[derive(Default)]
pub struct Subtask {
    /// The name of the task's own thread, which its helpers' names end in.
    pub thread_name: String,
    /// Whether the thread was found to run no task, as a connector's own threads do not.
    pub has_no_task: bool,
    /// Absent until its task has been found.
    pub labels: Option<Labels>,
    /// The fields that were not found in it, each with its label.
    lacking: Vec<(&'static str, &'static str)>,
    pub edges: Option<Vec<JobFact>>,
    pub chain: Option<Arc<Chain>>,
    pub is_legacy_source: bool,
    pub gauges: Gauges,
    /// The addresses of the threads in its own pools, when they were last asked for.
    pub pool_threads: Vec<u64>,
    pub looks: u32,
}

impl Subtask {
    /// Reads what is missing, and the gauges. Short reads of their own are less likely to meet a collection than one long one.
    pub fn read(&mut self, thread: &JavaThread, name: &ThreadName) -> Study {
        if self.labels.is_none() {
            let read = thread
                .read(|thread| Some(task::of_thread(&thread).map(|it| task::read_labels(&it))));
            // A read that met a collection says nothing.
            self.has_no_task = read.as_ref().map_or(self.has_no_task, Option::is_none);
            if let Some(read) = read.flatten() {
                self.lacking = task::missing(&read).collect();
                self.labels = Some(name.labels().iter().chain(read.iter()).collect());
            }
        }
        let vertex_id = self.labels.as_ref().and_then(|it| it.get(labels::VERTEX_ID));
        if let (None, Some(vertex_id)) = (&self.edges, vertex_id) {
            self.edges =
                thread.read(|thread| task::read_edges(&task::of_thread(&thread)?, vertex_id));
        }
        if !self.has_chain() {
            let read = thread.read(|thread| {
                let invokable = task::of_thread(&thread)?.get("invokable")?;
                let chain = Chain::read(&invokable.get("operatorChain")?)?;
                Some((chain, invokable.is_a(LEGACY_SOURCE_TASK)))
            });
            if let Some((chain, is_legacy_source)) = read {
                (self.chain, self.is_legacy_source) = (Some(Arc::new(chain)), is_legacy_source);
            }
        }
        let reading = thread.read(|thread| Reading::of(&task::of_thread(&thread)?));
        reading.map_or(Study::Unfinished, |reading| self.gauges.update(reading, thread.now))
    }

    pub fn read_pools(&mut self, thread: &JavaThread) -> Study {
        let threads = thread.read(|thread| pools::threads_of(&task::of_thread(&thread)?));
        Study::done_if(threads.map(|threads| self.pool_threads = threads).is_some())
    }

    fn has_chain(&self) -> bool {
        self.chain.as_ref().is_some_and(|chain| chain.is_complete())
    }

    /// Whether there may be more to find.
    pub fn is_incomplete(&self) -> bool {
        !self.has_chain() || !self.missing().is_empty()
    }

    /// The fields that have not been found, each with what is lost without it.
    pub fn missing(&self) -> Vec<(&'static str, &'static str)> {
        let Some(read) = &self.labels else {
            return vec![("Thread.target", "all labels but vertex and subtask")];
        };
        let others = [
            (
                self.edges.is_none() && read.get(labels::VERTEX_ID).is_some(),
                task::EDGE_FIELDS,
                "the job's edges",
            ),
            (self.chain.is_none(), chain::FIELDS, labels::OPERATOR),
            (
                self.chain.as_ref().is_some_and(|it| !it.has_all_names()),
                chain::NAME_FIELDS,
                labels::OPERATOR,
            ),
            (!self.gauges.were_read(), gauges::FIELDS, "idle and backpressure"),
        ];
        let others = others.into_iter().filter(|it| it.0).map(|(_, field, cost)| (field, cost));
        self.lacking.iter().copied().chain(others).collect()
    }
}
