//! Pyroscope's encoding of a flame graph: a list of numbers for each depth, from left to right.
//!
//! A node is its gap, total and self, once for each side, and then the index of its name. The gap runs from the end of
//! the node before it in the level. A node's children start after its self.

#[cfg(test)]
mod tests;

use indexmap::IndexSet;
use profiler_model::{Diff, FlameGraph, Frame, FrameKind};
use profiler_proto::querier::{self, Level};

/// The most names that Grafana tells apart.
pub const MAX_NAMES: usize = 1 << 16;

/// A frame as Grafana should show it. Its panel and its clients know pruned frames as `other`.
pub fn name(frame: &Frame) -> String {
    let is_pruned = frame.kind == FrameKind::Synthetic && &*frame.name == Frame::OTHER;
    if is_pruned { "other".to_owned() } else { frame.to_string() }
}

pub fn of_graph(graph: &FlameGraph) -> querier::FlameGraph {
    let bars = graph.nodes().iter().map(|node| Bar {
        frame: node.frame,
        depth: node.depth,
        sides: [(node.total, node.self_time)],
    });
    querier::FlameGraph { total: graph.total(), ..encode(graph.frames(), bars) }
}

pub fn of_diff(diff: &Diff) -> querier::FlameGraph {
    let bars = diff.nodes().iter().map(|node| Bar {
        frame: node.frame,
        depth: node.depth,
        sides: [node.base, node.current].map(|side| (side.total, side.self_time)),
    });
    let (left, right) = (diff.nodes()[0].base.total, diff.nodes()[0].current.total);
    querier::FlameGraph {
        total: left.saturating_add(right).min(i64::MAX.unsigned_abs()),
        left_ticks: Some(left),
        right_ticks: Some(right),
        ..encode(diff.frames(), bars)
    }
}

struct Bar<const SIDES: usize> {
    frame: usize,
    depth: usize,
    /// The total and the self of each side.
    sides: [(u64, u64); SIDES],
}

/// Where one side of a level stands.
#[derive(Clone, Copy, Default)]
struct Cursor {
    last_end: u64,
    next_start: u64,
}

/// The bars come depth first, so each level fills from left to right.
fn encode<const SIDES: usize>(
    frames: &[Frame],
    bars: impl Iterator<Item = Bar<SIDES>>,
) -> querier::FlameGraph {
    let mut graph = querier::FlameGraph::default();
    let mut cursors = vec![[Cursor::default(); SIDES]];
    // Name 0 is the root's alone, even if a function is called `total`.
    let mut names = IndexSet::new();
    let mut name_of_frame = vec![None; frames.len()];
    for bar in bars {
        if bar.depth == graph.levels.len() {
            graph.levels.push(Level::default());
            cursors.push([Cursor::default(); SIDES]);
        }
        let values = &mut graph.levels[bar.depth].values;
        for (side, (total, own)) in bar.sides.into_iter().enumerate() {
            let Cursor { last_end, next_start: start } = cursors[bar.depth][side];
            values.extend([start - last_end, total, own]);
            cursors[bar.depth][side] =
                Cursor { last_end: start + total, next_start: start + total };
            cursors[bar.depth + 1][side].next_start = start + own;
            graph.max_self = graph.max_self.max(own);
        }
        let intern = || names.insert_full(name(&frames[bar.frame])).0 as u64 + 1;
        values.push(if bar.depth == 0 {
            0
        } else {
            *name_of_frame[bar.frame].get_or_insert_with(intern)
        });
    }
    graph.names = std::iter::once("total".to_owned()).chain(names).collect();
    graph
}
