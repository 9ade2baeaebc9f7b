//! Frames of CPython, which it links in a chain for each thread.
//!
//! The chain is walked before the native stack, and [`Mark`](crate::Mark)s say where the two meet.

mod description;
mod frame;
mod walk;

pub use description::CPython;
pub use frame::PythonFrame;
pub use walk::Walk;
