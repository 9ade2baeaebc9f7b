//! What the benchmarks share. docs/scale.md gives the method of the server's, and docs/overhead.md that of the agent's.

pub mod report;
pub mod timing;
