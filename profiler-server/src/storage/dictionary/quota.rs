//! Bounds the series that an owner creates in an hour. The count is in Postgres, so it holds across replicas.

use foldhash::HashMap;
use profiler_model::{
    Labels,
    labels::{
        JOB, JOB_GROUP, JOB_ID, OPERATOR, OTHER, SQL_EXECUTION_ID, SUBTASK, TASK, VERTEX,
        VERTEX_ID, WOKEN_BY,
    },
};
use sqlx::PgConnection;

use crate::storage::Result;

/// The labels that new series give up: the first group beyond the limit, and the second too beyond twice the
/// limit. None of them is part of an owner, and all come from names that the profiled program chooses.
pub const FINEST_LABELS: [&[&str]; 2] = [
    &[TASK, WOKEN_BY],
    &[JOB, JOB_ID, VERTEX, VERTEX_ID, OPERATOR, SUBTASK, JOB_GROUP, SQL_EXECUTION_ID],
];

pub fn coarsen(labels: &mut Labels, names: &[&str]) {
    for name in names {
        if labels.get(name).is_some() {
            labels.set(name, OTHER);
        }
    }
}

/// Claims one new series for each entry of `owners`, and says which of them stay within `ceiling`.
pub async fn claim(
    connection: &mut PgConnection,
    owners: &[i64],
    ceiling: i64,
) -> Result<Vec<bool>> {
    if owners.is_empty() {
        return Ok(Vec::new());
    }
    let lock = "INSERT INTO series_quotas AS quota (owner_id, since, created)
                SELECT DISTINCT owner_id, now(), 0 FROM unnest($1::bigint[]) AS owner_id ORDER BY owner_id
                ON CONFLICT (owner_id) DO UPDATE SET
                    since = CASE WHEN quota.since > now() - interval '1 hour' THEN quota.since ELSE now() END,
                    created = CASE WHEN quota.since > now() - interval '1 hour' THEN quota.created ELSE 0 END
                RETURNING owner_id, created";
    let counts: Vec<(i64, i64)> =
        sqlx::query_as(lock).bind(owners).fetch_all(&mut *connection).await?;
    let mut counts: HashMap<i64, i64> = counts.into_iter().collect();

    let mut granted = Vec::with_capacity(owners.len());
    for &owner in owners {
        let created = counts.entry(owner).or_default();
        granted.push(*created < ceiling);
        *created += i64::from(*created < ceiling);
    }

    let (owners, counts): (Vec<i64>, Vec<i64>) = counts.into_iter().unzip();
    let update = "UPDATE series_quotas SET created = new.created
                  FROM unnest($1::bigint[], $2::bigint[]) AS new (owner_id, created)
                  WHERE series_quotas.owner_id = new.owner_id";
    sqlx::query(update).bind(owners).bind(counts).execute(connection).await?;
    Ok(granted)
}
