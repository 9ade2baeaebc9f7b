//! profiler-agent
fn main() {}
