//! profiler-e2e
