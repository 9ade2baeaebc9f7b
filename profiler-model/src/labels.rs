//! Label sets, the well-known label names, and their limits.

use std::{cmp::Ordering, fmt};

/// The node's name.
pub const NODE: &str = "node";
/// The executable's name.
pub const PROCESS: &str = "process";
/// The Kubernetes workload, else the systemd unit, else the process.
pub const SERVICE_NAME: &str = "service_name";
/// `agent` or `push`.
pub const SOURCE: &str = "source";
/// The thread's name.
pub const TASK: &str = "task";
/// `running`, `runnable`, `sleeping` or `uninterruptible`.
pub const STATE: &str = "state";
/// What an off-CPU thread waits for.
pub const WAIT: &str = "wait";
/// The task that ended a wait.
pub const WOKEN_BY: &str = "woken_by";
/// The task that held the lock which a thread waited for.
pub const HELD_BY: &str = "held_by";
/// That lock's class, where a runtime knows it.
pub const LOCK: &str = "lock";
/// The other end of the socket that a thread waited on.
pub const PEER: &str = "peer";
/// The Kubernetes namespace.
pub const NAMESPACE: &str = "namespace";
/// The Kubernetes pod.
pub const POD: &str = "pod";
/// The container's name within its pod.
pub const CONTAINER: &str = "container";
/// A framework's job.
pub const JOB: &str = "job";
/// The id of a framework's job.
pub const JOB_ID: &str = "job_id";
/// A chain of operators.
pub const VERTEX: &str = "vertex";
/// The id of a chain of operators.
pub const VERTEX_ID: &str = "vertex_id";
/// One link of a chain.
pub const OPERATOR: &str = "operator";
/// A vertex's parallel instance, counted from 0.
pub const SUBTASK: &str = "subtask";
/// What a thread is for, unless it runs a job's tasks. [`role`] has the values.
pub const ROLE: &str = "role";
/// Spark's job group.
pub const JOB_GROUP: &str = "job_group";
/// The id of a Spark SQL execution.
pub const SQL_EXECUTION_ID: &str = "sql_execution_id";
/// What a Spark program has called its job.
pub const JOB_DESCRIPTION: &str = "job_description";
/// The line of the program that made a Spark stage.
pub const CALL_SITE: &str = "call_site";
/// The number of a Spark query's `WholeStageCodegen`.
pub const CODEGEN_ID: &str = "codegen_id";
/// The kind of step of a Spark query's plan, such as `join`.
pub const PLAN_OPERATOR: &str = "plan_operator";
/// What a framework does for an operator, such as `checkpoint`. [`activity`] has the values.
pub const ACTIVITY: &str = "activity";
/// Tells a JVM that runs a job from others of the same name.
pub const JVM: &str = "jvm";

/// A series with any of these is of a job.
pub const OF_A_JOB: [&str; 5] = [JOB, JOB_ID, VERTEX, VERTEX_ID, OPERATOR];

/// The values of [`ROLE`].
pub mod role {
    /// It serves a job's tasks, and runs none.
    pub const HELPER: &str = "helper";
    /// A thread of Spark's driver.
    pub const DRIVER: &str = "driver";
    /// A Python process that works for a JVM's job.
    pub const PYTHON: &str = "python";
    /// It flushes, compacts or reads a back end's state.
    pub const STATE: &str = "state";
    /// It writes or uploads a checkpoint.
    pub const CHECKPOINT: &str = "checkpoint";
    /// It collects garbage.
    pub const GC: &str = "gc";
    /// It compiles.
    pub const JIT: &str = "jit";
    /// A thread with one of these runs no task. Any other value is a user's own label.
    pub const ALL: [&str; 7] = [HELPER, DRIVER, PYTHON, STATE, CHECKPOINT, GC, JIT];
}

/// The values of [`ACTIVITY`].
pub mod activity {
    /// A task starts, restores its state, or ends.
    pub const SETUP: &str = "setup";
    /// The synchronous phase of a checkpoint.
    pub const CHECKPOINT: &str = "checkpoint";
    /// A task has no input but what it holds back until a checkpoint's barriers have all come.
    pub const ALIGNMENT: &str = "alignment";
    /// A state back end reads or writes.
    pub const STATE: &str = "state";
    /// Records are serialised, deserialised or copied.
    pub const SERIALIZATION: &str = "serialization";
    /// A timer fires.
    pub const TIMER: &str = "timer";
    /// Shuffle blocks are fetched.
    pub const SHUFFLE: &str = "shuffle";
    /// What does not fit in memory is written to disk, or read back.
    pub const SPILL: &str = "spill";
}

/// The `task` of a thread while it runs one of Spark's tasks.
pub const SPARK_WORKER: &str = "Executor task launch worker";

/// The value that stands for all those beyond a cardinality limit.
pub const OTHER: &str = "[other]";

/// The default limit on a series' labels.
pub const MAX_LABELS: usize = 64;
/// The default limit on a value's length.
pub const MAX_VALUE_BYTES: usize = 1024;
/// The limit on a name's length.
pub const MAX_NAME_BYTES: usize = 256;

/// Name and value pairs, sorted by name, each name once.
///
/// As in Prometheus, an empty value and a missing label are the same thing, so empty values are never kept.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Labels {
    /// Each name and then its value. A query reads thousands of sets, and so allocates twice for each.
    text: String,
    /// Where each name ends, and where its value does.
    ends: Vec<[usize; 2]>,
}

