//! Streams the chunks of a selection, so that memory does not grow with the length of the range.

use futures_util::TryStreamExt;
use profiler_model::TimeRange;
use sqlx::{AssertSqlSafe, Row, postgres::PgRow};

use super::{Selection, Snapshot, selection::Member};
use crate::{
    clock::{NANOS_PER_DAY, NANOS_PER_SECOND},
    storage::{
        Result, StackKey,
        chunk::{self, Content, Entry, PayloadReader, Run, Span},
        dictionary::end_of_use,
        rollup::Stage,
        tier::{self, Piece, Tier, round_down},
    },
};

/// The search for the latest window steps back by slices that double, from the first length to the last.
const FIRST_SLICE_NANOS: i64 = 60 * NANOS_PER_SECOND;
const LAST_SLICE_NANOS: i64 = NANOS_PER_DAY;

/// About as many sums are held at a time, to be joined.
const MOST_SUMS: usize = 250_000;

/// A chunk, and for each of its runs its series in the selection, if the run counts.
struct Found<'a> {
    shard: u16,
    content: Content,
    row: &'a PgRow,
    runs: &'a [Run],
    members: &'a [Option<&'a Member>],
}

impl Found<'_> {
    fn counted(&self) -> impl Iterator<Item = (&Run, usize)> {
        self.runs
            .iter()
            .zip(self.members)
            .filter_map(|(run, member)| Some((run, (*member)?.position)))
    }
}

/// One table's chunks of some owners.
struct Source<'a> {
    table: &'static str,
    content: Content,
    /// Follows the other conditions.
    filter: String,
    owners: &'a [i64],
    /// The windows that count.
    range: TimeRange,
}

impl Snapshot {
    /// Calls `visit` with each run of a selected series, and the position of that series. It reads no payload.
    pub async fn scan_totals(
        &mut self,
        selection: &Selection,
        mut visit: impl FnMut(usize, &Run),
    ) -> Result<()> {
        let each = |found: &Found| {
            found.counted().for_each(|(run, series)| visit(series, run));
            Ok(true)
        };
        self.scan(selection, &selection.pieces, "", each).await.map(drop)
    }

    /// Like [`scan_totals`](Self::scan_totals), but the sums of one stored series in one slot come as one run, however
    /// they are divided among rows and shards. It is not for snapshots.
    pub async fn scan_joined_totals(
        &mut self,
        selection: &Selection,
        mut visit: impl FnMut(usize, &Run),
    ) -> Result<()> {
        let members: usize = selection.members.iter().map(foldhash::HashMap::len).sum();
        let slots = i64::try_from(MOST_SUMS / members.max(1)).unwrap_or_default().max(1);
        let mut sums = Vec::new();
        for piece in selection.pieces.iter().flat_map(|it| it.cut(slots)) {
            let each = |found: &Found| {
                let slot: i64 = found.row.try_get(0)?;
                for (run, member) in found.runs.iter().zip(found.members) {
                    match member {
                        // Those of format 1 are from before there were shards.
                        Some(it) if found.content == Content::Sums && run.span.windows > 0 => {
                            sums.push(((slot, it.position, it.identity), *run));
                        }
                        Some(it) => visit(it.position, run),
                        None => {}
                    }
                }
                Ok(true)
            };
            self.scan(selection, &[piece], "", each).await?;
            sums.sort_unstable_by_key(|(key, run)| (*key, run.span));
            for parts in sums.chunk_by(|one, next| one.0 == next.0) {
                let ((_, position, _), first) = parts[0];
                let total = parts.iter().fold(0_u64, |sum, (_, it)| sum.saturating_add(it.total));
                let span = Span::sum(parts.iter().map(|(_, it)| it.span)).unwrap_or(first.span);
                visit(position, &Run { span, total, ..first });
            }
            sums.clear();
        }
        Ok(())
    }

    /// Like [`scan_totals`](Self::scan_totals), with each run's stacks and values.
    ///
    /// Once `visit` returns false the scan ends early and returns false too. The snapshot is then best dropped.
    pub async fn scan_samples(
        &mut self,
        selection: &Selection,
        mut visit: impl FnMut(usize, &Run, &[Entry]) -> bool,
    ) -> Result<bool> {
        let mut reader = PayloadReader::default();
        self.scan(selection, &selection.pieces, ", payload", |found| {
            let (mut members, mut goes_on) = (found.members.iter(), true);
            reader.of_shard(found.shard).read(
                found.runs,
                found.row.try_get(3)?,
                |run, entries| {
                    if let Some(Some(member)) = members.next() {
                        let hidden = [(StackKey::EMPTY, run.total)];
                        goes_on &= visit(
                            member.position,
                            run,
                            if member.hides_stacks { &hidden } else { entries },
                        );
                    }
                },
            )?;
            Ok(goes_on)
        })
        .await
    }

