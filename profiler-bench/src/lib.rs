//! What the benchmarks share. README.md gives their methods.

pub mod perf;
pub mod report;
pub mod stacks;
pub mod timing;
