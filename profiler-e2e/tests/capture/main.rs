//! What the agent captures. These need no database, and run on every kernel, emulated ones included,
//! so they check stacks and totals and leave shares to the other suites.

mod debug_files;
mod files;
mod memory;
mod names;
mod peers;
mod processes;
mod scope;
mod stacks;
mod time;
mod waits;

/// The calls of every `burn` workload whose leaf has its plain name.
const BURN: [&str; 4] = ["_start", "main", "outer", "leaf"];
const BURN_RED: [&str; 4] = ["_start", "main", "outer", "red_leaf"];
const BURN_TAN: [&str; 4] = ["_start", "main", "outer", "tan_leaf"];
