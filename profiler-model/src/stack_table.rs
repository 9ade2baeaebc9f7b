//! Stacks as a prefix tree whose edges are runs of frames, and the way from there to a [`FlameGraph`].
//!
//! Edges may begin alike, so the tree is cheap to add to, and only drawing merges them. That goes from the root
//! outward, largest first, so a graph that will be pruned never looks at most of the frames.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    sync::Arc,
};

use foldhash::{HashMap, fast::RandomState};
use indexmap::{Equivalent, IndexSet};

use crate::{
    Detail, FlameGraph, Frame, FrameView, Labels, Profile, TypeId,
    layout::{Layout, narrow, synthetic},
    paged::Paged,
};

/// Stacks of a [`StackTable`] and their values, under the frames that [`StackTable::roots`] gives for each group.
pub type Groups = BTreeMap<Vec<Frame>, Vec<(u32, u64)>>;

/// Adds to a [`StackTree`]. Frames and stacks are numbered as they are added.
pub struct StackTable {
    frames: IndexSet<Arc<Frame>, RandomState>,
    tree: StackTree,
}

/// Stack 0 is empty, and frame 0 stands for it. A clone is cheap, and does not see what is added later.
#[derive(Clone)]
pub struct StackTree {
    frames: Paged<Arc<Frame>>,
    /// Each stack's prefix, and where its own frames end in `runs`. They begin where those of the stack before end.
    stacks: Paged<(u32, u32)>,
    runs: Paged<u32>,
}

impl Equivalent<Arc<Frame>> for FrameView<'_> {
    fn equivalent(&self, frame: &Arc<Frame>) -> bool {
        *self == frame.view()
    }
}

impl Default for StackTable {
    fn default() -> Self {
        let (frames, stacks, runs) = Default::default();
        let mut table =
            Self { frames: IndexSet::default(), tree: StackTree { frames, stacks, runs } };
        table.push(0, &[]);
        table.frame(synthetic(Frame::NO_STACK).view());
        table
    }
}

impl StackTable {
    /// The profile's stacks keep their numbers.
    pub fn of(profile: &Profile, detail: Detail) -> Self {
        let mut table = Self::default();
        let frames: Vec<_> =
            profile.frames().map(|(_, frame)| table.frame(frame.view().with(detail))).collect();
        for (_, prefix, leaf) in profile.stacks() {
            table.push(narrow(prefix.index()), &[frames[leaf.index()]]);
        }
        table
    }

    /// A frame `name=value` for each name in `group_by`.
    pub fn roots(labels: &Labels, group_by: &[String]) -> Vec<Frame> {
        let root =
            |name: &String| synthetic(&format!("{name}={}", labels.get(name).unwrap_or_default()));
        group_by.iter().map(root).collect()
    }

    /// Interns a frame.
    pub fn frame(&mut self, frame: FrameView) -> u32 {
        narrow(self.frames.get_index_of(&frame).unwrap_or_else(|| {
            let frame = Arc::new(Frame::from(frame));
            self.tree.frames.extend(std::slice::from_ref(&frame));
            self.frames.insert_full(frame).0
        }))
    }

    /// Adds the stack in which `prefix` calls these frames, root first.
    pub fn push(&mut self, prefix: u32, frames: &[u32]) -> u32 {
        let StackTree { stacks, runs, .. } = &mut self.tree;
        runs.extend(frames);
        stacks.extend(&[(prefix, narrow(runs.len()))]);
        narrow(stacks.len() - 1)
    }

    /// The memory that the stacks take, without the frames' names.
    pub fn stack_bytes(&self) -> usize {
        8 * self.tree.stacks.len() + 4 * self.tree.runs.len()
    }

    /// All that has been added.
    pub fn tree(&self) -> &StackTree {
        &self.tree
    }
}

impl StackTree {
    /// Gives a test of whether a stack holds a frame which is `wanted`.
    pub fn holding(&self, wanted: impl Fn(&Frame) -> bool) -> impl Fn(u32) -> bool {
        let wanted: Vec<bool> = self.frames.iter().map(|frame| wanted(frame)).collect();
        move |stack| {
            let path = std::iter::successors(Some(stack), |&it| Some(self.stacks[it as usize].0));
            path.take_while(|&it| it != 0).map(|it| it as usize).any(|it| {
                (self.stacks[it - 1].1..self.stacks[it].1)
                    .any(|at| wanted[self.runs[at as usize] as usize])
            })
        }
    }

