//! Turns stacks of addresses into named ones.

use profiler_common::lock::LockKind;
use profiler_model::{BatchLimits, Frame, FrameKind, FrameView, Profile, StackId};
use profiler_unwind::{End, FileKey};

use super::futex::{self, Purpose};
use crate::facts::{Names, Stack, WaitReason};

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

/// There are no `hints` for a running thread.
pub fn add(
    stack: &Stack,
    hints: Option<Hints>,
    names: &Names,
    profile: &mut Profile,
) -> NamedStack {
    let (kernel, reason) = match hints {
        Some((suggests, _)) => waiting(&stack.trace.kernel, suggests, names),
        None => (running(&stack.trace.kernel, names), None),
    };
    let mut frames: Vec<_> = user_frames(stack, names).iter().map(|it| it.shown).collect();
    let purpose = match (reason, hints) {
        (Some(reason @ (WaitReason::Lock | WaitReason::Condition)), Some((Some(_), lock))) => {
            Some(futex::purpose(&frames, reason, lock))
        }
        _ => None,
    };
    let reason = match purpose {
        Some(Purpose::Lock | Purpose::QueuedLock) => Some(WaitReason::Lock),
        Some(Purpose::Condition) => Some(WaitReason::Condition),
        Some(Purpose::Idle) => Some(WaitReason::Idle),
        None => reason,
    };
    frames.extend(kernel.into_iter().rev().map(|name| FrameView::new(name, FrameKind::Kernel)));
    NamedStack { id: intern(frames, stack.trace.end, profile), reason, purpose }
}

/// Leaves out the JVM's own way to the heap, which is much the same for every allocation.
pub fn add_allocation(stack: &Stack, names: &Names, profile: &mut Profile) -> NamedStack {
    let mut frames: Vec<_> = user_frames(stack, names).iter().map(|it| it.shown).collect();
    // Where compiled code writes the counter itself, as without buffers, nothing says which inlined method that is in.
    let is_guess = frames.last().is_some_and(|it| it.kind == FrameKind::Java);
    let is_known = |it: &FrameView| !is_guess || !it.place.is_some_and(|place| place.is_inlined);
    if let Some(last) = frames.iter().rposition(|it| it.kind == FrameKind::Java && is_known(it)) {
        frames.truncate(last + 1);
    }
    NamedStack { id: intern(frames, stack.trace.end, profile), reason: None, purpose: None }
}

fn intern(frames: Vec<FrameView>, end: End, profile: &mut Profile) -> StackId {
    // Inlined frames can take a stack past what a server accepts.
    let excess = (frames.len() + 1).saturating_sub(BatchLimits::DEFAULT.stack_depth);
    let root = match end {
        End::Root if frames.is_empty() => Some(UNSAMPLED),
        End::Root if excess == 0 => None,
        _ => Some(Frame::TRUNCATED),
    };
    let frames = root
        .map(|name| FrameView::new(name, FrameKind::Synthetic))
        .into_iter()
        .chain(frames.into_iter().skip(excess));
    let frames: Vec<_> = frames.map(|frame| profile.frame_of(frame)).collect();
    profile.stack(frames)
}

/// The names of the user frames as a runtime has them, outermost first.
pub fn exact_names<'a>(stack: &'a Stack, names: &'a Names) -> Vec<&'a str> {
    user_frames(stack, names).iter().map(|it| it.exact).collect()
}

/// See [`FrameName`](crate::facts::FrameName).
struct UserFrame<'a> {
    shown: FrameView<'a>,
    exact: &'a str,
}

/// Outermost first.
fn user_frames<'a>(stack: &'a Stack, names: &'a Names) -> Vec<UserFrame<'a>> {
    let native = |name| UserFrame { shown: FrameView::new(name, FrameKind::Native), exact: name };
    let mut frames = Vec::new();
    for frame in stack.trace.user.iter().rev() {
        if let Some(names) = stack.runtime.get(frame).or_else(|| names.user.get(frame)) {
            frames.extend(names.iter().map(|it| UserFrame { shown: it.view(), exact: &it.exact }));
        } else {
            frames.push(native(if frame.file == FileKey::ANONYMOUS {
                "[anonymous]"
            } else {
                "[unknown]"
            }));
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
