//! The agent: profiles the threads of one machine, and sends a batch a window to the server.
//!
//! A sample passes through [`kernel`], [`collect`] (with [`code`], [`runtime`], [`framework`] and [`label`]), [`window`],
//! [`kubernetes`], [`symbols`] and [`ship`]. Orders for a [`capture`] come through [`fleet`].

mod backoff;
mod capture;
mod code;
mod collect;
mod commands;
mod fleet;
mod framework;
mod kernel;
mod kubernetes;
mod label;
mod memory;
mod metrics;
mod pipeline;
mod runtime;
mod ship;
mod state_folder;
mod symbols;
mod window;

fn main() -> std::process::ExitCode {
    commands::main()
}

/// Makes a property test run the same cases every time.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
