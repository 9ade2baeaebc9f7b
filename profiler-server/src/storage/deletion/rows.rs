//! Reads the runs of some series out of chunks, or takes them out.

use std::collections::BTreeMap;

use profiler_model::TimeRange;
use sqlx::{AssertSqlSafe, PgConnection, Row, postgres::PgRow};

use super::series::Found;
use crate::storage::{
    Result,
    chunk::{self, ChunkBuilder, Content, PayloadReader, Run, read_totals},
    partitions,
    rollup::Stage,
    tier::{Tier, round_down},
};

/// Those of one statement, which bounds the memory.
const OWNERS: usize = 16;

/// Where chunks are kept.
#[derive(Clone, Copy)]
pub enum ChunkTable {
    Tier(Tier),
    Queue(Stage),
}

impl ChunkTable {
    fn content(self) -> Content {
        match self {
            Self::Tier(tier) => tier.content(),
            Self::Queue(stage) => stage.content(),
        }
    }

    /// Its table, and a condition.
    fn sql(self) -> (&'static str, String) {
        match self {
            Self::Tier(tier) => (tier.table(), "true".to_owned()),
            Self::Queue(stage) => ("chunks", format!("stage = {}", stage as i16)),
        }
    }

    /// Adds to each owner's chunk the runs of these series that start in the range.
    pub async fn read(
        self,
        connection: &mut PgConnection,
        series: &Found,
        range: TimeRange,
        into: &mut BTreeMap<i64, ChunkBuilder>,
    ) -> Result<()> {
        for owners in series.owners().chunks(OWNERS) {
            for row in self.fetch(connection, owners, range).await? {
                let runs = self.runs(&row)?;
                if runs.iter().any(|run| is_among(run, series, range)) {
                    let chunk = into.entry(row.try_get("owner_id")?).or_default();
                    PayloadReader::default().read(
                        &runs,
                        row.try_get("payload")?,
                        |run, entries| {
                            if is_among(run, series, range) {
                                chunk.add(run.series, run.span, entries);
                            }
                        },
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Those runs, without their entries.
    pub async fn list(
        self,
        connection: &mut PgConnection,
        series: &Found,
        range: TimeRange,
    ) -> Result<Vec<Run>> {
        let mut found = Vec::new();
        for owners in series.owners().chunks(OWNERS) {
            for row in self.fetch(connection, owners, range).await? {
                found.extend(
                    self.runs(&row)?.into_iter().filter(|run| is_among(run, series, range)),
                );
            }
        }
        Ok(found)
    }

    /// Rewrites the chunks without those runs, and gives the runs.
    pub async fn remove(
        self,
        connection: &mut PgConnection,
        series: &Found,
        range: TimeRange,
    ) -> Result<Vec<Run>> {
        let mut removed = Vec::new();
        for owners in series.owners().chunks(OWNERS) {
            for row in self.fetch(connection, owners, range).await? {
                let (runs, before) = (self.runs(&row)?, removed.len());
                removed.extend(runs.iter().filter(|run| is_among(run, series, range)));
                if removed.len() > before {
                    let mut rest = ChunkBuilder::default();
                    PayloadReader::default().read(
                        &runs,
                        row.try_get("payload")?,
                        |run, entries| {
                            if !is_among(run, series, range) {
                                rest.add(run.series, run.span, entries);
                            }
                        },
                    )?;
                    self.rewrite(connection, &row, rest).await?;
                }
            }
        }
        Ok(removed)
    }

    async fn fetch(
        self,
        connection: &mut PgConnection,
        owners: &[i64],
        range: TimeRange,
    ) -> Result<Vec<PgRow>> {
        let (table, condition) = self.sql();
        let select = format!(
            "SELECT owner_id, start_ns, write_id, format, totals, payload FROM {table}
             WHERE owner_id = ANY($1) AND start_ns >= $2 AND start_ns < $3 AND {condition}"
        );
        let select = sqlx::query(AssertSqlSafe(select))
            .bind(owners)
            .bind(round_down(range.from_unix_nanos, Tier::Windows.slot_nanos()))
            .bind(range.until_unix_nanos);
        Ok(select.fetch_all(connection).await?)
    }

    fn runs(self, row: &PgRow) -> Result<Vec<Run>> {
        let (format, start, mut runs) =
            (row.try_get("format")?, row.try_get("start_ns")?, Vec::new());
        read_totals(format, self.content(), start, row.try_get("totals")?, &mut runs)?;
        Ok(runs)
    }

    /// A queued chunk's work row may be left without it, which the rollups take for no work.
    async fn rewrite(
        self,
        connection: &mut PgConnection,
        row: &PgRow,
        mut rest: ChunkBuilder,
    ) -> Result<()> {
        let ((table, condition), start) = (self.sql(), row.try_get::<i64, _>("start_ns")?);
        let packed = rest.pack(start);
        let change = if packed.entries == 0 {
            format!("DELETE FROM {table}")
        } else {
            format!("UPDATE {table} SET format = $4, totals = $5, payload = $6")
        };
        let change = format!(
            "{change} WHERE owner_id = $1 AND start_ns = $2 AND write_id = $3 AND {condition}"
        );
        sqlx::query(AssertSqlSafe(change))
            .bind(row.try_get::<i64, _>("owner_id")?)
            .bind(start)
            .bind(row.try_get::<i64, _>("write_id")?)
            .bind(chunk::FORMAT)
            .bind(packed.totals)
            .bind(packed.payload)
            .execute(&mut *connection)
            .await?;
        if let Self::Tier(tier) = self {
            let freed = row.try_get::<&[u8], _>("totals")?.len()
                + row.try_get::<&[u8], _>("payload")?.len();
            sqlx::query(
                "INSERT INTO holes VALUES ($1::regclass, $2)
                 ON CONFLICT (partition) DO UPDATE SET bytes = holes.bytes + excluded.bytes",
            )
            .bind(partitions::name(table, tier, start))
            .bind((freed as u64).cast_signed())
            .execute(connection)
            .await?;
        }
        Ok(())
    }
}

fn is_among(run: &Run, series: &Found, range: TimeRange) -> bool {
    series.0.contains_key(&run.series) && range.contains(run.span.range.from_unix_nanos)
}