    /// The start of the latest window before `until` that holds a selected series. It reads no payload. The selection
    /// must be one of the finest tier.
    ///
    /// A container can outlive its job by weeks, so the search begins with the day of the series' last use.
    pub async fn latest_window_start(
        &mut self,
        selection: &Selection,
        until: i64,
    ) -> Result<Option<i64>> {
        let mut until =
            until.min(selection.range.until_unix_nanos).min(end_of_use(selection.last_used_day));
        let (mut length, mut latest) = (FIRST_SLICE_NANOS, None);
        while latest.is_none() && until > selection.range.from_unix_nanos {
            let from = selection.range.from_unix_nanos.max(until - length);
            let pieces = tier::cover(TimeRange::new(from, until), self.cutoffs, Tier::Windows);
            self.scan(selection, &pieces, "", |found| {
                latest = latest
                    .max(found.counted().map(|(run, _)| run.span.range.from_unix_nanos).max());
                Ok(true)
            })
            .await?;
            (until, length) = (from, LAST_SLICE_NANOS.min(2 * length));
        }
        Ok(latest)
    }

    /// Visits the chunks that hold a selected series within the pieces: those of each piece's tier, and those that are
    /// still on their way to it.
    async fn scan(
        &mut self,
        selection: &Selection,
        pieces: &[Piece],
        more_columns: &'static str,
        mut visit: impl FnMut(&Found) -> Result<bool>,
    ) -> Result<bool> {
        for piece in pieces {
            self.read_from[piece.tier] =
                self.read_from[piece.tier].min(piece.range.from_unix_nanos);
        }
        for (shard, _) in (0..).zip(&selection.members).filter(|(_, members)| !members.is_empty()) {
            self.enter(shard).await?;
            if !self.scan_shard(shard, selection, pieces, more_columns, &mut visit).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn scan_shard(
        &mut self,
        shard: u16,
        selection: &Selection,
        pieces: &[Piece],
        more_columns: &'static str,
        mut visit: impl FnMut(&Found) -> Result<bool>,
    ) -> Result<bool> {
        let owners =
            [false, selection.by_service].map(|of_services| selection.owners(shard, of_services));
        let (mut runs, mut members) = (Vec::new(), Vec::new());
        for Source { table, content, filter, owners, range } in sources(pieces, &owners) {
            let select = format!(
                "SELECT start_ns, format, totals{more_columns} FROM {table}
                 WHERE owner_id = ANY($1) AND start_ns >= $2 AND start_ns < $3{filter}"
            );
            let mut rows = sqlx::query(AssertSqlSafe(select))
                .bind(owners)
                .bind(round_down(range.from_unix_nanos, Tier::Windows.slot_nanos()))
                .bind(range.until_unix_nanos)
                .fetch(&mut *self.connection);
            while let Some(row) = rows.try_next().await? {
                chunk::read_totals(
                    row.try_get(1)?,
                    content,
                    row.try_get(0)?,
                    row.try_get(2)?,
                    &mut runs,
                )?;
                members.clear();
                for runs in runs.chunk_by(|one, next| one.series == next.series) {
                    let member = selection.members[usize::from(shard)].get(&runs[0].series);
                    members.extend(runs.iter().map(|run| {
                        member.filter(|_| range.contains(run.span.range.from_unix_nanos))
                    }));
                }
                let found = Found { shard, content, row: &row, runs: &runs, members: &members };
                if found.counted().next().is_some() && !visit(&found)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// `owners` are those of the windows, and those of the rollups.
fn sources<'a>(pieces: &[Piece], [of_windows, of_rollups]: &'a [Vec<i64>; 2]) -> Vec<Source<'a>> {
    let queue = |stage: Stage, owners, range| Source {
        table: "chunks",
        content: stage.content(),
        filter: format!(" AND stage = {}", stage as i16),
        owners,
        range,
    };
    let whole = pieces.iter().map(|piece| piece.range).reduce(TimeRange::hull);
    let mut sources: Vec<_> =
        whole.map(|range| queue(Stage::Batches, of_windows, range)).into_iter().collect();
    for &Piece { tier, range } in pieces {
        let owners = if tier == Tier::Windows { of_windows } else { of_rollups };
        sources.push(Source {
            table: tier.table(),
            content: tier.content(),
            filter: String::new(),
            owners,
            range,
        });
        let ahead =
            [Stage::Services, Stage::Hours].into_iter().filter(|stage| stage.tier() <= tier);
        sources.extend(ahead.map(|stage| queue(stage, owners, range)));
    }
    sources.retain(|source| !source.owners.is_empty());
    sources
}
