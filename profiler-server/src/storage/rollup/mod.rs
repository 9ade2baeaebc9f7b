//! Moves chunks from the queue into the tiers.
//!
//! One transaction deletes chunks and writes all that follows from them. So every snapshot finds a sample either in a
//! tier or on its way there, never both, whatever crashes and however many replicas work.

mod claim;
mod schedule;
pub(super) mod services;

use std::collections::BTreeMap;

pub use schedule::Task;
pub use services::LABELS_THAT_SERVICES_LACK;

use self::claim::Claimed;
use super::{
    Result, Storage, StorageError,
    chunk::{ChunkBuilder, Content},
    chunk_rows::ChunkRows,
    retention::read_cutoffs,
    tier::Tier,
    write::Writing,
};

/// What a queued chunk waits for. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// An owner's part of a batch. It goes to `windows` and `rollups_5m`, and on to both other stages.
    Batches = 0,
    /// A part of a service's five minutes. It goes to `rollups_5m`, and on to the last stage.
    Services = 1,
    /// Five minutes of an owner or of a service. They go to `rollups_1h`.
    Hours = 2,
}

impl Stage {
    /// In the order in which samples pass them.
    pub const ALL: [Self; 3] = [Self::Batches, Self::Services, Self::Hours];

    /// The tier that gets the stage's sums.
    pub(super) fn tier(self) -> Tier {
        if self == Self::Hours { Tier::Hours } else { Tier::Minutes }
    }

    pub(super) fn content(self) -> Content {
        if self == Self::Batches { Content::Windows } else { Content::Sums }
    }

    pub(super) fn slot_nanos(self) -> i64 {
        self.tier().slot_nanos()
    }
}

/// What a task writes.
struct Output {
    windows: ChunkRows,
    sums: ChunkRows,
    /// Those sums before they were packed, if services are to be made of them.
    summed: Vec<ChunkBuilder>,
}

impl Storage {
    /// Does what no other replica has done or is doing of the task. Returns how many chunks that took off the queue.
    pub async fn roll_up(&self, task: &Task) -> Result<usize> {
        let outcome = self.try_roll_up(task).await;
        if let Err(StorageError::IdTaken) = outcome {
            self.catch_up_sequences(&task.shard).await?;
        }
        outcome
    }

    async fn try_roll_up(&self, task: &Task) -> Result<usize> {
        let (shard, stage, slot) = (&*task.shard, task.stage, task.slot_ns);
        // A cutoff that rises after this only leaves a partition for the next round of the retention.
        let cutoffs = read_cutoffs(&mut *self.postgres.writers.acquire().await?).await?;
        let keeps_windows = stage == Stage::Batches && slot >= cutoffs[Tier::Windows];
        let keeps_sums = slot >= cutoffs[stage.tier()];
        for (tier, is_kept) in [(Tier::Windows, keeps_windows), (stage.tier(), keeps_sums)] {
            if is_kept {
                self.attach_partitions(shard, tier, slot).await?;
            }
        }

        let mut transaction = self.postgres.begin_write_in(shard).await?;
        let claimed = claim::take(&mut transaction, task).await?;
        let count = claimed.len();
        // Past the last cutoff nothing is kept, and its series may be gone.
        if count > 0 && slot >= cutoffs[Tier::Hours] {
            let Output { windows, sums, summed } =
                compute(move || add_up(claimed, stage, slot, keeps_windows)).await??;
            let writing @ Writing { id: write_id, used_at, .. } =
                Writing::begin(&mut transaction, shard, slot).await?;
            if keeps_windows {
                windows.store(&mut transaction, write_id, Tier::Windows).await?;
            }
            if keeps_sums {
                sums.store(&mut transaction, write_id, stage.tier()).await?;
            }
            if stage != Stage::Hours {
                sums.enqueue(&mut transaction, &writing, Stage::Hours).await?;
            }
            if stage == Stage::Batches {
                // It is last, because it may lock rows that other replicas want.
                let (parts, series) =
                    services::sum(&mut transaction, &self.dictionary, used_at, summed, slot)
                        .await?;
                parts.enqueue(&mut transaction, &writing, Stage::Services).await?;
                transaction.commit().await?;
                self.dictionary.remember_series(used_at, &series);
                return Ok(count);
            }
        }
        transaction.commit().await?;
        Ok(count)
    }
}

fn add_up(claimed: Claimed, stage: Stage, slot: i64, keeps_windows: bool) -> Result<Output> {
    let mut output =
        Output { windows: ChunkRows::new(slot), sums: ChunkRows::new(slot), summed: Vec::new() };
    claimed.by_owner(stage.content(), |owner, mut chunk| {
        if keeps_windows {
            output.windows.push(owner, chunk.pack(slot));
        }
        let mut sum = chunk.summed();
        output.sums.push(owner, sum.pack(slot));
        if stage == Stage::Batches {
            output.summed.push(sum);
        }
    })?;
    Ok(output)
}

pub(super) fn pack_sums(chunks: BTreeMap<i64, ChunkBuilder>, slot: i64) -> ChunkRows {
    let mut rows = ChunkRows::new(slot);
    for (owner, chunk) in chunks {
        rows.push(owner, chunk.summed().pack(slot));
    }
    rows
}

/// Work comes every five minutes, all at once, so it gets a thread that yields to ingest.
async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let ((report, done), lower) = (tokio::sync::oneshot::channel(), crate::priority::lowering());
    let thread = std::thread::Builder::new().name("rollup".to_owned()).spawn(move || {
        lower();
        _ = report.send(work());
    });
    thread
        .map_err(|error| StorageError::Refused(format!("there is no thread to sum it: {error}")))?;
    done.await.map_err(|_| StorageError::Unreadable("summing it failed".to_owned()))
}
