//! What a token may see.

use std::sync::Arc;

use foldhash::HashSet;
use profiler_model::{
    Labels, Selector,
    labels::{HELD_BY, NAMESPACE, NODE, OF_A_JOB, OTHER, POD, TASK, WOKEN_BY},
    selector::Matcher,
};

/// The labels that name a task other than the series' own, which may be another team's.
pub const OF_OTHER_TASKS: [&str; 2] = [WOKEN_BY, HELD_BY];
/// An agent names a lock's holder only if these labels are the same as its waiter's.
pub const PLACE: [&str; 3] = [NODE, NAMESPACE, POD];

/// The series that match a selector.
#[derive(Clone)]
pub struct Scope(Arc<Selector>);

impl Scope {
    pub fn everything() -> Self {
        Self::of(Selector::default())
    }

    pub fn of(selector: Selector) -> Self {
        Self(Arc::new(selector))
    }

    pub fn selector(&self) -> &Selector {
        &self.0
    }

    pub fn is_everything(&self) -> bool {
        self.0.matchers().is_empty()
    }

    /// What the selector matches within the scope.
    pub fn narrow(&self, mut selector: Selector) -> Selector {
        self.0.matchers().iter().cloned().for_each(|matcher| selector.push(matcher));
        selector
    }

    /// Whether the selector has all of the scope's conditions.
    pub fn contains(&self, selector: &Selector) -> bool {
        let has = |own: &Matcher| {
            let parts = (own.name(), own.operator(), own.value());
            selector.matchers().iter().any(|it| (it.name(), it.operator(), it.value()) == parts)
        };
        self.0.matchers().iter().all(has)
    }

    /// Whether it may see only some threads of a process.
    pub fn divides_processes(&self) -> bool {
        self.0.matchers().iter().any(|it| it.name() == TASK || OF_A_JOB.contains(&it.name()))
    }

    /// Whether a lock's holder is within it whenever the waiter is.
    pub fn keeps_places_whole(&self) -> bool {
        self.0.matchers().iter().all(|it| PLACE.contains(&it.name()))
    }
}

/// The tasks that a scope's series may name.
#[derive(Default)]
pub struct Acquaintances {
    /// Names that a task within the scope has.
    pub wakers: HashSet<String>,
    pub knows_every_holder: bool,
    /// Each a place and a name, of which no task is outside the scope.
    pub holders: HashSet<(Labels, String)>,
}

impl Acquaintances {
    /// Makes all other tasks read `[other]`. Gives whether a holder's stacks in this series might be such a task's.
    pub fn conceal(&self, labels: &mut Labels) -> bool {
        if labels.get(WOKEN_BY).is_some_and(|name| !self.wakers.contains(name)) {
            labels.set(WOKEN_BY, OTHER);
        }
        let is_known = |name: &str| {
            name != OTHER && self.holders.contains(&(labels.only(&PLACE), name.to_owned()))
        };
        let is_stranger = !self.knows_every_holder && !labels.get(HELD_BY).is_some_and(is_known);
        if is_stranger && labels.get(HELD_BY).is_some() {
            labels.set(HELD_BY, OTHER);
        }
        is_stranger
    }
}
