//! The kernel programs. The agent's build script compiles them for BPF; on the host the crate is empty.
#![cfg_attr(target_arch = "bpf", no_std, no_main)]
#![allow(
    clippy::inline_always,
    reason = "a BPF function takes five register arguments at most, and returns one word"
)]

#[cfg(target_arch = "bpf")]
mod programs;

#[cfg(not(target_arch = "bpf"))]
fn main() {}
