//! Starts the real binary with a real Postgres, and uses it over HTTP.

#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

mod access;
mod bad_batches;
mod bad_imports;
mod bad_queries;
mod bad_starts;
mod captures;
mod database;
mod faults;
mod flink;
mod formats;
mod grafana;
mod import;
mod ingest;
mod metrics;
mod openapi;
mod operators;
mod page;
mod private_postgres;
mod queries;
mod registry;
mod retention;
mod support;
mod tls;
mod top_and_diff;
