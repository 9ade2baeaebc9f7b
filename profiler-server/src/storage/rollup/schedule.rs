//! Finds the work that is due, and cuts it into tasks.
//!
//! Waiting only keeps the rows few and full. No total depends on when a chunk is rolled up.

use std::{sync::Arc, time::Duration};

use super::{Stage, claim::MAX_ENTRIES};
use crate::{
    clock,
    postgres::Shard,
    storage::{Result, Storage, tier::round_down},
};

/// Work waits no longer than this for more of its kind, so neither a trickle nor a damaged chunk can hold it up.
const PATIENCE: Duration = Duration::from_hours(2);
/// Each work key takes one of Postgres's locks, of which it reckons with 64 for a transaction.
const MAX_WORK_KEYS: usize = 48;
/// The rest is found by the next round.
const MAX_WORK_KEYS_DUE: i64 = 100_000;

/// Lots of one slot, which one transaction rolls up.
#[derive(Debug)]
pub struct Task {
    pub(super) shard: Arc<Shard>,
    pub(super) stage: Stage,
    pub(super) slot_ns: i64,
    pub(super) work_keys: Vec<i64>,
    /// How long it could have been done already.
    pub lag: Duration,
    entries: i64,
}

impl Task {
    /// A task for each work key, or none if it has only one.
    pub fn split(&self) -> impl Iterator<Item = Self> {
        let work_keys = self.work_keys.iter().filter(|_| self.work_keys.len() > 1);
        work_keys.map(|&work_key| Self {
            shard: Arc::clone(&self.shard),
            work_keys: vec![work_key],
            ..*self
        })
    }
}

impl Storage {
    /// A work key is due once its slot has been over for the delay, and no more is to be expected: for batches, none has
    /// come for the delay, and for the other stages, none of the slot is in an earlier one.
    pub async fn rollups_due(&self, shard: &Arc<Shard>, stage: Stage) -> Result<Vec<Task>> {
        let (delay, width) = (self.settings.rollup_delay, stage.slot_nanos());
        let last_slot = clock::now_unix_nanos() - clock::nanos(delay) - width;
        let mut transaction = self.postgres.begin_write_in(shard).await?;
        let work_keys: Vec<(i64, i64, i64, f64, f64)> = sqlx::query_as(
            "SELECT slot_ns, lot, sum(entries)::bigint,
                    extract(epoch FROM now() - min(queued))::float8, extract(epoch FROM now() - max(queued))::float8
             FROM rollup_work WHERE stage = $1 AND slot_ns <= $2 GROUP BY 1, 2 ORDER BY 1, 2 LIMIT $3",
        )
        .bind(stage as i16)
        .bind(last_slot)
        .bind(MAX_WORK_KEYS_DUE)
        .fetch_all(&mut *transaction)
        .await?;
        let mut unfinished = foldhash::HashSet::default();
        if !work_keys.is_empty() {
            let earlier =
                sqlx::query_scalar("SELECT DISTINCT slot_ns FROM rollup_work WHERE stage < $1");
            let slots: Vec<i64> = earlier.bind(stage as i16).fetch_all(&mut *transaction).await?;
            unfinished.extend(slots.into_iter().map(|slot| round_down(slot, width)));
        }
        transaction.commit().await?;

        let mut tasks: Vec<Task> = Vec::new();
        for (slot_ns, work_key, entries, first, last) in work_keys {
            let [first, last] = [first, last]
                .map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default());
            let is_complete = if stage == Stage::Batches {
                last >= delay
            } else {
                !unfinished.contains(&slot_ns)
            };
            if !is_complete && first < PATIENCE {
                continue;
            }
            let lag = first.min(Duration::from_nanos(last_slot.abs_diff(slot_ns)));
            // Tasks stay well below the most that a transaction takes, so that their work keys are seldom cut.
            let fits = |task: &&mut Task| {
                task.slot_ns == slot_ns
                    && task.work_keys.len() < MAX_WORK_KEYS
                    && task.entries + entries <= MAX_ENTRIES / 4
            };
            if let Some(task) = tasks.last_mut().filter(fits) {
                task.work_keys.push(work_key);
                (task.entries, task.lag) = (task.entries + entries, task.lag.max(lag));
            } else {
                tasks.push(Task {
                    shard: Arc::clone(shard),
                    stage,
                    slot_ns,
                    work_keys: vec![work_key],
                    lag,
                    entries,
                });
            }
        }
        Ok(tasks)
    }
}
