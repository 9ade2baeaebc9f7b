//! The agent: profiles the threads of one machine, and sends a batch a window to the server.
//!
//! ```text
//!            ┌──────────── steer ◄── orders, pods, budget
//!            ▼
//! kernel ─► collect ─► account ─► describe ─► ship
//!                       ▲   │         ▲
//!               answers │   ▼ asks    │ names
//!                      inspect ───────┘
//! ```
//!
//! The stages share the types in [`facts`], and [`pipeline`] gives them their threads.

mod account;
mod backoff;
mod binary;
mod collect;
mod commands;
mod describe;
mod facts;
mod fleet;
mod footprint;
mod health;
mod inspect;
mod kernel;
mod kubernetes;
#[cfg(test)]
mod layers;
mod metrics;
mod pipeline;
mod replay;
mod ship;
mod state_folder;
mod steer;
mod sync;
mod time;

fn main() -> std::process::ExitCode {
    commands::main()
}

/// Makes a property test run the same cases every time.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
