//! Walks a user stack: registers, rules and a memory reader in; frames out.
//!
//! The same code is compiled into the kernel programs and into the agent, so it allocates nothing,
//! never panics and has no loop of its own: the caller repeats [`advance`].
#![no_std]
#![allow(
    clippy::inline_always,
    reason = "a BPF function takes five register arguments at most, and returns one word"
)]

pub mod aarch64;
pub mod cpython;
mod cursor;
mod frame;
pub mod go;
pub mod hotspot;
mod mark;
mod rule;
pub mod table;
mod walk;
pub mod x86_64;

pub use cursor::{Cursor, Saved};
pub use frame::{FileKey, Frame};
pub use mark::Mark;
pub use rule::Rule;
pub use walk::{Architecture, End, Memory, Target, advance, advance_java};
