//! How much the data takes, as against the files.
//!
//! While any transaction is open, Postgres keeps every row that is deleted or replaced meanwhile, and afterwards the
//! files seldom shrink. Removing history would give none of that room back, so it must not count.

use sqlx::{AssertSqlSafe, PgConnection};

use super::{Result, partitions::Partition};
use crate::postgres::{Flavor, Shards};

/// Postgres's own tables.
const EMPTY_DATABASE_BYTES: u64 = 8_000_000;
/// What a row takes beside its columns, and in each index.
const ROW_BYTES: i64 = 32;
const INDEX_BYTES: i64 = 40;
/// Of a larger table, about this much is read.
const SAMPLE_BYTES: f64 = 32e6;
/// History must not go for these. The rollups' queue holds an hour's sums at most, unless they are held up, and captures
/// have limits of their own.
const UNCOUNTED: [&str; 3] = ["chunks", "rollup_work", "capture_parts"];

/// Of the database's files, without its write-ahead log, and of its tables on the workers of Citus.
pub async fn on_disk(connection: &mut PgConnection, flavor: Flavor) -> Result<u64> {
    let select = format!(
        "SELECT pg_database_size(current_database()) + coalesce(sum(bytes), 0)::bigint FROM ({}) AS remote",
        flavor.remote_sizes()
    );
    let select = sqlx::query_scalar::<_, i64>(AssertSqlSafe(select));
    Ok(select.fetch_one(connection).await?.unsigned_abs())
}

/// Of the partitions. Rows are only added to them, but for deletions, which note the holes that they leave.
pub async fn of_history(
    connection: &mut PgConnection,
    flavor: Flavor,
    partitions: &[Partition],
) -> Result<u64> {
    let names: Vec<&str> = partitions.iter().map(|partition| &*partition.name).collect();
    let select = format!(
        "SELECT coalesce(sum(greatest(0, coalesce(remote.bytes, pg_total_relation_size(oid)) - coalesce(holes.bytes, 0))), 0)::bigint
         FROM unnest($1::text[]) AS name CROSS JOIN to_regclass(name) AS oid
             LEFT JOIN holes ON partition = oid LEFT JOIN ({}) AS remote ON relation = oid",
        flavor.remote_sizes()
    );
    let select = sqlx::query_scalar::<_, i64>(AssertSqlSafe(select));
    Ok(select.bind(names).fetch_one(connection).await?.unsigned_abs())
}

/// Of the live rows of all else that counts, which is mostly the dictionary.
pub async fn of_the_rest(
    connection: &mut PgConnection,
    flavor: Flavor,
    partitions: &[Partition],
) -> Result<u64> {
    let shards = Shards::read(connection).await?;
    // `pg_column_size` of a column does not fetch a value that is stored apart, as that of a whole row would.
    let select = format!(
        "SELECT oid::regclass::text,
                (SELECT string_agg(format('coalesce(pg_column_size(%I), 0)::bigint', attname), ' + ')
                 FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped),
                (SELECT count(*) FROM pg_index WHERE indrelid = pg_class.oid),
                coalesce(bytes, pg_total_relation_size(oid)), coalesce(bytes, pg_relation_size(oid)),
                coalesce(pg_relation_size(reltoastrelid), 0)
         FROM pg_class LEFT JOIN ({}) AS remote ON relation = oid
             JOIN (SELECT relnamespace AS home, relowner FROM pg_class WHERE oid = 'tiers'::regclass) AS own USING (relowner)
         WHERE (relnamespace = home OR relnamespace = ANY($1::text[]::regnamespace[]))
           AND relkind = 'r' AND relnatts > 0 AND NOT relispartition AND relname <> ALL($2) AND oid::regclass::text <> ALL($3)",
        flavor.remote_sizes()
    );
    let tables: Vec<(String, String, i64, i64, i64, i64)> = sqlx::query_as(AssertSqlSafe(select))
        .bind(shards.iter().map(|it| &*it.schema).collect::<Vec<_>>())
        .bind(UNCOUNTED)
        .bind(partitions.iter().map(|it| &*it.name).collect::<Vec<_>>())
        .fetch_all(&mut *connection)
        .await?;
    let mut sum = EMPTY_DATABASE_BYTES;
    for (table, columns, indexes, files, heap, stored_apart) in tables {
        // Where a few rows hold most of the bytes, a sample would be far off.
        let is_uneven = stored_apart > heap || table.ends_with("cumulative_profiles");
        let share = if is_uneven { 1.0 } else { (SAMPLE_BYTES / heap as f64).min(1.0) };
        let live = format!(
            "SELECT coalesce(sum({columns} + {overhead}) / {share}, 0)::bigint
             FROM {table} TABLESAMPLE SYSTEM (100 * {share}) REPEATABLE (0)",
            overhead = ROW_BYTES + indexes * INDEX_BYTES,
        );
        let live = sqlx::query_scalar::<_, i64>(AssertSqlSafe(live)).persistent(false);
        sum += live.fetch_one(&mut *connection).await?.min(files).unsigned_abs();
    }
    Ok(sum)
}
