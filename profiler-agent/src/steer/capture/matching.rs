//! Whether a thread can have time that a selector matches.

use std::sync::Arc;

use profiler_model::{Labels, Selector, labels};

use crate::facts::Task;

/// A thread, with the labels that all of its series have.
pub struct Candidate {
    pub labels: Labels,
    pub task: Arc<Task>,
}

impl Candidate {
    /// Labels that differ from sample to sample cannot rule a thread out. The server applies the whole selector.
    pub fn may_match(&self, selector: &Selector) -> bool {
        selector.matchers().iter().all(|matcher| {
            let as_it_is = matcher.accepts(self.labels.get(matcher.name()).unwrap_or_default());
            match matcher.name() {
                labels::STATE
                | labels::WAIT
                | labels::WOKEN_BY
                | labels::HELD_BY
                | labels::LOCK
                | labels::PEER
                | labels::ACTIVITY
                | labels::CODEGEN_ID
                | labels::PLAN_OPERATOR => true,
                labels::OPERATOR => {
                    let mut chained =
                        self.task.readers.iter().flat_map(|reader| reader.operators());
                    as_it_is || chained.any(|operator| matcher.accepts(operator))
                }
                _ => as_it_is,
            }
        })
    }
}