    /// Leaves out what [`FlameGraph::prune`] would drop with this limit or a lower one, and leaves its result as it
    /// would be. As the graph grows it asks `keep_room` for the bytes that finishing it will take.
    ///
    /// The largest calls are drawn, with all that tie with the least of them. The others are only in their callers'
    /// totals, until pruning shows them as `[other]`.
    pub fn draw<E>(
        &self,
        groups: Groups,
        max_nodes: Option<usize>,
        type_id: Option<TypeId>,
        keep_room: impl Fn(usize) -> Result<(), E>,
    ) -> Result<FlameGraph, E> {
        let used = Used::new(self, groups, &keep_room)?;
        let (mut tree, mut frames) = (Layout::new(0), HashMap::default());
        let (mut drawn, mut least, mut bar) = (0, u64::MAX, Bar::new(max_nodes));
        // Each call that waits: its caller, and the edges that run through it. The largest goes first, or without a limit
        // the latest, which keeps them few.
        let (mut largest, mut latest) = (BinaryHeap::new(), vec![(least, 0, vec![used.cursor(0)])]);
        while let Some((total, caller, mut cursors)) = latest.pop().or_else(|| largest.pop()) {
            if max_nodes.is_some_and(|most| drawn > most) && total < least {
                tree.leave_out(caller, total);
                break;
            }
            let frame = cursors[0].frame;
            let call = if drawn == 0 {
                0
            } else {
                let frame =
                    *frames.entry(frame).or_insert_with(|| tree.frame(used.frame(frame).clone()));
                tree.call(caller, frame, 0)
            };
            (drawn, least) = (drawn + 1, total);
            tree.set_self_time(call, used.step(&mut cursors));
            while let Some(&Cursor { frame, .. }) = cursors.last() {
                let (count, total) = (cursors.iter().rev().take_while(|it| it.frame == frame))
                    .fold((0, 0_u64), |(count, sum), it| (count + 1, sum.saturating_add(it.total)));
                let first = cursors.len() - count;
                if total == 0 || !bar.admits(total) {
                    tree.leave_out(call, total);
                    cursors.truncate(first);
                    continue;
                }
                let below = if first == 0 {
                    std::mem::take(&mut cursors)
                } else {
                    cursors.split_off(first)
                };
                match max_nodes {
                    Some(_) => largest.push((total, call, below)),
                    None => latest.push((total, call, below)),
                }
            }
            if drawn.is_multiple_of(256) {
                keep_room((drawn + largest.len() + latest.len()) * 80)?;
            }
        }
        for (total, caller, _) in largest {
            tree.leave_out(caller, total);
        }
        drop(used);
        Ok(tree.lay_out(type_id, |_| ()))
    }
}

/// Turns away the calls that are smaller than enough others.
struct Bar {
    most: Option<usize>,
    largest: BinaryHeap<Reverse<u64>>,
}

impl Bar {
    fn new(most: Option<usize>) -> Self {
        Self { most, largest: BinaryHeap::new() }
    }

    fn admits(&mut self, total: u64) -> bool {
        let Some(most) = self.most else { return true };
        if self.largest.len() <= most {
            self.largest.push(Reverse(total));
        } else if let Some(mut least) = self.largest.peek_mut() {
            if total < least.0 {
                return false;
            }
            *least = Reverse(total);
        }
        true
    }
}

/// A stack that has a value, or leads to one.
#[derive(Default)]
struct Edge {
    /// Its frames, as positions in the table's runs and then in `more_runs`.
    run: [u32; 2],
    prefix: u32,
    /// Where the edges that go on from this one are among the `branches`.
    children: [u32; 2],
    self_time: u64,
    total: u64,
}

/// A place on an edge.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    /// The one that it passed last.
    frame: u32,
    edge: u32,
    rest: [u32; 2],
    total: u64,
}

/// The part of a table that one graph uses, and the frames that it puts at the roots.
struct Used<'a> {
    table: &'a StackTree,
    edges: Vec<Edge>,
    /// The start of each edge, beside those of its siblings. A list would take a read of memory for each.
    branches: Vec<Cursor>,
    more_frames: IndexSet<Frame, RandomState>,
    more_runs: Vec<u32>,
}

impl<'a> Used<'a> {
    fn new<E>(
        table: &'a StackTree,
        groups: Groups,
        keep_room: impl Fn(usize) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut used = Self {
            table,
            edges: vec![Edge::default()],
            branches: Vec::new(),
            more_frames: IndexSet::default(),
            more_runs: Vec::new(),
        };
        // It starts as zeros, so a small graph touches few of its pages.
        let (mut copies, mut path) = (vec![0; table.stacks.len()], Vec::new());
        for (roots, mut samples) in groups {
            // Edges of earlier groups are below this, so the copies need no clearing.
            let roots: Vec<_> = roots
                .into_iter()
                .map(|it| narrow(table.frames.len() + used.more_frames.insert_full(it).0))
                .collect();
            let group = used.add_frames(0, &roots);
            // In this order the table is read nearly front to back.
            samples.sort_unstable_by_key(|&(stack, _)| stack);
            for (stack, value) in samples {
                let mut stack = stack as usize;
                let base = if stack == 0 { used.add_frames(group, &[0]) } else { group };
                while stack != 0 && copies[stack] < group {
                    path.push(stack);
                    stack = table.stacks[stack].0 as usize;
                }
                let mut edge = if stack == 0 { base } else { copies[stack] };
                while let Some(stack) = path.pop() {
                    edge = used.add(edge, [table.stacks[stack - 1].1, table.stacks[stack].1]);
                    copies[stack] = edge;
                    if edge.is_multiple_of(256) {
                        keep_room(edge as usize * 72)?;
                    }
                }
                let self_time = &mut used.edges[edge as usize].self_time;
                *self_time = self_time.saturating_add(value);
            }
        }
        used.link();
        Ok(used)
    }

