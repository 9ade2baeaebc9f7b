//! The flags that bound what the server takes on.

use std::{num::NonZeroUsize, time::Duration};

use clap::{Args, value_parser};
use profiler_model::{BatchLimits, parse_duration};
use profiler_service::flags::parse_size;

/// Batches that are decoded and written at once.
pub const INGEST_WORKERS: u32 = 8;

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// Most resident memory, with the caches, the connections and unsent answers. At least 128MB
    #[arg(long, env = "PROFILER_MAX_MEMORY", value_name = "SIZE", default_value = "1500MB")]
    #[arg(value_parser = parse_memory)]
    pub max_memory: usize,

    /// How long a client may stall while it sends headers or an upload, or reads an answer
    #[arg(long, env = "PROFILER_CLIENT_TIMEOUT", value_name = "DURATION", default_value = "20s")]
    #[arg(value_parser = parse_duration)]
    pub client_timeout: Duration,

    /// Largest upload, as sent
    #[arg(long, env = "PROFILER_MAX_UPLOAD_SIZE", value_name = "SIZE", default_value = "32MiB")]
    #[arg(value_parser = parse_size::<usize>)]
    pub max_upload_size: usize,

    /// Largest upload, decompressed
    #[arg(long, env = "PROFILER_MAX_UNPACKED_SIZE", value_name = "SIZE", default_value = "256MiB")]
    #[arg(value_parser = parse_size::<usize>)]
    pub max_unpacked_size: usize,

    /// Most frames, stack nodes, series, labels and samples in an upload, together
    #[arg(long, env = "PROFILER_MAX_BATCH_ENTRIES", value_name = "N", default_value = "2000000")]
    pub max_batch_entries: NonZeroUsize,

    /// Most frames in a stack
    #[arg(long, env = "PROFILER_MAX_STACK_DEPTH", value_name = "N", default_value = "4096")]
    pub max_stack_depth: NonZeroUsize,

    /// Most labels in a series
    #[arg(long, env = "PROFILER_MAX_LABELS", value_name = "N", default_value = "64")]
    pub max_labels: NonZeroUsize,

    /// Longest value of a label
    #[arg(
        long,
        env = "PROFILER_MAX_LABEL_VALUE_SIZE",
        value_name = "SIZE",
        default_value = "1KiB"
    )]
    #[arg(value_parser = parse_size::<usize>)]
    pub max_label_value_size: usize,

    /// Most new series of a container, of a process name on a node, or of a service that pushes, in an hour. Beyond
    /// it, their finest labels read `[other]`
    #[arg(long, env = "PROFILER_MAX_NEW_SERIES", value_name = "N", default_value = "20000")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub max_new_series: u32,

    /// Most batches that have arrived and are not yet stored, and as many imports
    #[arg(long, env = "PROFILER_MAX_CONCURRENT_UPLOADS", value_name = "N", default_value = "64")]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    pub max_concurrent_uploads: u32,

    /// Longest selector
    #[arg(long, env = "PROFILER_MAX_SELECTOR_SIZE", value_name = "SIZE", default_value = "8KiB")]
    #[arg(value_parser = parse_size::<usize>)]
    pub max_selector_size: usize,

    /// Longest time that a query may take
    #[arg(long, env = "PROFILER_QUERY_TIMEOUT", value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = parse_duration)]
    pub query_timeout: Duration,

    /// Most queries running at once
    #[arg(long, env = "PROFILER_MAX_CONCURRENT_QUERIES", value_name = "N", default_value = "16")]
    #[arg(value_parser = value_parser!(u32).range(1..=1000))]
    pub max_concurrent_queries: u32,

    /// Most series that a query may have to tell apart
    #[arg(long, env = "PROFILER_MAX_QUERY_SERIES", value_name = "N", default_value = "500000")]
    pub max_query_series: NonZeroUsize,

    /// Most distinct stacks in a graph, before pruning
    #[arg(long, env = "PROFILER_MAX_QUERY_STACKS", value_name = "N", default_value = "3000000")]
    pub max_query_stacks: NonZeroUsize,

    /// Memory for the stacks that queries have looked up
    #[arg(long, env = "PROFILER_QUERY_CACHE_SIZE", value_name = "SIZE", default_value = "256MiB")]
    #[arg(value_parser = parse_size::<usize>)]
    pub query_cache_size: usize,

    /// Largest flame graph to write out, before compression
    #[arg(long, env = "PROFILER_MAX_GRAPH_SIZE", value_name = "SIZE", default_value = "256MiB")]
    #[arg(value_parser = parse_size::<usize>)]
    pub max_graph_size: usize,

    /// Most ids to cache, for each of owners, series, frames and stacks
    #[arg(long, env = "PROFILER_CACHE_ENTRIES", value_name = "N", default_value = "1800000")]
    pub cache_entries: NonZeroUsize,
}

impl Limits {
    pub fn batch(&self) -> BatchLimits {
        BatchLimits {
            sent_bytes: self.max_upload_size,
            unpacked_bytes: self.max_unpacked_size,
            entries: self.max_batch_entries.get(),
            stack_depth: self.max_stack_depth.get(),
            labels: self.max_labels.get(),
            label_value_bytes: self.max_label_value_size,
        }
    }
}

fn parse_memory(text: &str) -> Result<usize, &'static str> {
    Some(parse_size(text)?)
        .filter(|&bytes| bytes >= 128_000_000)
        .ok_or("the server needs at least 128MB; write a size such as 1500MB")
}
