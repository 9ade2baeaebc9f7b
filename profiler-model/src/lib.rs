//! profiler-model
