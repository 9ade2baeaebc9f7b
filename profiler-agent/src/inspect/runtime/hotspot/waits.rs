//! What a Java stack says of a wait that the kernel sees only as a futex.

use crate::facts::{Parts, StackReader, Verdict, WaitReason};

/// Parts of the names of frames in which a thread is held for a collection: the JVM's own, and for a JVM
/// without symbols the stubs that lead to them. Most safepoints are collections, though not all.
static HELD_FOR_GC: Parts = Parts::new(&[
    "SafepointSynchronize::block",
    "SafepointMechanism::",
    "MemAllocator::",
    "Heap::mem_allocate",
    "Heap::allocate_new_tlab",
    "[SafepointBlob",
    "new_instance",
    "new_array",
    "new_type_array",
    "new_object_array",
    "multianewarray",
    "java.lang.Runtime.gc",
    "JVM_GC",
]);

/// Whether a frame's name is a Java method's.
pub fn is_java(name: &str) -> bool {
    !name.starts_with('[') && !name.contains("::") && name.contains('.')
}

/// The innermost Java frame, and the JVM's frames that it called.
fn innermost<'a>(frames: &'a [&'a str]) -> &'a [&'a str] {
    &frames[frames.iter().rposition(|name| is_java(name)).unwrap_or(0)..]
}

pub fn is_held_for_gc(frames: &[&str]) -> bool {
    innermost(frames).iter().any(|name| {
        let is_own = !is_java(name) || name.starts_with("java.lang.Runtime");
        is_own && HELD_FOR_GC.is_in(name)
    })
}

pub struct JavaWaits;

impl StackReader for JavaWaits {
    fn read(&self, frames: &[&str], verdict: &mut Verdict) {
        if is_held_for_gc(frames) {
            verdict.suggest(&[(WaitReason::Gc, 1.0)]);
        } else if innermost(frames)
            .first()
            .is_some_and(|it| it.starts_with("java.lang.Thread.sleep"))
        {
            verdict.suggest(&[(WaitReason::Timer, 1.0)]);
        }
    }
}
