//! The records, map values and arithmetic that the kernel programs and the agent share.
//!
//! Times are nanoseconds of `CLOCK_MONOTONIC` as the kernel sees it. Nothing here is stored or sent
//! over the network: an agent embeds the programs it was built with.
#![no_std]
#![allow(
    clippy::inline_always,
    reason = "a BPF function takes five register arguments at most, and returns one word"
)]

pub mod clock;
pub mod control;
pub mod counts;
pub mod identity;
pub mod layout;
pub mod lock;
pub mod memory;
pub mod peer;
pub mod place;
pub mod record;
pub mod rhythm;
pub mod routine;
pub mod runtime;
pub mod sampler;
pub mod syscall;
pub mod vma;
