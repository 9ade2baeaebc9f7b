//! The harness of the end-to-end tests, which run the real programs on workloads built from source.
//!
//! A test starts with [`Scratch::new`]. Whatever it starts after that is stopped when it ends, and
//! a test that fails prints the logs of it all.

#![expect(clippy::missing_panics_doc, reason = "a harness reports any failure by failing the test")]

mod agent;
mod authority;
mod cgroup;
pub mod clients;
mod collector;
pub mod contention;
mod elf;
mod flink_run;
pub mod formats;
pub mod hostile;
pub mod http;
pub mod java;
pub mod kubernetes;
pub mod lines;
mod postgres;
mod process;
mod profile;
pub mod programs;
pub mod python;
mod record;
mod run;
mod schedstat;
mod scratch;
mod server;
mod waiting;

pub use agent::Agent;
pub use authority::Authority;
pub use cgroup::Cgroup;
pub use collector::{Collector, Window};
pub use elf::Elf;
pub use flink_run::FlinkRun;
pub use postgres::Postgres;
pub use process::{Outcome, Process};
pub use profile::{Profile, Stack, assert_near};
pub use record::{Record, Recording};
pub use run::Run;
pub use schedstat::Schedstat;
pub use scratch::{Scratch, assert_in_guest};
pub use server::{Server, unix_now};
pub use waiting::{wait_for, wait_until};
