//! x86-64.

mod hotspot;
mod rule;
mod step;

pub use rule::{Base, Recipe, Slot};

/// The x86-64 instruction set.
#[derive(Clone, Copy, Debug)]
pub struct X86_64;

/// DWARF's number for `rbx`.
pub const RBX: u16 = 3;
/// DWARF's number for `rbp`.
pub const RBP: u16 = 6;
/// DWARF's number for `rsp`.
pub const RSP: u16 = 7;
