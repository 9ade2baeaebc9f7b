//! Starts the real binary with a real Postgres, and uses it over HTTP.

#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

mod access;
mod allocations;
mod backup;
mod bad_batches;
mod bad_imports;
mod bad_queries;
mod bad_starts;
mod bottleneck;
mod captures;
mod database;
mod deletion;
mod delivery;
mod dictionary;
mod faults;
mod flink;
mod formats;
mod grafana;
mod import;
mod import_values;
mod ingest;
mod layers;
mod lines;
mod memory;
mod metrics;
mod openapi;
mod operators;
mod page;
mod postgres;
mod private_postgres;
mod queries;
mod query_limits;
mod read_replica;
mod registry;
mod released;
mod retention;
mod rollups;
mod snapshots;
mod sources;
mod sums;
mod support;
mod teams;
mod tls;
mod top_and_diff;
mod waits;
