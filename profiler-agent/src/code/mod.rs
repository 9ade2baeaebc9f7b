//! The files that profiled processes run: finding them, holding on to them and reading their rules.
//!
//! All that is read here is untrusted, and whatever is wrong with a file costs only that file.

mod binary;
mod catalog;
mod debug_file;
pub mod elf;
mod pin;
mod root;
pub mod rules;
mod space;
pub mod truncation;

pub use binary::Binary;
pub use catalog::Catalog;
pub use debug_file::DebugFile;
pub use pin::Pin;
pub use root::Root;
pub use space::{AddressSpace, Library};
