//! What the four dictionary tables share: find rows by digest, reserve ids for the new ones, and write them.

use std::num::NonZeroUsize;

use foldhash::HashMap;
use sqlx::{AssertSqlSafe, PgConnection, Postgres, postgres::PgArguments, query::QueryAs};

use super::{
    cache::{Cache, Known},
    digest::Digest,
    marks::{Marking, UseTime},
};
use crate::{postgres::IN_THE_SHARD, storage::Result};

pub const FIRST_HOUR: &str = "first_hour";

pub struct Table {
    name: &'static str,
    /// Whether it has the column [`FIRST_HOUR`].
    is_dated: bool,
    cache: Cache,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Cached,
    /// Marked as used recently enough. Clean-up leaves such a row alone, so it needs no lock.
    Fresh(Known),
    Stale,
    Missing,
}

/// The rows that one batch needs of one table, each once.
pub struct Rows {
    /// What the cache knows them by.
    keys: Vec<Digest>,
    /// Only of those that it lacks.
    digests: Vec<Digest>,
    ids: Vec<i64>,
    states: Vec<State>,
}

/// The statement that writes a table's new and stale rows. Its caller binds the table's own columns, from `$4` on.
pub type Upsert<'q> = QueryAs<'q, Postgres, (Digest, i64), PgArguments>;

impl Table {
    pub fn new(name: &'static str, cache_entries: NonZeroUsize) -> Self {
        Self { name, is_dated: false, cache: Cache::new(cache_entries) }
    }

    /// Its upserts must name [`FIRST_HOUR`] among their columns.
    pub fn dated(self) -> Self {
        Self { is_dated: true, ..self }
    }

    /// The ids of the rows that are known to need no new mark.
    pub fn cached(
        &self,
        used_at: UseTime,
        marking: Marking,
        digests: &[Digest],
    ) -> Vec<Option<i64>> {
        let known = self.cache.get(used_at.era, digests).into_iter().zip(digests);
        let id = |(known, &digest): (Option<Known>, _)| {
            known.filter(|it| it.serves(used_at, marking, digest)).map(|it| it.id)
        };
        known.map(id).collect()
    }

    /// Asks the cache, and then the database. It takes no lock.
    pub async fn find(
        &self,
        connection: &mut PgConnection,
        used_at: UseTime,
        marking: Marking,
        digests: Vec<Digest>,
    ) -> Result<Rows> {
        self.find_by_keys(connection, used_at, marking, digests.clone(), |row| digests[row]).await
    }

    /// The same, for a table whose cache has other keys than the digests.
    pub async fn find_by_keys(
        &self,
        connection: &mut PgConnection,
        used_at: UseTime,
        marking: Marking,
        keys: Vec<Digest>,
        mut digest: impl FnMut(usize) -> Digest,
    ) -> Result<Rows> {
        let cached = self.cached(used_at, marking, &keys);
        let digests = cached
            .iter()
            .enumerate()
            .map(|(row, id)| if id.is_some() { Digest::nil() } else { digest(row) });
        let digests = digests.collect();
        let (ids, states) = cached
            .into_iter()
            .map(|id| id.map_or((0, State::Missing), |id| (id, State::Cached)))
            .unzip();
        let mut rows = Rows { keys, digests, ids, states };
        let unknown = rows.positions(rows.missing());
        if !unknown.is_empty() {
            let (name, first_hour) = (self.name, if self.is_dated { FIRST_HOUR } else { "0" });
            let select = format!(
                "SELECT digest, id, last_used_day, {first_hour} FROM {name} WHERE digest = ANY($1)"
            );
            let query = sqlx::query_as(AssertSqlSafe(select))
                .bind(unknown.keys().copied().collect::<Vec<_>>());
            let found: Vec<(Digest, i64, i32, i32)> = query.fetch_all(connection).await?;
            for (digest, id, last_used_day, first_hour) in found {
                let (row, known) = (unknown[&digest], Known { id, last_used_day, first_hour });
                rows.ids[row] = id;
                rows.states[row] = if known.serves(used_at, marking, rows.keys[row]) {
                    State::Fresh(known)
                } else {
                    State::Stale
                };
            }
        }
        Ok(rows)
    }

    /// Gives the missing rows their ids. Drawing them only for those, and not in the upsert, keeps ids dense.
    pub async fn reserve_ids(&self, connection: &mut PgConnection, rows: &mut Rows) -> Result<()> {
        let missing: Vec<usize> = rows.missing().collect();
        if !missing.is_empty() {
            let draw =
                format!("SELECT nextval('{}_id_seq') FROM generate_series(1, $1)", self.name);
            let query =
                sqlx::query_scalar(AssertSqlSafe(draw)).bind((missing.len() as u64).cast_signed());
            for (index, id) in missing.into_iter().zip(query.fetch_all(connection).await?) {
                rows.ids[index] = id;
            }
        }
        Ok(())
    }

