//! From the kernel through the agent, the server and Postgres to the HTTP API.

mod access;
mod cost;
mod delivery;
mod labels;
mod lines;
mod locks;
mod memory;
mod shares;
mod totals;
