//! Streams the chunks of a selection, so that memory does not grow with the length of the range.

use futures_util::TryStreamExt;
use profiler_model::TimeRange;
use sqlx::{AssertSqlSafe, Row, postgres::PgRow};

use super::{Selection, Snapshot};
use crate::storage::{
    Result, SeriesKey, StackKey,
    chunk::{self, PayloadReader, SeriesTotal},
};

impl Snapshot {
    /// Calls `visit` with each selected series' total in each window. It reads no payload.
    /// Returns the span of those windows.
    pub async fn scan_totals(
        &mut self,
        selection: &Selection,
        mut visit: impl FnMut(TimeRange, SeriesKey, u64),
    ) -> Result<Option<TimeRange>> {
        self.scan(selection, "", |window, totals, _| {
            for total in totals.iter().filter(|total| selection.series.contains_key(&total.series))
            {
                visit(window, total.series, total.total);
            }
            Ok(())
        })
        .await
    }

    /// Calls `visit` with each selected series' stacks and values in each window. Returns the span of those windows.
    pub async fn scan_samples(
        &mut self,
        selection: &Selection,
        mut visit: impl FnMut(SeriesKey, &[(StackKey, u64)]),
    ) -> Result<Option<TimeRange>> {
        let mut reader = PayloadReader::default();
        self.scan(selection, ", payload", |_, totals, row| {
            reader.read(totals, row.try_get("payload")?, |series, entries| {
                if selection.series.contains_key(&series) {
                    visit(series, entries);
                }
            })
        })
        .await
    }

    /// Visits the chunks that start within the range and hold a selected series.
    async fn scan(
        &mut self,
        selection: &Selection,
        more_columns: &'static str,
        mut visit: impl FnMut(TimeRange, &[SeriesTotal], &PgRow) -> Result<()>,
    ) -> Result<Option<TimeRange>> {
        let select = format!(
            "SELECT start_ns, duration_ns, format, totals{more_columns} FROM chunks
             WHERE owner_id = ANY($1) AND start_ns >= $2 AND start_ns < $3"
        );
        let mut rows = sqlx::query(AssertSqlSafe(select))
            .bind(&selection.owners)
            .bind(selection.range.from_unix_nanos)
            .bind(selection.range.until_unix_nanos)
            .fetch(&mut *self.connection);

        let mut covered: Option<TimeRange> = None;
        while let Some(row) = rows.try_next().await? {
            let totals = chunk::read_totals(row.try_get("format")?, row.try_get("totals")?)?;
            if totals.iter().any(|total| selection.series.contains_key(&total.series)) {
                let start: i64 = row.try_get("start_ns")?;
                let window =
                    TimeRange::new(start, start.saturating_add(row.try_get("duration_ns")?));
                covered = Some(covered.map_or(window, |covered| covered.hull(window)));
                visit(window, &totals, &row)?;
            }
        }
        Ok(covered)
    }
}
