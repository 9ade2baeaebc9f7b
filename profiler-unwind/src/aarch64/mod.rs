//! arm64.

mod hotspot;
mod rule;
mod step;

pub use rule::Recipe;

/// The arm64 instruction set.
#[derive(Clone, Copy, Debug)]
pub struct Aarch64;

/// DWARF's number for the frame pointer.
pub const X29: u16 = 29;
/// DWARF's number for the link register.
pub const X30: u16 = 30;
/// DWARF's number for the stack pointer.
pub const SP: u16 = 31;