impl Labels {
    /// No labels.
    pub fn new() -> Self {
        Self::default()
    }

    /// No labels, and room for some with this many bytes in all.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { text: String::with_capacity(bytes), ends: Vec::with_capacity(bytes / 16) }
    }

    /// Sets or replaces a label. An empty value removes it.
    pub fn set(&mut self, name: impl AsRef<str>, value: impl AsRef<str>) {
        let (name, value) = (name.as_ref(), value.as_ref());
        let found = self.position(name);
        let at = found.unwrap_or_else(|at| at);
        let start = self.start(at);
        if found.is_ok() {
            let [_, end] = self.ends.remove(at);
            self.text.drain(start..end);
            self.ends[at..].as_flattened_mut().iter_mut().for_each(|it| *it -= end - start);
        }
        if !value.is_empty() {
            let (middle, length) = (start + name.len(), name.len() + value.len());
            self.text.insert_str(start, name);
            self.text.insert_str(middle, value);
            self.ends[at..].as_flattened_mut().iter_mut().for_each(|it| *it += length);
            self.ends.insert(at, [middle, start + length]);
        }
    }

    /// The label's value, which is never empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.position(name).ok().map(|at| self.pair(at).1)
    }

    /// The pairs, sorted by name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> + Clone {
        (0..self.len()).map(|at| self.pair(at))
    }

    /// Only the labels with these names.
    #[must_use]
    pub fn only<S: AsRef<str>>(&self, names: &[S]) -> Self {
        self.iter()
            .filter(|(name, _)| names.iter().any(|wanted| wanted.as_ref() == *name))
            .collect()
    }

    /// The number of labels.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there is no label.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    fn start(&self, at: usize) -> usize {
        self.ends[..at].last().map_or(0, |[_, end]| *end)
    }

    fn pair(&self, at: usize) -> (&str, &str) {
        let [middle, end] = self.ends[at];
        (&self.text[self.start(at)..middle], &self.text[middle..end])
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        // Most are set in their order, so the search begins with the last.
        let (mut low, mut high, mut at) = (0, self.len(), self.len().saturating_sub(1));
        while low < high {
            match self.pair(at).0.cmp(name) {
                Ordering::Equal => return Ok(at),
                Ordering::Less => low = at + 1,
                Ordering::Greater => high = at,
            }
            at = low.midpoint(high);
        }
        Err(low)
    }
}

impl Ord for Labels {
    fn cmp(&self, other: &Self) -> Ordering {
        self.iter().cmp(other.iter())
    }
}

impl PartialOrd for Labels {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<N: AsRef<str>, V: AsRef<str>> FromIterator<(N, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut labels = Self::new();
        for (name, value) in pairs {
            labels.set(name, value);
        }
        labels
    }
}

/// Writes the selector that matches these labels.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::Selector::from(self).fmt(f)
    }
}

/// A name that a user may not give to a label.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a label name: use up to {MAX_NAME_BYTES} ASCII letters, digits and underscores, \
     not starting with a digit or with two underscores"
)]
pub struct InvalidName(String);

/// Checks a name that a user chose: it must work unquoted in a selector, and `__` starts the reserved names.
pub fn validate_name(name: &str) -> Result<(), InvalidName> {
    if is_plain_name(name) && !name.starts_with("__") && name.len() <= MAX_NAME_BYTES {
        Ok(())
    } else {
        Err(InvalidName(name.to_owned()))
    }
}

/// The name under which a pod's label is stored.
pub fn of_pod_label(key: &str) -> String {
    format!("label_{}", key.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

/// Whether a name needs no quotes in a selector.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// The longest start of `value` that fits [`MAX_VALUE_BYTES`] and splits no character.
pub fn shorten_value(value: &str) -> &str {
    &value[..value.floor_char_boundary(MAX_VALUE_BYTES)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_of_setting_does_not_matter_and_the_last_value_wins() {
        let labels = Labels::from_iter([("b", "1"), ("a", "2"), ("b", "3")]);
        assert_eq!(labels.iter().collect::<Vec<_>>(), [("a", "2"), ("b", "3")]);
    }

    #[test]
    fn any_changes_leave_what_they_would_of_a_map() {
        let (mut labels, mut map) = (Labels::new(), std::collections::BTreeMap::new());
        for step in 0..2000_usize {
            let (name, value) = ("é".repeat(step * step % 13), "v".repeat(step * 7 % 11 % 4));
            labels.set(&name, &value);
            map.insert(name, value);
            map.retain(|_, value| !value.is_empty());
            assert!(labels.iter().eq(map.iter().map(|(name, value)| (&**name, &**value))));
            assert_eq!(labels, map.iter().collect());
        }
    }

    #[test]
    fn an_empty_value_is_a_missing_label() {
        assert_eq!(Labels::from_iter([("a", "1"), ("a", ""), ("b", "")]), Labels::new());
    }

    #[test]
    fn shortening_splits_no_character() {
        assert_eq!(shorten_value(&"€".repeat(400)), "€".repeat(341));
        assert_eq!(shorten_value("short"), "short");
    }

    #[test]
    fn chosen_names_must_work_unquoted() {
        for good in ["a", "_a", "label_app2"] {
            assert_eq!(validate_name(good), Ok(()));
        }
        for bad in ["", "2a", "a.b", "a b", "é", "__name__", &"a".repeat(257)] {
            assert!(validate_name(bad).is_err(), "{bad}");
        }
    }
}
