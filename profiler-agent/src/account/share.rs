//! Divides a pool's exact total among its stacks.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use profiler_common::clock::State;
use profiler_common::lock::LockKind;
use profiler_common::memory::MemoryUse;
use profiler_common::peer::Peer;
use profiler_common::place::{Place, PodKey};
use rustc_hash::FxHashMap;

use super::ProcessNames;
use super::counts::Remembered;
use crate::facts::{Stack, Task, WaitReason};

/// How many of a pool's stacks are kept for windows in which it has time but no sample.
const LATEST_STACKS: usize = 64;
/// They are forgotten when the pool has had no time for this many windows.
const LATEST_WINDOWS: u32 = 6;
/// And at this age, as they may be of work that is long over, and they keep their binaries open.
pub(super) const LATEST_AGE: Duration = Duration::from_mins(5);

/// Who ended a wait or held its lock, once the window closes.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Waker {
    pub name: Arc<str>,
    /// If this turns out to have opted out, the name must go.
    pub pod: PodKey,
}

/// The value of `woken_by` or `held_by`.
impl AsRef<str> for Waker {
    fn as_ref(&self) -> &str {
        &self.name
    }
}

/// What a sample says about where time went.
#[derive(Clone, Debug)]
pub struct Cause<W = Waker> {
    pub stack: Arc<Stack>,
    /// Why the thread waited, if that is known without the names of its kernel frames.
    pub reason: Option<WaitReason>,
    /// What it waited for, where that may be a lock.
    pub lock: Option<LockKind>,
    pub peer: Option<Peer>,
    /// The thread that ended the wait.
    pub waker: Option<W>,
}

impl<W> Cause<W> {
    pub fn new(stack: Arc<Stack>, reason: Option<WaitReason>) -> Self {
        Self { stack, reason, lock: None, peer: None, waker: None }
    }

    pub(super) fn map<V>(self, name: impl FnOnce(W) -> V) -> Cause<V> {
        let Self { stack, reason, lock, peer, waker } = self;
        Cause { stack, reason, lock, peer, waker: waker.map(name) }
    }

    /// Stacks compare by address. Equal ones at two addresses merely stay apart until they are named.
    fn key(&self) -> impl Eq + Hash + use<W> {
        (Arc::as_ptr(&self.stack), self.reason, self.lock, self.peer)
    }
}

/// A lock's holder, and where it was.
#[derive(Clone)]
pub struct Holder<W = Waker> {
    pub thread: W,
    /// Absent if it has no sample with the lock.
    pub stack: Option<Arc<Stack>>,
    /// Whether that sample is off the CPU.
    pub was_waiting: bool,
}

impl<W: PartialEq> PartialEq for Holder<W> {
    fn eq(&self, other: &Self) -> bool {
        self.thread == other.thread
            && self.stack.as_ref().map(Arc::as_ptr) == other.stack.as_ref().map(Arc::as_ptr)
    }
}

impl<W: Eq> Eq for Holder<W> {}

impl<W: Hash> Hash for Holder<W> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.thread, self.stack.as_ref().map(Arc::as_ptr)).hash(state);
    }
}

impl<W: PartialEq> PartialEq for Cause<W> {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key() && self.waker == other.waker
    }
}

impl<W: Eq> Eq for Cause<W> {}

impl<W: Hash> Hash for Cause<W> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.key(), &self.waker).hash(state);
    }
}

/// What a sample's weight is.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Evidence {
    /// The measured duration of that very wait.
    Exact,
    /// The time that the sample stands for on average.
    Estimated,
}

type Weights = Vec<(Cause, u64)>;
/// Holders, each with its part of some time.
pub type Blame<W = Waker> = Vec<(Holder<W>, u64)>;
pub(super) type PoolKey = (Arc<ProcessNames>, Place, Arc<Task>);

/// The samples of one pool in one state.
pub(super) struct Shares<W = Waker> {
    exact: FxHashMap<Cause<W>, u64>,
    estimated: FxHashMap<Cause<W>, u64>,
    /// The part of each cause's weight whose holder is known.
    blame: FxHashMap<Cause<W>, FxHashMap<Holder<W>, u64>>,
}

impl<W> Default for Shares<W> {
    fn default() -> Self {
        Self {
            exact: FxHashMap::default(),
            estimated: FxHashMap::default(),
            blame: FxHashMap::default(),
        }
    }
}

impl<W: Eq + Hash> Shares<W> {
    #[allow(clippy::mutable_key_type, reason = "a stack compares by its address")]
    pub fn add(&mut self, evidence: Evidence, cause: Cause<W>, weight: u64) {
        let weights =
            if evidence == Evidence::Exact { &mut self.exact } else { &mut self.estimated };
        if weight > 0 {
            *weights.entry(cause).or_default() += weight;
        }
    }

    #[allow(clippy::mutable_key_type, reason = "a stack compares by its address")]
    pub fn blame(&mut self, cause: Cause<W>, holders: impl IntoIterator<Item = (Holder<W>, u64)>) {
        let known = self.blame.entry(cause).or_default();
        holders
            .into_iter()
            .for_each(|(holder, weight)| *known.entry(holder).or_default() += weight);
    }

