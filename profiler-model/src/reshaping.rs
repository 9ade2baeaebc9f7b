//! Focusing on frames, hiding frames, and turning stacks upside down.

use std::str::FromStr;

use regex::{Regex, RegexBuilder};

use crate::{FlameGraph, Frame, FrameKind, Groups, StackTable, layout::synthetic};

/// The most that a compiled pattern takes.
const PATTERN_BYTES: usize = 1 << 20;
/// What a frame takes in the table that is drawn, and then in the graph, besides its texts.
const FRAME_BYTES: usize = 256;

/// Text that a frame's name holds, or a regular expression between slashes. Letter case does not count.
#[derive(Clone, Debug)]
pub struct FramePattern(Regex);

impl FromStr for FramePattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, regex::Error> {
        let text = text.trim();
        let expression =
            text.strip_prefix('/').and_then(|it| it.strip_suffix('/')).filter(|it| !it.is_empty());
        let source = expression.map_or_else(|| regex::escape(text), str::to_owned);
        RegexBuilder::new(&source)
            .case_insensitive(true)
            .size_limit(PATTERN_BYTES)
            .build()
            .map(Self)
    }
}

/// How to change a graph's stacks. The frames of `group_by` stay as they are.
#[derive(Clone, Debug, Default)]
pub struct Reshaping {
    /// Keeps only the stacks that hold such a frame.
    pub focus: Option<FramePattern>,
    /// Takes such frames out of their stacks, so their own time goes to their callers. Markers such as `[truncated]` stay.
    pub hide: Option<FramePattern>,
    /// Starts each stack at its innermost frame.
    pub is_inverted: bool,
}

impl Reshaping {
    /// Whether it changes nothing.
    pub fn is_none(&self) -> bool {
        self.focus.is_none() && self.hide.is_none() && !self.is_inverted
    }

    /// `graph` must be whole, and its first `groups` levels labels. The other arguments are as for
    /// [`StackTree::draw`](crate::StackTree::draw).
    pub fn apply<E>(
        &self,
        graph: &FlameGraph,
        groups: usize,
        max_nodes: Option<usize>,
        keep_room: impl Fn(usize) -> Result<(), E>,
    ) -> Result<FlameGraph, E> {
        let frames = graph.frames();
        keep_room(frames.iter().map(|it| FRAME_BYTES + 2 * it.view().bytes()).sum())?;
        let matches = |pattern: &Option<FramePattern>, otherwise: bool| -> Vec<bool> {
            let test = |it: &Frame| {
                pattern.as_ref().map_or(otherwise, |pattern| pattern.0.is_match(&it.to_string()))
            };
            frames.iter().map(test).collect()
        };
        let (is_focused, mut is_hidden) = (matches(&self.focus, true), matches(&self.hide, false));
        for (is_hidden, frame) in is_hidden.iter_mut().zip(frames) {
            *is_hidden &= frame.view().kind != FrameKind::Synthetic;
        }
        let (mut table, mut sums) = (StackTable::default(), Groups::new());
        let ids: Vec<_> = frames.iter().map(|it| table.frame(it.view())).collect();
        let all_hidden = table.frame(synthetic(Frame::HIDDEN).view());

        let (mut path, mut shown) = (Vec::new(), Vec::new());
        for node in &graph.nodes()[1..] {
            path.truncate(node.depth - 1);
            path.push(node.frame);
            let Some((roots, stack)) = path.split_at_checked(groups).filter(|_| node.self_time > 0)
            else {
                continue;
            };
            if !stack.iter().any(|&it| is_focused[it]) {
                continue;
            }
            shown.clear();
            shown.extend(stack.iter().filter(|&&it| !is_hidden[it]).map(|&it| ids[it]));
            shown.extend(shown.is_empty().then_some(all_hidden));
            if self.is_inverted {
                shown.reverse();
            }
            keep_room(table.stack_bytes())?;
            let roots = roots.iter().map(|&it| frames[it].clone()).collect();
            sums.entry(roots).or_default().push((table.push(0, &shown), node.self_time));
        }
        table.tree().draw(sums, max_nodes, graph.type_id().cloned(), keep_room)
    }
}
