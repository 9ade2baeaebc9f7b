//! The rows of the table.

use profiler_bench::report::Row;

pub const INGEST: Row = Row::new(1, "Ingest with its rollups", "1.2 times the baseline's");
pub const PACED: Row = Row::new(
    2,
    "Ingest, offered 100 batches/s",
    "Sustained with rollups running, server under 1 GB",
);
pub const DISK: Row =
    Row::new(3, "Disk, with dictionary, indexes and rollups", "A tenth of the baseline's");
pub const OPERATOR: Row = Row::new(4, "One operator, 1 hour", "100 ms at p95");
pub const SERVICE: Row = Row::new(
    5,
    "One service of 100 pods, 24 hours",
    "50 times as fast as the baseline; 25 at 10,000 entries",
);
pub const MILLION_STACKS: Row =
    Row::new(6, "A million distinct stacks, cold", "3 times as long as warm");
pub const RANKING: Row =
    Row::new(7, "Ranking all services, with ragged ends", "2 times as long as for whole slots");
pub const BESIDE: Row = Row::new(8, "A small graph beside a wide one", "5 times as long as alone");
pub const TEN_TIMES: Row = Row::new(9, "Ten times the stored data", "At most 1.5 times as long");