    /// The upsert, if there is anything to write. Each of the table's own columns is given as its name and type.
    /// Postgres has no arrays of arrays, so a column that is one takes three: all elements, and each row's first and last.
    ///
    /// Columns that hold ids are written to a stale row too. Clean-up may have removed what they pointed to, which
    /// then came back under another id.
    pub fn upsert<'q>(
        &self,
        used_at: UseTime,
        rows: &Rows,
        columns: &[(&str, &str)],
    ) -> Option<Upsert<'q>> {
        rows.unwritten().next()?;
        let table = self.name;
        let (mut names, mut arrays, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let (mut sent, mut number) = (Vec::new(), 3);
        for &(name, sql_type) in columns {
            names.push(name);
            number += 1;
            if sql_type.ends_with("[]") {
                values.push(format!("(${number}::{sql_type})[{name}_first:{name}_last]"));
                arrays.push(format!("${}::integer[], ${}::integer[]", number + 1, number + 2));
                sent.push(format!("{name}_first, {name}_last"));
                number += 2;
            } else {
                values.push(name.to_owned());
                arrays.push(format!("${number}::{sql_type}[]"));
                sent.push(name.to_owned());
            }
        }
        let (names, [arrays, values, sent]) =
            (names.join(", "), [arrays, values, sent].map(|it| it.join(", ")));
        let links =
            columns.iter().filter(|(name, _)| name.ends_with("_id") || name.ends_with("_ids"));
        let links = links
            .map(|(name, _)| format!(", {name} = excluded.{name}"))
            .collect::<Vec<_>>()
            .concat();
        let first = format!(", {FIRST_HOUR} = least({table}.{FIRST_HOUR}, excluded.{FIRST_HOUR})");
        let first = if self.is_dated { &first } else { "" };
        // Citus passes no parameter on to the `ON CONFLICT` clause.
        let statement = format!(
            "INSERT INTO {table} (last_used_day, id, digest, {names})
             SELECT $1, id, digest, {values}
             FROM unnest($2::bigint[], $3::uuid[], {arrays}) AS new (id, digest, {sent}), {IN_THE_SHARD}
             ORDER BY digest
             ON CONFLICT (digest) DO UPDATE SET last_used_day = greatest({table}.last_used_day, excluded.last_used_day){first}{links}
             RETURNING digest, id"
        );
        let upsert = sqlx::query_as(AssertSqlSafe(statement)).bind(used_at.day());
        Some(
            upsert
                .bind(rows.column(|index| rows.ids[index]))
                .bind(rows.column(|index| rows.digests[index])),
        )
    }

    pub fn remember(&self, used_at: UseTime, rows: &Rows) {
        let learned = rows.states.iter().enumerate().filter_map(|(index, state)| {
            let known = match *state {
                State::Cached => return None,
                State::Fresh(known) => known,
                State::Stale | State::Missing => Known {
                    id: rows.ids[index],
                    last_used_day: used_at.day(),
                    first_hour: if self.is_dated { used_at.hour } else { 0 },
                },
            };
            Some((rows.keys[index], known))
        });
        self.cache.put(used_at.era, learned);
    }
}

impl Known {
    /// Whether the row can be used as it is.
    fn serves(self, used_at: UseTime, marking: Marking, digest: Digest) -> bool {
        self.first_hour <= used_at.hour && used_at.accepts(marking, digest, self.last_used_day)
    }
}

impl Rows {
    pub fn id(&self, index: usize) -> i64 {
        self.ids[index]
    }

    /// The rows that the database does not have.
    pub fn missing(&self) -> impl Iterator<Item = usize> {
        self.having(|state| state == State::Missing)
    }

    /// One value for each row that the upsert writes.
    pub fn column<T>(&self, value: impl FnMut(usize) -> T) -> Vec<T> {
        self.unwritten().map(value).collect()
    }

    /// Runs the upsert. Where a rival inserted a row first, its id replaces the reserved one.
    pub async fn write(&mut self, connection: &mut PgConnection, upsert: Upsert<'_>) -> Result<()> {
        let positions = self.positions(self.unwritten());
        for (digest, id) in upsert.fetch_all(connection).await? {
            self.ids[positions[&digest]] = id;
        }
        Ok(())
    }

    /// The rows that are missing, or need a new mark.
    pub fn unwritten(&self) -> impl Iterator<Item = usize> {
        self.having(|state| matches!(state, State::Stale | State::Missing))
    }

    fn having(&self, wanted: fn(State) -> bool) -> impl Iterator<Item = usize> {
        (0..self.states.len()).filter(move |&index| wanted(self.states[index]))
    }

    fn positions(&self, indexes: impl Iterator<Item = usize>) -> HashMap<Digest, usize> {
        indexes.map(|index| (self.digests[index], index)).collect()
    }
}
