//! Stacks like a Flink job's: about 100 frames, a trunk that all jobs share, and a tail of rare stacks without end.

use fastrand::Rng;
use profiler_model::{FlatProfile, FrameId, FrameKind, FrameView, Place, StackId};
use rustc_hash::FxHashMap;

use super::mix;

/// The chance of a rank of at least r is r to the minus this. So distinct stacks grow with the samples to the power
/// 0.625: ten times the samples have four times the stacks.
const TAIL: f64 = 0.6;
const TRUNK_FRAMES: u64 = 64;
const DEPTH: u64 = 100;
/// A stack leaves a more common one up to this many frames before its end, and has up to as many of its own.
const BRANCH_FRAMES: u64 = 12;
/// Functions of the JDK, the framework and libraries, and those of each job. A job's are 3 in 10 beyond the trunk.
const LIBRARY_FUNCTIONS: f64 = 20_000.0;
const JOB_FUNCTIONS: u64 = 200;
/// The lines of a function at which it is seen.
const LINES: u64 = 2;
const SLEEP: [&str; 5] =
    ["entry_SYSCALL_64", "do_syscall_64", "do_futex", "futex_wait", "schedule"];

const PACKAGES: [&str; 8] = [
    "org.apache.flink.streaming.runtime.tasks",
    "org.apache.flink.runtime.io.network.partition",
    "org.apache.flink.api.common.typeutils",
    "org.apache.flink.runtime.state.heap",
    "org.apache.kafka.clients.consumer.internals",
    "com.fasterxml.jackson.databind.deser",
    "java.util.concurrent",
    "java.lang.invoke",
];
const NOUNS: [&str; 16] = [
    "Stream", "Record", "Buffer", "Channel", "State", "Window", "Input", "Output", "Event", "Task",
    "Key", "Value", "Timer", "Segment", "Writer", "Reader",
];
const VERBS: [&str; 8] = ["process", "emit", "read", "write", "copy", "get", "serialize", "invoke"];

/// The stacks of one kind of thread in one job.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Family {
    pub seed: u64,
    pub service: u64,
    pub thread: u64,
    pub sleeps: bool,
}

#[derive(Clone, Copy)]
struct Stack {
    id: StackId,
    depth: u64,
}

/// Builds one batch's stacks. A family and a rank give the same frames in every batch.
#[derive(Default)]
pub struct Stacks {
    pub profile: FlatProfile,
    frames: FxHashMap<(u64, u32), FrameId>,
    ranks: FxHashMap<(Family, u64), Stack>,
    trunks: FxHashMap<u64, StackId>,
    /// Where the kernel takes a stack that sleeps.
    asleep: FxHashMap<StackId, StackId>,
    name: String,
    /// A hash of the names of each stack but the empty one.
    hashes: Vec<u64>,
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "it is positive, and rounds down"
)]
fn whole(number: f64) -> u64 {
    number as u64
}

impl Stacks {
    pub fn draw(&mut self, family: Family, random: &mut Rng) -> StackId {
        let stack = self.ranked(family, whole((1.0 - random.f64()).powf(-1.0 / TAIL)) - 1).id;
        if !family.sleeps {
            return stack;
        }
        let known = self.asleep.get(&stack).copied();
        let asleep = known.unwrap_or_else(|| {
            (0..SLEEP.len() as u64).fold(stack, |stack, function| self.call(stack, function))
        });
        self.asleep.insert(stack, asleep);
        asleep
    }

    pub fn hash(&self, stack: StackId) -> u64 {
        stack.index().checked_sub(1).map_or(0, |index| self.hashes[index])
    }

    fn ranked(&mut self, family: Family, rank: u64) -> Stack {
        if let Some(&known) = self.ranks.get(&(family, rank)) {
            return known;
        }
        let Family { seed, service, thread, sleeps } = family;
        let mut random = Rng::with_seed(mix(&[seed, service, thread, sleeps.into(), rank]));
        let (mut stack, depth) = if rank == 0 {
            let mut shared = Rng::with_seed(mix(&[seed, thread]));
            let known = self.trunks.get(&thread).copied();
            let id = known.unwrap_or_else(|| {
                (0..TRUNK_FRAMES).fold(StackId::EMPTY, |stack, _| {
                    self.call(stack, library_function(&mut shared))
                })
            });
            self.trunks.insert(thread, id);
            (Stack { id, depth: TRUNK_FRAMES }, DEPTH)
        } else {
            let mut base =
                self.ranked(family, whole((rank as f64).powf(random.f64())).min(rank) - 1);
            for _ in 0..random.u64(1..=BRANCH_FRAMES).min(base.depth - TRUNK_FRAMES) {
                base = Stack {
                    id: self.profile.stacks()[base.id.index() - 1].0,
                    depth: base.depth - 1,
                };
            }
            (base, base.depth + random.u64(1..=BRANCH_FRAMES))
        };
        while stack.depth < depth {
            let is_own = random.u8(..10) < 3;
            let function = if is_own {
                ((service + 1) << 32) + random.u64(..JOB_FUNCTIONS)
            } else {
                library_function(&mut random)
            };
            stack = Stack { id: self.call(stack.id, function), depth: stack.depth + 1 };
        }
        self.ranks.insert((family, rank), stack);
        stack
    }

    fn call(&mut self, prefix: StackId, function: u64) -> StackId {
        let kernel = usize::try_from(function).ok().and_then(|index| SLEEP.get(index));
        // A function is at the same line wherever its callers are the same.
        let line = (mix(&[self.hash(prefix), function]) % LINES) as u32;
        let frame = *self
            .frames
            .entry((function, if kernel.is_some() { 0 } else { line }))
            .or_insert_with(|| {
                if let Some(name) = kernel {
                    return self.profile.push_frame(FrameView::new(name, FrameKind::Kernel));
                }
                let name = java_name(function, &mut self.name);
                let file = format!("{}.java", name.rsplit('.').nth(1).unwrap_or_default());
                let (start_line, build) = (
                    20 + (function % 900) as u32,
                    format!("{:016x}", mix(&[function >> 32, function % 2048])),
                );
                let place = Place {
                    line: start_line + 1 + line,
                    file: &*file,
                    build: &*build,
                    start_line,
                    is_inlined: function.is_multiple_of(3),
                };
                self.profile.push_frame(FrameView {
                    name,
                    kind: FrameKind::Java,
                    place: Some(place),
                })
            });
        self.hashes.push(mix(&[self.hash(prefix) ^ function]));
        self.profile.push_stack(prefix, frame)
    }
}

/// A function's chance is one over its number.
fn library_function(random: &mut Rng) -> u64 {
    SLEEP.len() as u64 + whole((LIBRARY_FUNCTIONS.log2() * random.f64()).exp2())
}

/// The low digits of the function's number choose its words, so no two have the same name.
fn java_name(function: u64, name: &mut String) -> &str {
    let digit = |shift: u32, words: &[&'static str]| {
        words[usize::from((function >> shift).to_le_bytes()[0]) % words.len()]
    };
    let job = function >> 32;
    name.clear();
    if job > 0 {
        name.extend(["com.example.pipelines.job", &job.to_string(), "."]);
    }
    name.extend([
        digit(0, &PACKAGES),
        ".",
        digit(3, &NOUNS),
        digit(7, &NOUNS),
        ".",
        digit(11, &VERBS),
        digit(14, &NOUNS),
    ]);
    name
}
