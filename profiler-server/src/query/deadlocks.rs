//! The cycles of threads that agents have found to wait for each other's locks.

use std::collections::BTreeMap;

use profiler_model::{
    DeadlockLink, Detail, FlameGraph, Frame, Labels, Selector, TimeRange,
    labels::{
        CONTAINER, HELD_BY, JOB, LOCK, NAMESPACE, NODE, OPERATOR, POD, PROCESS, SERVICE_NAME,
        SUBTASK, TASK,
    },
    selector::Matcher,
};

use super::{Engine, Query, Result, SeriesTotals, Shape};

/// The labels that an answer has of a thread.
const SHOWN: [&str; 13] = [
    DeadlockLink::LABEL,
    NODE,
    NAMESPACE,
    POD,
    CONTAINER,
    SERVICE_NAME,
    PROCESS,
    JOB,
    OPERATOR,
    SUBTASK,
    TASK,
    LOCK,
    HELD_BY,
];

pub struct Deadlock {
    pub id: String,
    /// From the first window of the range that closed on it to the last.
    pub span: TimeRange,
    /// Each waits for the next, and the last for the first.
    pub threads: Vec<Thread>,
}

pub struct Thread {
    pub tid: u32,
    pub holder_tid: u32,
    pub labels: Labels,
    /// Innermost first.
    pub stack: Vec<Frame>,
    windows: u64,
}

impl Engine {
    /// Those of which any thread matches, each with all of its threads. The latest come first.
    pub async fn deadlocks<T: Send + 'static>(
        &self,
        query: &Query,
        view: impl FnOnce(Vec<Deadlock>) -> T + Send + 'static,
    ) -> Result<T> {
        let slot = self.admit().await?;
        self.in_time(async {
            let mut snapshot = self.snapshot().await?;
            let mut spans = BTreeMap::<String, TimeRange>::new();
            for found in SeriesTotals::read(&mut snapshot, query, |_| true).await?.series {
                if let Some(id) = found.series.labels.get(DeadlockLink::LABEL) {
                    let span = spans.entry(id.to_owned()).or_insert(found.span);
                    *span = span.hull(found.span);
                }
            }
            if spans.is_empty() {
                snapshot.finish().await?;
                return Ok(view(Vec::new()));
            }
            let mut selector = Selector::default();
            selector.push(Matcher::one_of(DeadlockLink::LABEL, spans.keys().map(String::as_str)));
            let shape = Shape {
                group_by: SHOWN.map(str::to_owned).into(),
                detail: Detail::Lines,
                ..Shape::default()
            };
            let sums =
                self.sum(&mut snapshot, &Query { selector, ..query.clone() }, &shape).await?;
            snapshot.finish().await?;
            slot.compute(move || {
                let mut threads = threads_in(&sums.into_graph(None)?.0);
                super::reserve_for_listing()?;
                let cycle = |(id, span)| Deadlock {
                    threads: in_order(threads.remove(&id).unwrap_or_default()),
                    id,
                    span,
                };
                let mut all: Vec<_> = spans.into_iter().map(cycle).collect();
                all.sort_by_key(|it| {
                    std::cmp::Reverse((it.span.until_unix_nanos, it.span.from_unix_nanos))
                });
                Ok(view(all))
            })
            .await?
        })
        .await
    }
}

/// By deadlock and by thread id. A thread has the stack that most windows saw.
fn threads_in(graph: &FlameGraph) -> BTreeMap<String, BTreeMap<u32, Thread>> {
    let (mut found, mut path) =
        (BTreeMap::<String, BTreeMap<u32, Thread>>::new(), Vec::<&Frame>::new());
    for node in graph.nodes() {
        path.truncate(node.depth);
        path.push(graph.frame(node));
        let Some(([_, roots @ ..], [stack @ .., link])) = path.split_at_checked(SHOWN.len() + 1)
        else {
            continue;
        };
        let Some([tid, holder_tid]) =
            DeadlockLink::tids_in(&link.name).filter(|_| node.self_time > 0)
        else {
            continue;
        };
        let mut labels: Labels =
            roots.iter().filter_map(|root| root.name.split_once('=')).collect();
        let threads = found
            .entry(labels.get(DeadlockLink::LABEL).unwrap_or_default().to_owned())
            .or_default();
        if threads.get(&tid).is_none_or(|it| it.windows < node.self_time) {
            labels.set(DeadlockLink::LABEL, "");
            let stack = stack.iter().rev().map(|&frame| frame.clone()).collect();
            threads.insert(tid, Thread { tid, holder_tid, labels, stack, windows: node.self_time });
        }
    }
    found
}

fn in_order(mut threads: BTreeMap<u32, Thread>) -> Vec<Thread> {
    let mut cycle = Vec::<Thread>::new();
    while let Some(next) = cycle
        .last()
        .and_then(|it| threads.remove(&it.holder_tid))
        .or_else(|| Some(threads.pop_first()?.1))
    {
        cycle.push(next);
    }
    cycle
}
