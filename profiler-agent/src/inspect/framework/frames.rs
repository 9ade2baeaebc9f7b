//! Questions that several frameworks ask of a stack's names, which come outermost first.

use crate::facts::Parts;
use crate::inspect::runtime::hotspot::UNREAD;

/// A thread of a pool waits here for work.
pub const TAKING_WORK: &str = "java.util.concurrent.ThreadPoolExecutor.getTask";

/// Whether any frame ends in one of these.
pub fn has(frames: &[&str], endings: &[&str]) -> bool {
    frames.iter().any(|frame| endings.iter().any(|ending| frame.ends_with(ending)))
}

/// Whether any frame holds one of these.
pub fn mentions(frames: &[&str], parts: &Parts) -> bool {
    frames.iter().any(|frame| parts.is_in(frame))
}

/// Whether a frame that is not in the stack was surely not called.
pub fn is_all_read(frames: &[&str]) -> bool {
    !frames.iter().any(|frame| UNREAD.contains(frame) || *frame == "[anonymous]")
}
