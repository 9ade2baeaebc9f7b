//! Turns stacks of addresses into named ones.

use std::sync::LazyLock;

use profiler_common::lock::LockKind;
use profiler_model::{BatchLimits, Frame, FrameId, FrameKind, Profile, StackId};
use profiler_unwind::{End, FileKey};
use rustc_hash::FxHashMap;

use super::futex::{self, Purpose};
use crate::facts::{FrameName, Names, Stack, WaitReason};

pub const UNSAMPLED: &str = "[unsampled]";

/// What is known of a wait before its frames have names.
pub type Hints = (Option<WaitReason>, Option<LockKind>);

#[derive(Clone, Copy)]
pub struct NamedStack {
    pub id: StackId,
    pub reason: Option<WaitReason>,
    /// For a wait in a futex or a lock.
    pub purpose: Option<Purpose>,
}

/// Puts stacks into one profile. A window's stacks have most of their frames in common, so each is looked up there once.
#[derive(Default)]
pub struct StackWriter {
    frames: FxHashMap<*const FrameName, FrameId>,
}

impl StackWriter {
    /// There are no `hints` for a running thread.
    pub fn add(
        &mut self,
        stack: &Stack,
        hints: Option<Hints>,
        names: &Names,
        profile: &mut Profile,
    ) -> NamedStack {
        let (kernel, reason) = match hints {
            Some((suggests, _)) => waiting(&stack.trace.kernel, suggests, names),
            None => (running(&stack.trace.kernel, names), None),
        };
        let user = user_frames(stack, names);
        let purpose = match (reason, hints) {
            (Some(reason @ (WaitReason::Lock | WaitReason::Condition)), Some((Some(_), lock))) => {
                Some(futex::purpose(
                    &user.iter().map(|it| it.view()).collect::<Vec<_>>(),
                    reason,
                    lock,
                ))
            }
            _ => None,
        };
        let reason = match purpose {
            Some(Purpose::Lock | Purpose::QueuedLock) => Some(WaitReason::Lock),
            Some(Purpose::Condition) => Some(WaitReason::Condition),
            Some(Purpose::Idle) => Some(WaitReason::Idle),
            None => reason,
        };
        NamedStack { id: self.intern(&user, &kernel, stack.trace.end, profile), reason, purpose }
    }

    /// Leaves out the JVM's own way to the heap, which is much the same for every allocation.
    pub fn add_allocation(
        &mut self,
        stack: &Stack,
        names: &Names,
        profile: &mut Profile,
    ) -> NamedStack {
        let mut frames = user_frames(stack, names);
        // Where compiled code writes the counter itself, as without buffers, nothing says which inlined method that is in.
        let is_guess = frames.last().is_some_and(|it| it.kind == FrameKind::Java)
            && !stack.trace.is_allocating();
        let is_known =
            |it: &FrameName| !is_guess || !it.place.as_ref().is_some_and(|place| place.is_inlined);
        if let Some(last) = frames.iter().rposition(|it| it.kind == FrameKind::Java && is_known(it))
        {
            frames.truncate(last + 1);
        }
        NamedStack {
            id: self.intern(&frames, &[], stack.trace.end, profile),
            reason: None,
            purpose: None,
        }
    }

    fn intern(
        &mut self,
        user: &[&FrameName],
        kernel: &[&str],
        end: End,
        profile: &mut Profile,
    ) -> StackId {
        let depth = user.len() + kernel.len();
        // Inlined frames can take a stack past what a server accepts.
        let excess = (depth + 1).saturating_sub(BatchLimits::DEFAULT.stack_depth);
        let root = match end {
            End::Root if depth == 0 => Some(UNSAMPLED),
            End::Root if excess == 0 => None,
            _ => Some(Frame::TRUNCATED),
        };
        let mut frames = Vec::with_capacity(depth + 1);
        frames.extend(root.map(|name| profile.frame(name, FrameKind::Synthetic)));
        frames.extend(user.iter().skip(excess).map(|&name| {
            *self.frames.entry(name).or_insert_with(|| profile.frame_of(name.view()))
        }));
        frames.extend(kernel.iter().rev().map(|name| profile.frame(name, FrameKind::Kernel)));
        profile.stack(frames)
    }
}

/// The names of the user frames as a runtime has them, outermost first.
pub fn exact_names<'a>(stack: &'a Stack, names: &'a Names) -> Vec<&'a str> {
    user_frames(stack, names).iter().map(|it| &*it.exact).collect()
}

/// Outermost first.
fn user_frames<'a>(stack: &'a Stack, names: &'a Names) -> Vec<&'a FrameName> {
    static NAMELESS: LazyLock<[FrameName; 2]> =
        LazyLock::new(|| ["[unknown]", "[anonymous]"].map(FrameName::native));
    let mut frames = Vec::with_capacity(2 * stack.trace.user.len());
    for frame in stack.trace.user.iter().rev() {
        match stack.runtime.get(frame).or_else(|| names.user.get(frame)) {
            Some(names) => frames.extend(names.iter()),
            None => frames.push(&NAMELESS[usize::from(frame.file == FileKey::ANONYMOUS)]),
        }
    }
    frames
}

/// The kernel frames of a running thread, innermost first. All but the interrupted instruction are return addresses.
fn running<'a>(addresses: &[u64], names: &'a Names) -> Vec<&'a str> {
    let calls = addresses
        .iter()
        .enumerate()
        .map(|(index, address)| address.wrapping_sub(u64::from(index > 0)));
    calls.filter_map(|address| Some(&*names.kernel.get(&address)?.name)).collect()
}

/// The same for a wait, and its reason, given what its call `suggests`.
///
/// The kernel leaves its sleeping primitives, such as `schedule_timeout`, out of the stack of a thread
/// that is not running. They are left out here too, so that a wait looks the same whether it was seen
/// while open or as it ended.
fn waiting<'a>(
    addresses: &[u64],
    suggests: Option<WaitReason>,
    names: &'a Names,
) -> (Vec<&'a str>, Option<WaitReason>) {
    let mut frames: Vec<_> =
        addresses.iter().filter_map(|address| names.kernel.get(&address.wrapping_sub(1))).collect();
    if let Some(last) = frames.iter().rposition(|function| is_switching(&function.name)) {
        frames.drain(..=last);
    }
    let reason = WaitReason::decide(suggests, frames.iter().map(|function| &*function.name));
    (frames.into_iter().filter(|it| !it.is_scheduling).map(|it| &*it.name).collect(), reason)
}

/// The scheduler's core and the profiler's own hook, which end every wait's stack and say nothing.
fn is_switching(name: &str) -> bool {
    matches!(name, "schedule" | "__schedule" | "__switch_to" | "finish_task_switch")
        || ["bpf_trace_run", "__bpf_trace_sched", "__traceiter_sched"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
}
