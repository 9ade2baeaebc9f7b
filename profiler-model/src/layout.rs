//! Puts the nodes of a [`FlameGraph`] in order.

use std::cmp::Reverse;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::{FlameGraph, Frame, FrameKind, FrameView, Node, TypeId};

#[derive(Clone, Copy)]
struct Call {
    /// Lower than its own index. The root is its own parent.
    parent: u32,
    frame: u32,
    self_time: u64,
    /// In callees that are not drawn.
    left_out: u64,
}

/// The nodes as they were found.
pub(crate) struct Layout {
    frames: IndexSet<Frame, RandomState>,
    calls: Vec<Call>,
}

pub(crate) fn narrow(index: usize) -> u32 {
    u32::try_from(index).expect("memory runs out before 2^32 nodes")
}

pub(crate) fn synthetic(name: &str) -> Frame {
    FrameView::new(name, FrameKind::Synthetic).into()
}

impl Layout {
    /// Only a root, which is call 0.
    pub(crate) fn new(self_time: u64) -> Self {
        let mut tree = Self { frames: IndexSet::default(), calls: Vec::new() };
        let root = tree.frame(synthetic("total"));
        tree.call(0, root, self_time);
        tree
    }

    pub(crate) fn frame(&mut self, frame: Frame) -> u32 {
        narrow(self.frames.insert_full(frame).0)
    }

    pub(crate) fn call(&mut self, parent: u32, frame: u32, self_time: u64) -> u32 {
        self.calls.push(Call { parent, frame, self_time, left_out: 0 });
        narrow(self.calls.len() - 1)
    }

    pub(crate) fn set_self_time(&mut self, call: u32, self_time: u64) {
        self.calls[call as usize].self_time = self_time;
    }

    pub(crate) fn leave_out(&mut self, call: u32, time: u64) {
        let left_out = &mut self.calls[call as usize].left_out;
        *left_out = left_out.saturating_add(time);
    }

    fn totals(&self) -> Vec<u64> {
        let mut totals: Vec<u64> =
            self.calls.iter().map(|call| call.self_time.saturating_add(call.left_out)).collect();
        for (index, call) in self.calls.iter().enumerate().skip(1).rev() {
            totals[call.parent as usize] =
                totals[call.parent as usize].saturating_add(totals[index]);
        }
        totals
    }

    /// Leaves out the calls without time. Tells `placed` of each node's index among the calls, in the order of the nodes.
    pub(crate) fn lay_out(
        self,
        type_id: Option<TypeId>,
        mut placed: impl FnMut(usize),
    ) -> FlameGraph {
        let totals = self.totals();
        let mut by_name: Vec<usize> = (0..self.frames.len()).collect();
        by_name.sort_unstable_by_key(|&frame| &self.frames[frame]);
        let mut ranks = vec![0; by_name.len()];
        for (rank, frame) in by_name.into_iter().enumerate() {
            ranks[frame] = rank;
        }
        // Each call's children, as a list through `next`. Index 0, the root, is nobody's child and ends a list.
        let (mut first, mut next) = (vec![0; totals.len()], vec![0; totals.len()]);
        for (index, call) in
            self.calls.iter().enumerate().skip(1).filter(|&(index, _)| totals[index] > 0)
        {
            next[index] = std::mem::replace(&mut first[call.parent as usize], narrow(index));
        }

        let mut nodes = Vec::with_capacity(totals.len());
        let mut pending = vec![(0, None, 0)];
        while let Some((index, parent, depth)) = pending.pop() {
            let (siblings, mut child) = (pending.len(), first[index] as usize);
            while child != 0 {
                pending.push((child, Some(nodes.len()), depth + 1));
                child = next[child] as usize;
            }
            pending[siblings..].sort_unstable_by_key(|&(child, ..)| {
                Reverse(ranks[self.calls[child].frame as usize])
            });
            let Call { frame, self_time, .. } = self.calls[index];
            nodes.push(Node {
                frame: frame as usize,
                parent,
                depth,
                total: totals[index],
                self_time,
            });
            placed(index);
        }
        FlameGraph::of_nodes(self.frames.into_iter().collect(), nodes, type_id)
    }
}