    /// Sums the edges, and sorts them by their prefixes.
    fn link(&mut self) {
        for index in (1..self.edges.len()).rev() {
            let edge = &mut self.edges[index];
            edge.total = edge.total.saturating_add(edge.self_time);
            let (prefix, total) = (edge.prefix as usize, edge.total);
            let prefix = &mut self.edges[prefix];
            (prefix.total, prefix.children[1]) =
                (prefix.total.saturating_add(total), prefix.children[1] + 1);
        }
        let mut start = 0;
        for edge in &mut self.edges {
            (edge.children, start) = ([start; 2], start + edge.children[1]);
        }
        self.branches = vec![Cursor::default(); start as usize];
        for index in 1..self.edges.len() {
            let (prefix, cursor) = (self.edges[index].prefix as usize, self.cursor(narrow(index)));
            let end = &mut self.edges[prefix].children[1];
            self.branches[*end as usize] = cursor;
            *end += 1;
        }
    }

    fn add(&mut self, prefix: u32, run: [u32; 2]) -> u32 {
        self.edges.push(Edge { run, prefix, ..Edge::default() });
        narrow(self.edges.len() - 1)
    }

    fn add_frames(&mut self, prefix: u32, frames: &[u32]) -> u32 {
        let start = self.table.runs.len() + self.more_runs.len();
        self.more_runs.extend(frames);
        self.add(prefix, [start, start + frames.len()].map(narrow))
    }

    fn frame(&self, index: u32) -> &Frame {
        let (index, known) = (index as usize, &self.table.frames);
        known.get(index).map_or_else(|| &self.more_frames[index - known.len()], |it| &**it)
    }

    fn cursor(&self, edge: u32) -> Cursor {
        let Edge { run, total, .. } = self.edges[edge as usize];
        Cursor { frame: 0, edge, rest: run, total }
    }

    /// Moves each cursor over its next frame, and sorts them by that. One at the end of its edge gives way to the edges
    /// that go on from there. Returns the time of the edges that ended.
    fn step(&self, cursors: &mut Vec<Cursor>) -> u64 {
        let (runs, mut self_time, mut index) = (&self.table.runs, 0_u64, 0);
        while let Some(Cursor { rest: [next, end], .. }) = cursors.get(index) {
            if next < end {
                index += 1;
            } else {
                let Edge { self_time: own, children: [first, end], .. } =
                    self.edges[cursors.swap_remove(index).edge as usize];
                self_time = self_time.saturating_add(own);
                cursors.extend(&self.branches[first as usize..end as usize]);
            }
        }
        // In a loop of their own, these reads of memory overlap.
        for Cursor { frame, rest: [next, _], .. } in &mut *cursors {
            let at = *next as usize;
            *frame = runs.get(at).copied().unwrap_or_else(|| self.more_runs[at - runs.len()]);
            *next += 1;
        }
        cursors.sort_unstable_by_key(|cursor| cursor.frame);
        self_time
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{Format, FrameKind, TimeRange};

    fn folded(graph: &FlameGraph) -> String {
        String::from_utf8(graph.render(Format::Folded, "", TimeRange::default())).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default()
        })]

        /// Small values make many ties, and few names many edges that begin alike.
        #[test]
        fn edges_merge_and_a_limit_changes_nothing_that_pruning_keeps(
            samples in prop::collection::vec(
                (0..2_u8, any::<prop::sample::Index>(), prop::collection::vec(0..3_u8, 1..4), 1..4_u64), 0..80),
            max_nodes in 1..60_usize,
        ) {
            let (mut table, mut groups) = (StackTable::default(), Groups::new());
            let (mut paths, mut sums) = (vec![Vec::new()], BTreeMap::new());
            for (group, prefix, names, value) in samples {
                let names: Vec<_> = names.iter().map(ToString::to_string).collect();
                let frames: Vec<_> = names.iter().map(|name| table.frame(FrameView::new(name, FrameKind::Native))).collect();
                let prefix = prefix.index(paths.len());
                paths.push([paths[prefix].clone(), names].concat());
                let stack = table.push(narrow(prefix), &frames);
                groups.entry(vec![synthetic(&group.to_string())]).or_default().push((stack, value));
                *sums.entry(format!("{group};{}", paths[stack as usize].join(";"))).or_insert(0) += value;
            }
            let draw = |limit| table.tree().draw(groups.clone(), limit, None, |_| Ok::<_, ()>(())).unwrap();
            let mut whole = draw(None);
            let lines: Vec<_> = sums.iter().map(|(stack, sum)| format!("{stack} {sum}\n")).collect();
            prop_assert_eq!(folded(&whole), lines.concat());

            let mut limited = draw(Some(max_nodes));
            whole.prune(max_nodes);
            limited.prune(max_nodes);
            prop_assert_eq!(folded(&limited), folded(&whole));
        }
    }
}
