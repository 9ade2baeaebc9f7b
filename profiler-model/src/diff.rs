//! Two call trees laid over each other.

use foldhash::HashMap;

use crate::{
    FlameGraph, Frame, FrameView, Place,
    layout::{Layout, narrow, synthetic},
};

/// What a whole side weighs when nodes are ranked. The weights of both, rounded up, fit 64 bits with room to spare.
const SIDE_WEIGHT: u128 = 1 << 60;

/// A node's or a function's values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    /// In this frame and all that it called.
    pub total: u64,
    /// In this frame alone.
    pub self_time: u64,
}

/// A stack that either side has. The other side's amount may be zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiffNode {
    /// An index into [`Diff::frames`].
    pub frame: usize,
    /// The caller's index, which is lower than this node's. The root has none.
    pub parent: Option<usize>,
    /// The number of ancestors.
    pub depth: usize,
    /// In the graph that is compared against.
    pub base: Amount,
    /// In the graph in question.
    pub current: Amount,
}

/// The union of two call trees, in the order of a [`FlameGraph`].
#[derive(Clone, Debug)]
pub struct Diff {
    /// Its values are weights, by which nodes are ranked.
    union: FlameGraph,
    nodes: Vec<DiffNode>,
}

impl Diff {
    /// Keeps at most `max_nodes`, those with the largest shares of their sides, so that a small side is not crowded
    /// out. What a node loses of its children becomes one child, `[other]`. A limit below 2 leaves only the root.
    ///
    /// Lines are matched by their numbers, unless one side has several builds of their function.
    pub fn new(base: &FlameGraph, current: &FlameGraph, max_nodes: Option<usize>) -> Self {
        let mut union = Union::new();
        let several = [base, current].map(FlameGraph::several_builds);
        for (side, graph) in [base, current].into_iter().enumerate() {
            let intern = |frame: &Frame| {
                let is_apart = several.iter().any(|several| several.has(frame));
                let place =
                    frame.place().map(|it| if is_apart { it } else { Place { build: "", ..it } });
                union.layout.frame(FrameView { place, ..frame.view() }.into())
            };
            let frames: Vec<_> = graph.frames().iter().map(intern).collect();
            let mut stacks: Vec<u32> = Vec::with_capacity(graph.nodes().len());
            for node in graph.nodes() {
                let stack =
                    node.parent.map_or(0, |parent| union.call(stacks[parent], frames[node.frame]));
                stacks.push(stack);
                union.add(stack, side, node.self_time);
            }
        }
        let diff = Self::lay_out(union, [base.total(), current.total()]);
        match max_nodes {
            Some(max_nodes) if diff.nodes.len() > max_nodes => diff.pruned(max_nodes),
            _ => diff,
        }
    }

    fn lay_out(Union { mut layout, self_times, .. }: Union, totals: [u64; 2]) -> Self {
        let weight = |value: u64, total: u64| {
            let weight = (u128::from(value) * SIDE_WEIGHT).div_ceil(total.max(1).into());
            u64::try_from(weight).unwrap_or(u64::MAX)
        };
        for (call, &[base, current]) in self_times.iter().enumerate() {
            layout
                .set_self_time(narrow(call), weight(base, totals[0]) + weight(current, totals[1]));
        }
        let mut stacks = Vec::new();
        let union = layout.lay_out(None, |stack| stacks.push(stack));
        let nodes = union.nodes().iter().zip(stacks).map(|(node, stack)| {
            let [base, current] = self_times[stack].map(|self_time| Amount { total: 0, self_time });
            DiffNode { frame: node.frame, parent: node.parent, depth: node.depth, base, current }
        });
        let mut diff = Self { nodes: nodes.collect(), union };
        diff.add_up();
        diff
    }

    fn pruned(&self, max_nodes: usize) -> Self {
        let kept = self.union.largest(max_nodes);
        let mut union = Union::new();
        // Where each node's values go: to itself, or to the `[other]` of its nearest ancestor that is kept.
        let mut stacks: Vec<u32> = Vec::with_capacity(self.nodes.len());
        for (index, node) in self.nodes.iter().enumerate() {
            let stack = match node.parent {
                None => 0,
                Some(parent) if !kept[parent] => stacks[parent],
                Some(parent) => {
                    let frame = if kept[index] {
                        self.frame(node).clone()
                    } else {
                        synthetic(Frame::OTHER)
                    };
                    let leaf = union.layout.frame(frame);
                    union.call(stacks[parent], leaf)
                }
            };
            stacks.push(stack);
            union.add(stack, 0, node.base.self_time);
            union.add(stack, 1, node.current.self_time);
        }
        Self::lay_out(union, [self.nodes[0].base.total, self.nodes[0].current.total])
    }

    fn add_up(&mut self) {
        for node in &mut self.nodes {
            (node.base.total, node.current.total) = (node.base.self_time, node.current.self_time);
        }
        for index in (0..self.nodes.len()).rev() {
            let DiffNode { parent: Some(parent), base, current, .. } = self.nodes[index] else {
                continue;
            };
            let parent = &mut self.nodes[parent];
            parent.base.total = parent.base.total.saturating_add(base.total);
            parent.current.total = parent.current.total.saturating_add(current.total);
        }
    }

    /// Scales the base to the other side's total, so that only shares differ, and returns the factor. If either
    /// side is empty there are no shares to compare, and nothing changes.
    ///
    /// Scaled values are differences of a running total, so each is off by less than 1 and their sum is exact.
    pub fn normalize(&mut self) -> f64 {
        let (from, to) = (self.nodes[0].base.total, self.nodes[0].current.total);
        if from == 0 || to == 0 {
            return 1.0;
        }
        let (mut passed, mut given) = (0_u64, 0);
        for node in &mut self.nodes {
            passed = passed.saturating_add(node.base.self_time);
            let due = u128::from(passed) * u128::from(to) / u128::from(from);
            let due = u64::try_from(due).unwrap_or(to);
            node.base.self_time = due - std::mem::replace(&mut given, due);
        }
        self.add_up();
        to as f64 / from as f64
    }

    /// The nodes, parents first.
    pub fn nodes(&self) -> &[DiffNode] {
        &self.nodes
    }

    /// The frames that nodes refer to.
    pub fn frames(&self) -> &[Frame] {
        self.union.frames()
    }

    /// A node's frame.
    pub fn frame(&self, node: &DiffNode) -> &Frame {
        &self.frames()[node.frame]
    }
}

/// The nodes of a diff as they are found.
struct Union {
    layout: Layout,
    /// By their parent and their frame.
    calls: HashMap<(u32, u32), u32>,
    /// Both sides', for each call.
    self_times: Vec<[u64; 2]>,
}

impl Union {
    fn new() -> Self {
        Self { layout: Layout::new(0), calls: HashMap::default(), self_times: vec![[0; 2]] }
    }

    fn call(&mut self, parent: u32, frame: u32) -> u32 {
        *self.calls.entry((parent, frame)).or_insert_with(|| {
            self.self_times.push([0; 2]);
            self.layout.call(parent, frame, 0)
        })
    }

    fn add(&mut self, call: u32, side: usize, value: u64) {
        let sum = &mut self.self_times[call as usize][side];
        *sum = sum.saturating_add(value);
    }
}
