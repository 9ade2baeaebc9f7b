//! profiler-unwind