    pub fn wakers(&self) -> impl Iterator<Item = &W> {
        self.exact.keys().chain(self.estimated.keys()).filter_map(|cause| cause.waker.as_ref())
    }

    pub fn merge<V>(&mut self, other: Shares<V>, mut name_waker: impl FnMut(V) -> W) {
        for (evidence, weights) in
            [(Evidence::Exact, other.exact), (Evidence::Estimated, other.estimated)]
        {
            for (cause, weight) in weights {
                self.add(evidence, cause.map(&mut name_waker), weight);
            }
        }
        for (cause, holders) in other.blame {
            let cause = cause.map(&mut name_waker);
            let name = |(Holder { thread, stack, was_waiting }, weight)| {
                (Holder { thread: name_waker(thread), stack, was_waiting }, weight)
            };
            self.blame(cause, holders.into_iter().map(name));
        }
    }
}

impl Shares {
    /// The holders' parts of `time`, which went to this cause.
    fn blame_for(&self, cause: &Cause, time: u64) -> Blame {
        let Some(holders) = self.blame.get(cause) else { return Vec::new() };
        let whole: u64 = [&self.exact, &self.estimated].iter().filter_map(|it| it.get(cause)).sum();
        let unknown = whole.saturating_sub(holders.values().sum());
        // Less than this is what rounding has left.
        let unknown = (unknown > whole >> 10).then_some((None, unknown));
        let weights: Vec<_> =
            holders.iter().map(|(it, weight)| (Some(it), *weight)).chain(unknown).collect();
        let parts = apportion(time, &weights).into_iter();
        parts.filter_map(|(holder, time)| Some((holder?.clone(), time))).collect()
    }
}

/// What a total is of.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(super) enum Quantity {
    Time(State),
    Bytes(MemoryUse),
}

#[derive(Default)]
struct Latest {
    weights: Weights,
    age: Duration,
    idle_windows: u32,
}

pub struct Divider {
    pub max_tasks: usize,
    latest: FxHashMap<(PoolKey, Quantity), Latest>,
    pub(super) remembered: FxHashMap<PoolKey, Remembered>,
}

impl Divider {
    /// A process's tasks beyond `max_tasks` in a window are summed as `[other]`.
    pub fn new(max_tasks: usize) -> Self {
        Self { max_tasks, latest: FxHashMap::default(), remembered: FxHashMap::default() }
    }

    /// Measured waits keep their durations, and the estimates share what is left. The parts add up to
    /// `total` exactly.
    pub(super) fn share_out(
        &mut self,
        pool: (PoolKey, Quantity),
        total: u64,
        shares: &Shares,
    ) -> Vec<(Option<Cause>, u64, Blame)> {
        if total == 0 {
            return Vec::new();
        }
        let [exact, estimated]: [Weights; 2] = [&shares.exact, &shares.estimated]
            .map(|all| all.iter().map(|(cause, weight)| (cause.clone(), *weight)).collect());
        let measured = exact.iter().map(|(_, weight)| weight).sum::<u64>().min(total);
        let latest = self.latest.entry(pool).or_default();
        latest.idle_windows = 0;
        let Some(others) =
            [&estimated, &latest.weights, &exact].into_iter().find(|it| !it.is_empty())
        else {
            return vec![(None, total, Vec::new())];
        };
        let parts =
            apportion(measured, &exact).into_iter().chain(apportion(total - measured, others));
        let parts = parts.map(|(cause, time)| {
            let blame = shares.blame_for(&cause, time);
            (Some(cause), time, blame)
        });
        let parts = parts.collect();
        if !estimated.is_empty() {
            (latest.weights, latest.age) = (estimated, Duration::ZERO);
            // A fair choice, where the heaviest would leave out all that is spread over many stacks.
            if latest.weights.len() > LATEST_STACKS {
                latest.weights = apportion(LATEST_STACKS as u64, &latest.weights);
            }
            latest.weights.shrink_to_fit();
        }
        parts
    }

    pub(super) fn end_window(&mut self, length: Duration) {
        self.remembered.retain(|_, remembered| remembered.grow_older(length));
        self.latest.retain(|_, latest| {
            latest.idle_windows += 1;
            latest.age += length;
            !latest.weights.is_empty()
                && latest.idle_windows <= LATEST_WINDOWS
                && latest.age <= LATEST_AGE
        });
    }
}

/// Splits `amount` in proportion to the weights. Rounding running sums loses nothing.
pub fn apportion<T: Clone>(amount: u64, weights: &[(T, u64)]) -> Vec<(T, u64)> {
    let whole: u128 = weights.iter().map(|(_, weight)| u128::from(*weight)).sum();
    let (mut running, mut given) = (0, 0);
    let parts = weights.iter().map(|(cause, weight)| {
        running += u128::from(*weight);
        let due = u64::try_from(u128::from(amount) * running / whole.max(1)).unwrap_or(amount);
        (cause.clone(), due - std::mem::replace(&mut given, due))
    });
    parts.filter(|(_, part)| *part > 0).collect()
}
