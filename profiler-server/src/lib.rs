//! The server: batches come in over HTTP and go to Postgres; queries read them back as flame graphs.
//!
//! ```text
//! http ─► query, ingest, fleet ─► storage, fleet_storage ─► postgres
//! ```
//!
//! A module uses only those below it, and all SQL is in the last three.
//!
//! It keeps nothing but caches in memory, so any number of replicas can share one database.

mod access;
mod capture_command;
mod clock;
mod config;
mod connections;
mod fleet;
mod fleet_storage;
mod http;
mod import_command;
mod ingest;
mod lifecycle;
mod limits;
mod memory;
mod metrics;
mod pace;
mod postgres;
mod priority;
mod private_postgres;
mod query;
mod rollups;
mod rounding;
mod scope;
mod stop;
mod storage;
mod terminal;
mod tls;
mod upkeep;
mod validity;

pub use access::Role;
pub use config::Config;
pub use http::{Audience, Route, routes};
pub use lifecycle::run;
pub use memory::Allocator;
