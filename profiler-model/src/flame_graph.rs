//! The call tree that every output format draws.

use std::{cmp::Reverse, convert::Infallible};

use crate::{
    Coverage, Detail, Format, Frame, Groups, Profile, SeveralBuilds, StackTable, TypeId,
    TypeSelection, format,
    layout::{narrow, synthetic},
};

/// One box of a flame graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    /// An index into [`FlameGraph::frames`].
    pub frame: usize,
    /// The caller's index, which is lower than this node's. The root has none.
    pub parent: Option<usize>,
    /// The number of ancestors.
    pub depth: usize,
    /// Time in this frame and all that it called.
    pub total: u64,
    /// Time in this frame alone.
    pub self_time: u64,
}

/// A call tree, flat and in depth-first order, with siblings sorted by name. Node 0 is the root, named `total`.
#[derive(Clone, Debug)]
pub struct FlameGraph {
    frames: Vec<Frame>,
    nodes: Vec<Node>,
    type_id: Option<TypeId>,
}

impl FlameGraph {
    /// Adds up the selected series by function. Each name in `group_by` puts a frame `name=value` at the root of every
    /// stack.
    pub fn new(profile: &Profile, selection: &TypeSelection, group_by: &[String]) -> Self {
        Self::detailed(profile, selection, group_by, Detail::Functions)
    }

    /// The same, in any detail.
    pub fn detailed(
        profile: &Profile,
        selection: &TypeSelection,
        group_by: &[String],
        detail: Detail,
    ) -> Self {
        let Ok(graph) =
            Self::within(profile, selection, group_by, detail, |_| Ok::<_, Infallible>(()));
        graph
    }

    /// The same, asking for memory as [`StackTree::draw`](crate::StackTree::draw) does.
    pub fn within<E>(
        profile: &Profile,
        selection: &TypeSelection,
        group_by: &[String],
        detail: Detail,
        keep_room: impl Fn(usize) -> Result<(), E>,
    ) -> Result<Self, E> {
        let names: usize = profile.frames().map(|(_, frame)| 160 + frame.view().bytes()).sum();
        keep_room(names + 24 * profile.stacks().len() + 64 * profile.samples().len())?;
        let mut by_series = vec![Vec::new(); profile.all_series().len()];
        for sample in profile.samples() {
            by_series[sample.series.index()].push((narrow(sample.stack.index()), sample.value));
        }
        let mut groups = Groups::new();
        for ((_, series), samples) in profile.all_series().zip(by_series) {
            if selection.includes(&series.profile_type) {
                groups
                    .entry(StackTable::roots(&series.labels, group_by))
                    .or_default()
                    .extend(samples);
            }
        }
        StackTable::of(profile, detail).tree().draw(groups, None, selection.type_id(), keep_room)
    }

    pub(crate) fn of_nodes(frames: Vec<Frame>, nodes: Vec<Node>, type_id: Option<TypeId>) -> Self {
        Self { frames, nodes, type_id }
    }

    /// What the values measure, unless they are of every type.
    pub fn type_id(&self) -> Option<&TypeId> {
        self.type_id.as_ref()
    }

    /// The unit of the values.
    pub fn unit(&self) -> &str {
        self.type_id().map_or("", TypeId::sample_unit)
    }

    /// The nodes, parents first.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The frames that nodes refer to.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// The functions of which it has several builds.
    pub fn several_builds(&self) -> SeveralBuilds<'_> {
        SeveralBuilds::among(&self.frames)
    }

    /// Each frame as text, with its line if it has one.
    pub fn labels(&self) -> Vec<String> {
        let several = self.several_builds();
        self.frames.iter().map(|frame| several.label(frame)).collect()
    }

    /// A node's frame.
    pub fn frame(&self, node: &Node) -> &Frame {
        &self.frames[node.frame]
    }

    /// All the time in the graph.
    pub fn total(&self) -> u64 {
        self.nodes[0].total
    }

    /// Keeps the largest nodes, at most `max_nodes` in all. What a node loses of its children becomes one last
    /// child, `[other]`, so every total stays exact. A limit below 2 leaves only the root.
    pub fn prune(&mut self, max_nodes: usize) {
        if self.nodes.len() <= max_nodes {
            return;
        }
        if max_nodes < 2 {
            self.nodes = vec![Node { self_time: self.total(), ..self.nodes[0] }];
            return;
        }
        let kept = self.largest(max_nodes);
        let other = self.frames.len();
        self.frames.push(synthetic(Frame::OTHER));

        let mut nodes: Vec<Node> = Vec::with_capacity(max_nodes);
        // The kept ancestors of the current node: their new index, and the time that is in no child that is kept.
        let mut path: Vec<(usize, u64)> = Vec::new();
        let close_to = |depth: usize, path: &mut Vec<(usize, u64)>, nodes: &mut Vec<Node>| {
            for (parent, lost) in path.drain(depth..).rev().filter(|&(_, lost)| lost > 0) {
                let depth = nodes[parent].depth + 1;
                nodes.push(Node {
                    frame: other,
                    parent: Some(parent),
                    depth,
                    total: lost,
                    self_time: lost,
                });
            }
        };
        for (node, _) in self.nodes.iter().zip(kept).filter(|(_, is_kept)| *is_kept) {
            close_to(node.depth, &mut path, &mut nodes);
            let parent = path.last_mut().map(|(parent, lost)| {
                *lost = lost.saturating_sub(node.total);
                *parent
            });
            path.push((nodes.len(), node.total - node.self_time));
            nodes.push(Node { parent, ..*node });
        }
        close_to(0, &mut path, &mut nodes);
        self.nodes = nodes;
    }

    /// Marks the largest nodes that fit in `max_nodes` together with the `[other]` children that they need.
    pub(crate) fn largest(&self, max_nodes: usize) -> Vec<bool> {
        let mut missing_children = vec![0_usize; self.nodes.len()];
        let mut left_out: Vec<u64> = self.nodes.iter().map(|it| it.total - it.self_time).collect();
        for (parent, node) in self.nodes.iter().filter_map(|node| Some((node.parent?, node))) {
            missing_children[parent] += 1;
            left_out[parent] = left_out[parent].saturating_sub(node.total);
        }
        for (missing, left_out) in missing_children.iter_mut().zip(left_out) {
            *missing += usize::from(left_out > 0);
        }
        // The sort is stable, so a parent comes before a child of the same size.
        let mut by_size: Vec<usize> = (0..self.nodes.len()).collect();
        by_size.sort_by_key(|&index| Reverse(self.nodes[index].total));

        let mut kept = vec![false; self.nodes.len()];
        let mut count = 0;
        for index in by_size {
            count += 1 + usize::from(missing_children[index] > 0);
            if let Some(parent) = self.nodes[index].parent {
                missing_children[parent] -= 1;
                count -= usize::from(missing_children[parent] == 0);
            }
            if count > max_nodes {
                break;
            }
            kept[index] = true;
        }
        kept
    }

    /// Roughly the bytes that [`render`](Self::render) needs. Folded text, pprof and speedscope write every stack out in full,
    /// so they can be thousands of times larger than the graph.
    pub fn estimated_size(&self, format: Format) -> usize {
        format::estimated_size(self, format)
    }

    /// The graph as a file. `title` heads the SVG; `coverage` is what the graph is of.
    pub fn render(&self, format: Format, title: &str, coverage: impl Into<Coverage>) -> Vec<u8> {
        format::render(self, format, title, coverage.into())
    }
}
