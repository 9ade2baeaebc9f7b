//! Decides what goes, by age and by size. A tier's cutoff rises first, so no query relies on what is being removed.

use sqlx::{Connection, PgConnection};

use super::{
    Result, Storage, StorageError, database_time, locks,
    partitions::Partition,
    size,
    tier::{Cutoffs, PerTier, Tier, round_down},
};
use crate::{clock, postgres::Shards};

pub const CUTOFFS: &str = "ARRAY(SELECT floor_ns FROM tiers ORDER BY tier)";

pub fn cutoffs(found: Vec<i64>) -> Result<Cutoffs> {
    found.try_into().map(PerTier).map_err(|_| StorageError::damaged("the table of tiers"))
}

pub async fn read_cutoffs(connection: &mut PgConnection) -> Result<Cutoffs> {
    let select = sqlx::AssertSqlSafe(format!("SELECT {CUTOFFS}"));
    cutoffs(sqlx::query_scalar(select).fetch_one(connection).await?)
}

/// Why a partition went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Age,
    Size,
}

impl Storage {
    /// Removes what is past its tier's retention, and then more until the data fits its size. It tells `removed`
    /// of each partition, and does nothing while another replica is at it. Gives the data's size if that cannot fit.
    pub async fn enforce_retention(
        &self,
        mut removed: impl FnMut(&str, Cause),
    ) -> Result<Option<u64>> {
        let mut too_large = None;
        // The lock belongs to the session, because detaching concurrently cannot run in a transaction. Taken
        // out of the pool, the connection closes on any way out of here, and that frees the lock.
        let mut connection = self.postgres.writers.acquire().await?.detach();
        let lock =
            sqlx::query_scalar::<_, bool>("SELECT pg_try_advisory_lock($1)").bind(locks::RETENTION);
        if lock.fetch_one(&mut connection).await? {
            // A server that vanishes must not keep the lock, and a dump must not hold up the rest of the upkeep.
            let limits = "SET idle_session_timeout = '60s'; SET lock_timeout = '40s'";
            sqlx::raw_sql(limits).execute(&mut connection).await?;
            // One clock that is far ahead must not remove anything.
            let clocks = [clock::now_unix_nanos(), database_time(&mut connection).await?];
            let now = clocks[0].min(clocks[1]);
            lower_cutoffs_to(&mut connection, clocks[0].max(clocks[1])).await?;
            self.raise_cutoffs_by_age(&mut connection, now).await?;
            self.remove_below_cutoffs(&mut connection, |name| removed(name, Cause::Age)).await?;
            let for_size = |name: &str| removed(name, Cause::Size);
            too_large = self.remove_for_size(&mut connection, now, for_size).await?;
        }
        connection.close().await?;
        Ok(too_large)
    }

    /// The bytes that the database's files take, without its write-ahead log.
    pub async fn size(&self) -> Result<u64> {
        size::on_disk(&mut *self.postgres.writers.acquire().await?, self.postgres.flavor()).await
    }

    async fn remove_below_cutoffs(
        &self,
        connection: &mut PgConnection,
        mut removed: impl FnMut(&str),
    ) -> Result<()> {
        let cutoffs = read_cutoffs(connection).await?;
        for partition in list_partitions(connection).await? {
            if partition.end_ns() <= cutoffs[partition.tier] {
                partition.remove(connection, self.postgres.flavor()).await?;
                removed(&partition.name);
            }
        }
        Ok(())
    }

    async fn raise_cutoffs_by_age(&self, connection: &mut PgConnection, now: i64) -> Result<()> {
        let partitions = list_partitions(connection).await?;
        for tier in Tier::ALL {
            let oldest = now.saturating_sub(clock::nanos(self.settings.retention[tier]));
            let cutoff = round_down(oldest.max(0), tier.partition_nanos());
            // The last cutoff also bars uploads, so it stays down for a longer retention until something is lost.
            if tier != Tier::Hours
                || partitions.iter().any(|it| it.tier == tier && it.start_ns < cutoff)
            {
                raise_cutoff(connection, tier, cutoff).await?;
            }
        }
        Ok(())
    }

    /// Each time it takes the partition that has had the largest share of its tier's retention, so that all tiers shrink
    /// by one factor. Those that hold the present stay. Gives the size that is left, if that is still too much.
    async fn remove_for_size(
        &self,
        connection: &mut PgConnection,
        now: i64,
        mut removed: impl FnMut(&str),
    ) -> Result<Option<u64>> {
        let Some(most) = self.settings.max_bytes else { return Ok(None) };
        let flavor = self.postgres.flavor();
        if size::on_disk(connection, flavor).await? <= most {
            return Ok(None);
        }
        let share = |it: &&Partition| {
            (now - it.end_ns()) as f64 / self.settings.retention[it.tier].as_secs_f64()
        };
        let mut partitions = list_partitions(connection).await?;
        let rest = size::of_the_rest(connection, flavor, &partitions).await?;
        loop {
            let size = rest + size::of_history(connection, flavor, &partitions).await?;
            if size <= most {
                return Ok(None);
            }
            let past = partitions.iter().filter(|it| it.end_ns() <= now);
            let Some(oldest) = past.max_by(|one, other| share(one).total_cmp(&share(other))) else {
                return Ok(Some(size));
            };
            raise_cutoff(connection, oldest.tier, oldest.end_ns()).await?;
            self.remove_below_cutoffs(connection, &mut removed).await?;
            partitions = list_partitions(connection).await?;
        }
    }
}

/// A cutoff in the future is left from a time when every clock was wrong. What it removed is lost, but it must not go on
/// barring uploads.
async fn lower_cutoffs_to(connection: &mut PgConnection, now: i64) -> Result<()> {
    for tier in Tier::ALL {
        let update =
            sqlx::query("UPDATE tiers SET floor_ns = $2 WHERE tier = $1 AND floor_ns > $3");
        let update = update.bind(tier as i16).bind(round_down(now, tier.partition_nanos()));
        update.bind(now + clock::NANOS_PER_DAY).execute(&mut *connection).await?;
    }
    Ok(())
}

/// The finer tiers' cutoffs rise with it.
async fn raise_cutoff(connection: &mut PgConnection, tier: Tier, cutoff: i64) -> Result<()> {
    let update = sqlx::query("UPDATE tiers SET floor_ns = $2 WHERE tier <= $1 AND floor_ns < $2");
    update.bind(tier as i16).bind(cutoff).execute(connection).await?;
    Ok(())
}

async fn list_partitions(connection: &mut PgConnection) -> Result<Vec<Partition>> {
    let shards = Shards::read(connection).await?;
    Partition::list(connection, &shards).await
}
