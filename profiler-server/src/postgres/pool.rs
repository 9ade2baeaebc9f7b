//! A pool of connections that reports its use. It hands out none before the schema is in place, and none that a failover
//! has left behind.

use std::{
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use sqlx::{
    Connection, PgConnection, PgPool, PgTransaction, Postgres, Row, SqlSafeStr,
    pool::PoolConnection, postgres::PgPoolOptions,
};
use tokio::time::timeout;

use super::{Database, Result, StorageError, pooler::Pooling};
use crate::metrics::PoolMetrics;

/// How long a request waits for a connection before the database counts as unavailable.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
/// A node that has vanished closes no connection, and TCP takes a quarter of an hour to notice.
const SILENCE: Duration = Duration::from_secs(2);
/// Behind a pooler even an idle connection keeps one of a few backends from the other pools and servers. So it is
/// given up at this age, and the pooler serves all in turn.
const TURN: Duration = Duration::from_millis(500);
/// Queries keep their connections for long, so behind a pooler they get one in this many. Those of three servers then
/// leave room in `PgBouncer`'s 20.
const QUERY_SHARE: u32 = 3;

/// What is acknowledged must be on disk, and after a crash no cached id may be without its row.
const FLUSH_COMMITS: &str = "SELECT set_config('synchronous_commit', 'local', false)
                             WHERE current_setting('synchronous_commit') = 'off'";

/// What a pool's connections are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Writing,
    /// Reading where the others write. It does with a read-only node if a new connection finds no better.
    Reading,
    ReadingReplica,
}

pub struct Pool {
    database: Database,
    purpose: Purpose,
    size: u32,
    metrics: PoolMetrics,
    is_open: AtomicBool,
    /// Made once the way to the database is known.
    connections: OnceLock<PgPool>,
    /// When a connection last failed its check. All that are older lead to the same node.
    failed: Arc<Mutex<Instant>>,
}

impl Pool {
    pub(super) fn new(
        database: &Database,
        purpose: Purpose,
        size: u32,
        metrics: &PoolMetrics,
    ) -> Self {
        metrics.max.set(size.into());
        Self {
            database: database.clone(),
            purpose,
            size,
            metrics: metrics.clone(),
            is_open: AtomicBool::new(false),
            connections: OnceLock::new(),
            failed: Arc::new(Mutex::new(Instant::now())),
        }
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Without `pooling`, the first use finds that out.
    pub fn open(&self, pooling: Option<Pooling>) -> Result<()> {
        pooling.map(|pooling| self.build(pooling)).transpose()?;
        self.is_open.store(true, Ordering::Release);
        Ok(())
    }

    pub async fn acquire(&self) -> Result<PoolConnection<Postgres>> {
        if !self.is_open.load(Ordering::Acquire) {
            return Err(unavailable("the server is still waiting for it; its log says why"));
        }
        let _waiting = self.metrics.queue.enter();
        let mut connection = self.take().await?;
        if self
            .check(&mut connection, SILENCE, self.purpose != Purpose::ReadingReplica)
            .await
            .is_ok()
        {
            return Ok(connection);
        }
        drop(connection);
        // This one is new, and goes where the database's name leads now.
        let mut connection = self.take().await?;
        self.check(&mut connection, ACQUIRE_TIMEOUT, self.purpose == Purpose::Writing).await?;
        Ok(connection)
    }

    pub async fn begin_with(&self, statement: impl SqlSafeStr) -> Result<PgTransaction<'static>> {
        let statement = Some(statement.into_sql_str());
        Ok(PgTransaction::begin(self.acquire().await?, statement).await?)
    }

    pub async fn close(&self) {
        if let Some(connections) = self.connections.get() {
            connections.close().await;
        }
    }

    async fn take(&self) -> Result<PoolConnection<Postgres>> {
        let connections = if let Some(connections) = self.connections.get() {
            connections
        } else {
            let pooling = timeout(ACQUIRE_TIMEOUT, self.find_pooling()).await;
            self.build(pooling.map_err(|_| sqlx::Error::PoolTimedOut)??)?
        };
        match connections.acquire().await {
            Err(error) if self.database.adapt_to(&error) => {
                connections.set_connect_options(self.database.options()?.clone());
                Ok(connections.acquire().await?)
            }
            done => Ok(done?),
        }
    }

    async fn check(
        &self,
        connection: &mut PoolConnection<Postgres>,
        patience: Duration,
        must_write: bool,
    ) -> Result<()> {
        let error = match timeout(patience, is_read_only(connection)).await {
            Ok(Ok(true)) if must_write => unavailable(READ_ONLY),
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) => error.into(),
            Err(_) => unavailable("it does not answer"),
        };
        *self.failed.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        connection.close_on_drop();
        Err(error)
    }

    async fn find_pooling(&self) -> Result<Pooling> {
        let mut connection = self.database.connect().await?;
        let pooling = Pooling::of(&self.database, &mut connection).await?;
        _ = connection.close().await;
        pooling.objection().map_or(Ok(pooling), |objection| Err(unavailable(&objection)))
    }

    fn build(&self, pooling: Pooling) -> Result<&PgPool> {
        let (address, failed) = (self.database.options()?.clone(), Arc::clone(&self.failed));
        let mut options = PgPoolOptions::new()
            .max_connections(self.size)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            // A pooler lets a client wait at its first statement, and so this one counts toward the timeout.
            .after_connect(|connection, _| {
                Box::pin(async { sqlx::raw_sql(FLUSH_COMMITS).execute(connection).await.map(drop) })
            })
            .test_before_acquire(false)
            .before_acquire(move |_, connection| {
                let since = failed.lock().unwrap_or_else(PoisonError::into_inner).elapsed();
                Box::pin(async move { Ok(connection.age < since) })
            })
            .after_release(|connection, _| {
                // It would keep buffers for the largest statement and row that it has ever had.
                connection.shrink_buffers();
                // The pool would wait without end for the answer that an abandoned connection is owed.
                Box::pin(async {
                    let answer = timeout(SILENCE, connection.ping()).await;
                    answer.map_err(|_| sqlx::Error::PoolTimedOut)?.map(|()| true)
                })
            });
        if pooling != Pooling::None {
            options = options.max_lifetime(TURN).idle_timeout(TURN);
            if self.purpose != Purpose::Writing {
                options = options.max_connections(self.size.div_ceil(QUERY_SHARE));
            }
        }
        let connections = self.connections.get_or_init(|| options.connect_lazy_with(address));
        self.metrics.max.set(connections.options().get_max_connections().into());
        let pool = connections.clone();
        self.metrics.open.attach(move || pool.size().into());
        let pool = connections.clone();
        let busy = move || u64::from(pool.size()).saturating_sub(pool.num_idle() as u64);
        self.metrics.busy.attach(busy);
        Ok(connections)
    }
}

pub(super) const READ_ONLY: &str = "it is read-only, and --database-url must lead to the primary";

/// A standby is, and so is a node that was told to take no more writes.
pub(super) async fn is_read_only(connection: &mut PgConnection) -> sqlx::Result<bool> {
    let answer = sqlx::raw_sql("SHOW transaction_read_only").fetch_one(connection).await?;
    Ok(answer.try_get::<&str, _>(0)? == "on")
}

fn unavailable(cause: &str) -> StorageError {
    StorageError::Unavailable(cause.to_owned())
}
