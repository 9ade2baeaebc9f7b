//! profiler-ebpf
fn main() {}
