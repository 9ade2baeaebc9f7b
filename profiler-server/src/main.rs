//! profiler-server
fn main() {}
