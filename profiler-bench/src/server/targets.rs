//! The rows of the table.

use profiler_bench::report::Row;

pub const INGEST: Row =
    Row::new(1, "Ingest", "100 batches/s with rollups running, server under 1 GB");
pub const DISK: Row =
    Row::new(2, "Disk, with dictionary, indexes and rollups", "A tenth of the baseline's");
pub const OPERATOR: Row = Row::new(3, "One operator, 1 hour", "100 ms at p95");
pub const SERVICE: Row = Row::new(
    4,
    "One service of 100 pods, 24 hours",
    "500 ms, and 20 times faster than the baseline",
);
pub const MILLION_STACKS: Row =
    Row::new(5, "A million distinct stacks in range", "1 s warm, 5 s cold");
pub const TEN_TIMES: Row = Row::new(6, "Ten times the stored data", "At most 1.5 times as long");
