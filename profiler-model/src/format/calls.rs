//! A graph as pprof and OTLP have it: stacks of calls, each a function with those that were inlined into it.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::{FlameGraph, Frame, TypeId, TypeSelection};

/// Gives each stack that has time of its own, as indexes of the graph's frames from the root on.
pub fn each_stack(graph: &FlameGraph, mut visit: impl FnMut(&[usize], i64)) {
    let mut path = Vec::new();
    for node in graph.nodes() {
        if let Some(callers) = node.depth.checked_sub(1) {
            path.truncate(callers);
            path.push(node.frame);
        }
        if node.self_time > 0 {
            visit(&path, i64::try_from(node.self_time).unwrap_or(i64::MAX));
        }
    }
}

/// A stack's calls, leaf first. A call has one kind and one build, so a method that was inlined from another class
/// is a call of its own.
pub fn calls<'a>(frames: &'a [Frame], stack: &'a [usize]) -> impl Iterator<Item = &'a [usize]> {
    let calls = stack.chunk_by(|&outer, &inner| {
        let (outer, inner) = (&frames[outer], &frames[inner]);
        let build = outer.place().unwrap_or_default().build;
        outer.kind == inner.kind
            && inner.place().is_some_and(|it| it.is_inlined && it.build == build)
    });
    calls.rev()
}

/// The first part of the id, which neither format has a field for. Nothing is stored as `full`, so it reads back as
/// wall time.
pub fn family(id: &TypeId) -> Option<&str> {
    (Some(id) != TypeSelection::Full.type_id().as_ref()).then(|| id.name())
}

/// A table of strings, which starts with the empty one.
pub struct Strings(IndexSet<String, RandomState>);

impl Default for Strings {
    fn default() -> Self {
        Self(IndexSet::from_iter([String::new()]))
    }
}

impl Strings {
    pub fn index(&mut self, text: &str) -> usize {
        self.0.get_index_of(text).unwrap_or_else(|| self.0.insert_full(text.to_owned()).0)
    }

    pub fn into_list(self) -> Vec<String> {
        self.0.into_iter().collect()
    }
}
