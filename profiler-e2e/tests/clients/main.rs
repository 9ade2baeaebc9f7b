//! Other projects' clients, and the shipped dashboards, against the running server.

mod dashboards;
mod go_client;
mod go_tools;
mod one_core;
mod otlp;
mod pprof_tool;
mod prometheus;
mod python_sdk;
mod recordings;
