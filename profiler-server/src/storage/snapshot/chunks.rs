//! Streams the chunks of a selection, so that memory does not grow with the length of the range.

use futures_util::TryStreamExt;
use profiler_model::TimeRange;
use sqlx::{AssertSqlSafe, Row, postgres::PgRow};

use super::{Selection, Snapshot};
use crate::{
    clock::{self, NANOS_PER_DAY, NANOS_PER_SECOND},
    storage::{
        Result, SeriesKey, StackKey,
        chunk::{self, PayloadReader, SeriesTotal},
    },
};

/// The search for the latest window steps back by slices that double, from the first length to the last.
const FIRST_SLICE_NANOS: i64 = 60 * NANOS_PER_SECOND;
const LAST_SLICE_NANOS: i64 = NANOS_PER_DAY / 4;

impl Snapshot {
    /// Calls `visit` with each selected series' total in each window. It reads no payload.
    /// Returns the span of those windows.
    pub async fn scan_totals(
        &mut self,
        selection: &Selection,
        mut visit: impl FnMut(TimeRange, SeriesKey, u64),
    ) -> Result<Option<TimeRange>> {
        self.scan(selection, selection.range, "", |window, totals, _| {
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
        self.scan(selection, selection.range, ", payload", |_, totals, row| {
            reader.read(totals, row.try_get("payload")?, |series, entries| {
                if selection.series.contains_key(&series) {
                    visit(series, entries);
                }
            })
        })
        .await
    }

    /// The start of the latest window that holds a selected series. It reads no payload.
    ///
    /// A container can outlive its job by weeks, so the search begins with the day of the series' last use.
    pub async fn latest_window_start(&mut self, selection: &Selection) -> Result<Option<i64>> {
        let end_of_use = (i64::from(selection.last_used_day) + 1) * NANOS_PER_DAY
            + clock::nanos(clock::MAX_SKEW);
        let mut until = selection.range.until_unix_nanos.min(end_of_use);
        let (mut length, mut latest) = (FIRST_SLICE_NANOS, None);
        while latest.is_none() && until > selection.range.from_unix_nanos {
            let from = selection.range.from_unix_nanos.max(until - length);
            self.scan(selection, TimeRange::new(from, until), "", |window, _, _| {
                latest = latest.max(Some(window.from_unix_nanos));
                Ok(())
            })
            .await?;
            (until, length) = (from, LAST_SLICE_NANOS.min(2 * length));
        }
        Ok(latest)
    }

    /// Visits the chunks that start within the range and hold a selected series.
    async fn scan(
        &mut self,
        selection: &Selection,
        range: TimeRange,
        more_columns: &'static str,
        mut visit: impl FnMut(TimeRange, &[SeriesTotal], &PgRow) -> Result<()>,
    ) -> Result<Option<TimeRange>> {
        let select = format!(
            "SELECT start_ns, duration_ns, format, totals{more_columns} FROM chunks
             WHERE owner_id = ANY($1) AND start_ns >= $2 AND start_ns < $3"
        );
        let mut rows = sqlx::query(AssertSqlSafe(select))
            .bind(selection.owners())
            .bind(range.from_unix_nanos)
            .bind(range.until_unix_nanos)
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
