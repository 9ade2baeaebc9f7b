//! Reads V8's `.cpuprofile`, as Node.js and Chrome write it: a tree of calls, and the node and the time of each sample.

use std::{borrow::Cow, fmt};

use foldhash::HashMap;
use serde::Deserialize;

use super::{
    Budget, ImportError, Recording, Result, Settings,
    recording::{Recorder, wall},
    text, within,
};
use crate::{FrameKind, FrameView, ProfileType, StackId, batch::Limit, names::jit};

const ROOT: &str = "(root)";
const IDLE: &str = "(idle)";
/// The most that a number of a list takes, with its copies.
const NUMBER_BYTES: usize = 32;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File<'a> {
    #[serde(borrow)]
    nodes: Option<Vec<Node<'a>>>,
    #[serde(default)]
    samples: Vec<u64>,
    /// The microseconds before each sample.
    #[serde(default)]
    time_deltas: Vec<f64>,
    #[serde(default)]
    start_time: f64,
    #[serde(default)]
    end_time: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node<'a> {
    id: u64,
    #[serde(borrow)]
    call_frame: CallFrame<'a>,
    #[serde(default)]
    children: Vec<u64>,
    /// Stands in place of `children` in a profile that was cut out of a trace.
    parent: Option<u64>,
    #[serde(default)]
    hit_count: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CallFrame<'a> {
    #[serde(borrow)]
    function_name: Cow<'a, str>,
    #[serde(borrow)]
    url: Cow<'a, str>,
    /// From 0, as the column is.
    line_number: i32,
    column_number: i32,
}

/// Whether it starts as an object, or a list of them. The names of folded text may start with a bracket too.
pub(super) fn is_json(head: &str) -> bool {
    let rest = head.trim_start();
    let rest = rest.strip_prefix('[').unwrap_or(rest).trim_start();
    rest.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
}

/// A sample stands for the time since the one before it.
pub fn read(bytes: &[u8], settings: &Settings, budget: &mut Budget) -> Result<Recording> {
    const OTHER_JSON: ImportError = ImportError::Unsupported {
        what: "JSON, but no .cpuprofile: it has no list of nodes",
        remedy: "in place of a trace, a heap profile or a viewer's file, record with node --cpu-prof",
    };
    let (text, is_damaged) = text::decode(bytes, budget)?;
    if is_damaged {
        return Err(malformed("it is not UTF-8"));
    }
    if text.trim_start().starts_with('[') {
        return Err(OTHER_JSON);
    }
    budget.count(text.matches(['{', '[']).count())?;
    budget.ask(text.len() + NUMBER_BYTES * text.matches(',').count())?;
    let file: File = serde_json::from_str(&text).map_err(malformed)?;
    let nodes = file.nodes.as_deref().ok_or(OTHER_JSON)?;
    if file.samples.is_empty() && nodes.iter().any(|node| node.hit_count > 0) {
        return Err(malformed(
            "it counts hits, but lacks the samples, which say how long they took",
        ));
    }

    let mut tree = Tree::new(nodes)?;
    let mut recorder = Recorder::new(settings, budget);
    let (thread, wall, mut before) = (recorder.thread("", &[])?, wall(), 0);
    for (time, node) in file.timed_samples()? {
        let stack = tree.stack(node, &mut recorder)?;
        recorder.add(thread, &wall, stack, time - before)?;
        if tree.node(node)?.call_frame.function_name != IDLE {
            recorder.add(thread, &ProfileType::OnCpu, stack, time - before)?;
        }
        before = time;
    }
    let note =
        "on_cpu: all but V8's (idle). V8 samples by the clock, so it includes calls that block";
    recorder.finish(nanos(file.end_time - file.start_time).max(before), vec![note.to_owned()])
}

impl File<'_> {
    /// Each sample's nanoseconds since the start, and its node. V8 writes some out of order, with a negative delta.
    fn timed_samples(&self) -> Result<Vec<(u64, u64)>> {
        let (samples, deltas) = (self.samples.len(), self.time_deltas.len());
        if samples != deltas {
            return Err(malformed(format_args!(
                "it has {samples} samples and {deltas} timeDeltas"
            )));
        }
        let times = self.time_deltas.iter().scan(0.0, |sum, delta| {
            *sum += delta;
            Some(nanos(*sum))
        });
        let mut pairs: Vec<_> = times.zip(self.samples.iter().copied()).collect();
        pairs.sort_by_key(|&(time, _)| time);
        Ok(pairs)
    }
}

struct Tree<'a> {
    nodes: HashMap<u64, &'a Node<'a>>,
    parents: HashMap<u64, u64>,
    /// With their depths.
    stacks: HashMap<u64, (StackId, usize)>,
}

impl<'a> Tree<'a> {
    fn new(list: &'a [Node<'a>]) -> Result<Self> {
        let mut tree = Self {
            nodes: HashMap::default(),
            parents: HashMap::default(),
            stacks: HashMap::default(),
        };
        for node in list {
            if tree.nodes.insert(node.id, node).is_some() {
                return Err(malformed(format_args!("two nodes have the id {}", node.id)));
            }
        }
        for node in list {
            let links = node.children.iter().map(|&child| (child, node.id));
            for (child, parent) in links.chain(node.parent.map(|parent| (node.id, parent))) {
                tree.node(child)?;
                if tree.parents.insert(child, parent).is_some_and(|other| other != parent) {
                    return Err(malformed(format_args!("node {child} has two parents")));
                }
            }
        }
        Ok(tree)
    }

    fn node(&self, id: u64) -> Result<&'a Node<'a>> {
        let missing = || malformed(format_args!("it refers to node {id}, which it does not have"));
        self.nodes.get(&id).copied().ok_or_else(missing)
    }

    fn stack(&mut self, leaf: u64, recorder: &mut Recorder) -> Result<StackId> {
        let (mut missing, mut next) = (Vec::new(), Some(leaf));
        while let Some(id) = next.filter(|id| !self.stacks.contains_key(id)) {
            missing.push(self.node(id)?);
            if missing.len() > self.nodes.len() {
                return Err(malformed(format_args!("node {id} is its own caller")));
            }
            next = self.parents.get(&id).copied();
        }
        let (mut stack, mut depth) = next.map_or((StackId::EMPTY, 0), |id| self.stacks[&id]);
        for Node { id, call_frame, .. } in missing.into_iter().rev() {
            if depth > 0 || call_frame.function_name != ROOT {
                depth += 1;
                within(Limit::StackDepth, depth, recorder.budget.limits.stack_depth)
                    .map_err(|error| error.at(format_args!("node {id}")))?;
                let frame =
                    recorder.frame(FrameView::new(&call_frame.name(), FrameKind::Native))?;
                stack = recorder.stack(stack, [frame])?;
            }
            self.stacks.insert(*id, (stack, depth));
        }
        Ok(stack)
    }
}

impl CallFrame<'_> {
    /// As V8 writes it into a perf map.
    fn name(&self) -> String {
        let Self { function_name, url, .. } = self;
        let [line, column] = [self.line_number, self.column_number].map(|it| i64::from(it) + 1);
        if url.is_empty() {
            jit::of_symbol(function_name)
        } else {
            jit::of_symbol(&format!("JS:~{function_name} {url}:{line}:{column}"))
        }
    }
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
fn nanos(micros: f64) -> u64 {
    (micros * 1e3).round() as u64
}

fn malformed(reason: impl fmt::Display) -> ImportError {
    ImportError::Malformed(format!("this is not a whole, valid .cpuprofile: {reason}"))
}
