//! Bounds the series that an owner creates in an hour. The count is in Postgres, so it holds across replicas.

use foldhash::HashMap;
use profiler_model::{
    Labels,
    import::is_pushed,
    labels::{
        CONTAINER, JOB, JOB_GROUP, JOB_ID, NAMESPACE, NODE, OPERATOR, OTHER, POD, SERVICE_NAME,
        SOURCE, SQL_EXECUTION_ID, SUBTASK, TASK, VERTEX, VERTEX_ID, WOKEN_BY,
    },
};
use sqlx::PgConnection;

use crate::storage::Result;

/// Which labels a new series gives up. None of them is part of its owner.
pub struct Step {
    /// Of an agent's series, these. All come from names that the profiled program chooses.
    finest: &'static [&'static str],
    /// Of a pushed series, whose sender chooses every name, all but these.
    coarsest: &'static [&'static str],
}

/// The first step is taken beyond the limit, and the second too beyond twice the limit.
pub const STEPS: [Step; 2] = [
    Step {
        finest: &[TASK, WOKEN_BY],
        coarsest: &[SOURCE, SERVICE_NAME, NODE, NAMESPACE, POD, CONTAINER],
    },
    Step {
        finest: &[JOB, JOB_ID, VERTEX, VERTEX_ID, OPERATOR, SUBTASK, JOB_GROUP, SQL_EXECUTION_ID],
        coarsest: &[SOURCE, SERVICE_NAME],
    },
];

impl Step {
    pub fn coarsen(&self, labels: &mut Labels) {
        let is_pushed = is_pushed(labels);
        let coarse = labels.iter().map(|(name, value)| {
            let goes = if is_pushed {
                !self.coarsest.contains(&name)
            } else {
                self.finest.contains(&name)
            };
            (name, if goes { OTHER } else { value })
        });
        *labels = coarse.collect();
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
