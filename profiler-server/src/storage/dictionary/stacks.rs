//! Interns frames, and stacks as a prefix tree.

use profiler_model::{Profile, StackId};
use sqlx::PgConnection;

use super::{Dictionary, Era, StackDigests, table::Rows};
use crate::storage::{Result, StackKey};

/// The empty stack has no row, so the rows start at stack 1.
pub fn key(stacks: &Rows, stack: StackId) -> StackKey {
    stack.index().checked_sub(1).map_or(StackKey::EMPTY, |index| StackKey(stacks.id(index)))
}

impl Dictionary {
    pub(super) async fn intern_frames(
        &self,
        connection: &mut PgConnection,
        era: Era,
        profile: &Profile,
        digests: &StackDigests,
    ) -> Result<Rows> {
        let mut rows = self.frames.find(connection, era, digests.frames.clone()).await?;
        self.frames.reserve_ids(connection, &mut rows).await?;
        if let Some(upsert) =
            self.frames.upsert(era, &rows, &[("kind", "smallint"), ("name", "bytea")])
        {
            let frames: Vec<_> = profile.frames().map(|(_, frame)| frame).collect();
            let upsert = upsert
                .bind(rows.column(|index| i16::from(frames[index].kind.code())))
                .bind(rows.column(|index| frames[index].name.as_bytes()));
            rows.write(connection, upsert).await?;
        }
        Ok(rows)
    }

    /// Every prefix is marked as used along with its stacks, so a prefix is never older than a stack that needs it.
    pub(super) async fn intern_stacks(
        &self,
        connection: &mut PgConnection,
        era: Era,
        profile: &Profile,
        digests: &StackDigests,
        frames: &Rows,
    ) -> Result<Rows> {
        let mut rows = self.stacks.find(connection, era, digests.stacks.clone()).await?;
        self.stacks.reserve_ids(connection, &mut rows).await?;
        let Some(upsert) =
            self.stacks.upsert(era, &rows, &[("prefix_id", "bigint"), ("frame_id", "bigint")])
        else {
            return Ok(rows);
        };
        let stacks: Vec<_> = profile.stacks().map(|(_, prefix, leaf)| (prefix, leaf)).collect();
        let written_prefixes = rows.column(|index| key(&rows, stacks[index].0).0);
        let upsert = upsert
            .bind(&written_prefixes)
            .bind(rows.column(|index| frames.id(stacks[index].1.index())));
        rows.write(connection, upsert).await?;

        // Where a rival got to a prefix first, its children point at an id that was reserved and never used.
        // This transaction holds their locks, and mends them before anyone else can see them.
        let actual = rows.column(|index| (rows.id(index), key(&rows, stacks[index].0).0));
        let astray = actual
            .into_iter()
            .zip(written_prefixes)
            .filter(|((_, actual), written)| actual != written);
        let (ids, prefixes): (Vec<i64>, Vec<i64>) = astray.map(|(actual, _)| actual).unzip();
        if !ids.is_empty() {
            let mend = "UPDATE stacks SET prefix_id = actual.prefix_id
                        FROM unnest($1::bigint[], $2::bigint[]) AS actual (id, prefix_id)
                        WHERE stacks.id = actual.id AND stacks.prefix_id <> actual.prefix_id";
            sqlx::query(mend).bind(ids).bind(prefixes).execute(connection).await?;
        }
        Ok(rows)
    }
}
