//! Who holds `threading`'s locks, from 3.11 on. They name no owner, but a frame inside `with lock:` keeps that lock on its stack
//! of values.

use rustc_hash::FxHashMap;

use super::heap::Heap;
use super::object::Object;

const MAX_FRAMES: usize = 1024;
const MAX_DEPTH: u64 = 64;
const MAX_TABLE_BYTES: u64 = 1 << 16;
/// From 3.12 on, a frame with this owner or a later is the interpreter's own.
const OWNED_BY_INTERPRETER: u64 = 3;
/// Functions that wait for something else than a lock's holder. `Condition.wait` even lets go of a lock inside its `with`.
const SIGNALLED: [&str; 4] = ["wait", "join", "_wait_for_tstate_lock", "_worker"];

/// A thread state's frames, innermost first, each with its code.
fn frames<'a>(heap: &'a Heap, state: u64) -> impl Iterator<Item = (u64, Object<'a>)> {
    let layout = heap.layout;
    let innermost = match heap.minor {
        ..=10 => None,
        11 | 12 => heap
            .pointer(state, layout.thread_cframe)
            .and_then(|it| heap.pointer(it, layout.cframe_frame)),
        _ => heap.pointer(state, layout.thread_frame),
    };
    let all = std::iter::successors(innermost, |&frame| heap.pointer(frame, layout.frame_previous));
    let own = all
        .take(MAX_FRAMES)
        .filter(|&it| heap.integer(it, layout.frame_mark, 1) < Some(OWNED_BY_INTERPRETER));
    own.filter_map(|frame| Some((frame, heap.object(heap.pointer(frame, layout.frame_code)? & !7))))
}

/// Whether the thread's wait may be for a holder.
pub fn may_contend(heap: &Heap, state: u64) -> bool {
    let name = frames(heap, state).next().and_then(|(_, code)| code.field(heap.layout.code_name));
    name.is_some_and(|name| !SIGNALLED.iter().any(|it| name.is_text(it)))
}

/// How many values lie on the stack throughout the innermost block that has a handler and holds this instruction.
fn depth_at(table: &[u8], instruction: u64) -> Option<u64> {
    let mut bytes = table.iter();
    // Six bits a byte, highest first.
    let mut number = || {
        let mut value = 0;
        bytes.find(|&&byte| {
            value = value << 6 | u64::from(byte & 63);
            byte & 64 == 0
        })?;
        Some(value)
    };
    loop {
        let [start, length, _target, depth] = [number()?, number()?, number()?, number()?];
        if instruction.wrapping_sub(start) < length {
            return Some(depth >> 1);
        }
    }
}

fn locks_in<'a>(
    heap: &'a Heap,
    frame: u64,
    code: Object<'a>,
) -> Option<impl Iterator<Item = Object<'a>>> {
    let layout = heap.layout;
    let first = code.address.checked_add(layout.code_instructions.into())?;
    let instruction = heap.pointer(frame, layout.frame_instruction)?.checked_sub(first)? / 2;
    let depth = depth_at(&code.field(layout.code_handlers)?.bytes(MAX_TABLE_BYTES)?, instruction)?;
    let stack = u64::from(layout.frame_locals) + 8 * code.read(layout.code_locals, 4)?;
    let values =
        (0..depth.min(MAX_DEPTH)).filter_map(move |index| heap.pointer(frame, stack + 8 * index));
    // Up to 3.13 it is the bound method `__exit__` that lies there.
    let objects = values.filter_map(|value| match heap.object(value & !7) {
        method if method.is_a("builtin_function_or_method") => method.field(layout.method_self),
        other => Some(other),
    });
    Some(objects.filter(|it| it.is_a("_thread.lock") || it.is_a("_thread.RLock")))
}

/// By the address of a lock's mutex or semaphore: the id of the thread that holds it, unless several seem to.
pub fn holders(heap: &Heap, states: impl Iterator<Item = u64>) -> FxHashMap<u64, Option<u32>> {
    let (layout, mut found) = (heap.layout, FxHashMap::default());
    for state in states {
        let tid = heap.integer(state, layout.thread_native_id, 4).and_then(|it| it.try_into().ok());
        let name = frames(heap, state).next().and_then(|(_, code)| code.field(layout.code_name));
        let is_sure = name.is_some_and(|it| !it.is_text(SIGNALLED[0]));
        for lock in
            frames(heap, state).filter_map(|(frame, code)| locks_in(heap, frame, code)).flatten()
        {
            let body = lock.address.wrapping_add(layout.object_body.into());
            for address in
                [Some(body), heap.pointer(body, 0_u64)].into_iter().flatten().filter(|_| is_sure)
            {
                found
                    .entry(address)
                    .and_modify(|it: &mut Option<u32>| *it = it.filter(|_| *it == tid))
                    .or_insert(tid);
            }
        }
    }
    // What was not read may have held another claim.
    if heap.is_spent() { FxHashMap::default() } else { found }
}
