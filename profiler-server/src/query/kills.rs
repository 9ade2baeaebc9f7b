//! The processes that the kernel has killed for lack of memory.

use std::collections::BTreeMap;

use profiler_model::{
    FlameGraph, Labels, Selector, TypeSelection,
    labels::{CONTAINER, NAMESPACE, NODE, POD, PROCESS, SERVICE_NAME},
    memory::{self, OomKill},
};

use super::{Engine, OF_A_STACK, Query, Result, Shape};

/// The labels that an answer has of a process.
const SHOWN: [&str; 6] = [NODE, NAMESPACE, POD, CONTAINER, SERVICE_NAME, PROCESS];

pub struct Kill {
    pub kill: OomKill,
    pub labels: Labels,
}

impl Engine {
    /// Those of the query's range of which any thread matches, whatever its type. The earliest come first.
    pub async fn kills(&self, query: &Query) -> Result<Vec<Kill>> {
        // A kill has only the labels of its threads.
        let mut selector = Selector::default();
        for matcher in
            query.selector.matchers().iter().filter(|it| !OF_A_STACK.contains(&it.name()))
        {
            selector.push(matcher.clone());
        }
        let types = TypeSelection::Imported(memory::OOM_KILLS.clone());
        let query = &Query { selector, types, ..query.clone() };
        let slot = self.admit().await?;
        self.in_time(async {
            let mut snapshot = self.snapshot().await?;
            let shape = Shape { group_by: SHOWN.map(str::to_owned).into(), ..Shape::default() };
            let sums = self.sum(&mut snapshot, query, &shape).await?;
            snapshot.finish().await?;
            let mut kills =
                slot.compute(|| sums.into_graph(None).map(|it| kills_in(&it.0))).await??;
            // A rollup reaches beyond the range.
            kills.retain(|it| {
                (query.range.start_millis()..query.range.end_millis()).contains(&it.kill.time)
            });
            Ok(kills)
        })
        .await
    }
}

/// A process whose threads ended in two windows is in both.
fn kills_in(graph: &FlameGraph) -> Vec<Kill> {
    let (mut earliest, mut path) = (BTreeMap::<(Labels, u32), i64>::new(), Vec::<&str>::new());
    for node in graph.nodes() {
        path.truncate(node.depth);
        path.push(&graph.frame(node).name);
        let Some(([_, roots @ ..], [leaf])) = path.split_at_checked(SHOWN.len() + 1) else {
            continue;
        };
        let Some(OomKill { pid, time }) = OomKill::in_frame(leaf) else { continue };
        let labels = roots.iter().filter_map(|root| root.split_once('=')).collect();
        let known = earliest.entry((labels, pid)).or_insert(time);
        *known = time.min(*known);
    }
    let kill = |((labels, pid), time)| Kill { kill: OomKill { pid, time }, labels };
    let mut kills: Vec<_> = earliest.into_iter().map(kill).collect();
    kills.sort_by_key(|it| it.kill.time);
    kills
}
