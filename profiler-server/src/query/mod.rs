//! The one query engine. Every route that reads samples is a view of it.

mod averages;
pub mod bottleneck;
mod counted;
mod counterparts;
mod deadlocks;
mod flame_graph;
mod helpers;
mod intervals;
mod inventory;
mod kills;
pub mod operators;
mod pace;
mod sources;
mod steps;
mod timeline;
mod totals;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use profiler_model::{Labels, Selector, TimeRange, TypeSelection, labels};
use profiler_service::metrics::{Busy, Histogram};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use deadlocks::Deadlock;
pub use flame_graph::{Period, Shape};
pub use helpers::Helpers;
pub use steps::{MAX_STEPS, Steps};
pub use timeline::{Plot, Point};
pub use totals::SeriesTotals;

use crate::{
    limits::Limits,
    memory::{self, Shortage},
    metrics::Metrics,
    scope::Scope,
    storage::{Search, Selection, Snapshot, Storage, StorageError, Wanted},
};

/// The labels that tell what a thread does, and not which thread it is.
const OF_A_STACK: [&str; 10] = [
    labels::OPERATOR,
    labels::STATE,
    labels::WAIT,
    labels::WOKEN_BY,
    labels::HELD_BY,
    labels::LOCK,
    labels::PEER,
    labels::ACTIVITY,
    labels::CODEGEN_ID,
    labels::PLAN_OPERATOR,
];

/// How many queries may wait for a place, and for how long.
const MAX_WAITING: usize = 256;
const PATIENCE: Duration = Duration::from_secs(3);

/// Which samples to read. A window counts if it starts within the range, and a snapshot also if it holds throughout.
#[derive(Clone, Debug)]
pub struct Query {
    pub selector: Selector,
    pub types: TypeSelection,
    pub range: TimeRange,
    pub helpers: Helpers,
}

impl Query {
    /// A search for a sum over the whole range.
    fn search<'a>(&'a self, wanted: Wanted<'a>) -> Search<'a> {
        Search::new(&self.types, self.range, wanted)
    }

    /// The series that match, and that `keep` also accepts. A sum takes [those that count](Self::counted).
    async fn select(
        &self,
        snapshot: &mut Snapshot,
        search: Search<'_>,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Selection> {
        let keep = |labels: &Labels| self.helpers.keeps(labels) && keep(labels);
        Ok(snapshot.select(&self.selector, search, keep).await?)
    }
}

/// Why a query has no answer.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("{0} queries are running, which is the limit (--max-concurrent-queries); try again")]
    Busy(u32),
    #[error(
        "the query took longer than {} (--query-timeout); narrow its selector or its time range",
        humantime::format_duration(*.0)
    )]
    TimedOut(Duration),
    /// The answer would be too large, for the reason given.
    #[error("{0}")]
    TooLarge(String),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the query failed: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

/// The gate gives it its status, as it does to a shortage anywhere else in a query.
impl From<Shortage> for QueryError {
    fn from(shortage: Shortage) -> Self {
        Self::TooLarge(shortage.to_string())
    }
}

type Result<T> = std::result::Result<T, QueryError>;

/// For answers that list what was read: series, labels or points.
fn reserve_for_listing() -> Result<()> {
    Ok(memory::reserve(2 * memory::used())?)
}

/// Queries within one scope.
pub struct Engine {
    queries: Arc<Queries>,
    scope: Scope,
}

/// The places and the limits that all queries share.
pub struct Queries {
    storage: Arc<Storage>,
    slots: Arc<Semaphore>,
    line: Semaphore,
    max_concurrent: u32,
    timeout: Duration,
    max_stacks: usize,
    metrics: Arc<Metrics>,
}

/// A query's place among those that may run at once.
struct Slot(Arc<Running>);

struct Running {
    since: Instant,
    time: Histogram,
    _busy: Busy,
    _permit: OwnedSemaphorePermit,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.time.observe(self.since.elapsed());
    }
}

impl Slot {
    /// Computes off the threads that serve requests. Such work cannot be stopped, so it keeps the place taken
    /// even when its query has timed out or its client has left.
    async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let running = Arc::clone(&self.0);
        let task = memory::spawn_blocking(move || {
            let _running = running;
            work()
        });
        Ok(task.await?)
    }
}

impl Queries {
    pub fn new(storage: Arc<Storage>, metrics: Arc<Metrics>, limits: &Limits) -> Self {
        let max_concurrent = limits.max_concurrent_queries;
        Self {
            storage,
            slots: Arc::new(Semaphore::new(max_concurrent as usize)),
            line: Semaphore::new(MAX_WAITING),
            max_concurrent,
            timeout: limits.query_timeout,
            max_stacks: limits.max_query_stacks.get(),
            metrics,
        }
    }

    pub fn within(self: &Arc<Self>, scope: Scope) -> Engine {
        Engine { queries: Arc::clone(self), scope }
    }
}

impl Engine {
    /// Holds other work to the limits of a query. `view` may take CPU.
    pub async fn within_limits<R: Send + 'static, T: Send + 'static>(
        &self,
        read: impl Future<Output = std::result::Result<R, StorageError>>,
        view: impl FnOnce(R) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.admit().await?;
        self.in_time(async {
            let found = read.await?;
            slot.compute(move || view(found)).await?
        })
        .await
    }

    /// A page of panels sends its queries at once, so a few may wait for a moment.
    async fn admit(&self) -> Result<Slot> {
        let busy = || QueryError::Busy(self.queries.max_concurrent);
        let _in_line = self.queries.line.try_acquire().map_err(|_| busy())?;
        let permit =
            tokio::time::timeout(PATIENCE, Arc::clone(&self.queries.slots).acquire_owned()).await;
        let permit = permit.ok().and_then(std::result::Result::ok).ok_or_else(busy)?;
        Ok(Slot(Arc::new(Running {
            since: Instant::now(),
            time: self.queries.metrics.query_time.clone(),
            _busy: self.queries.metrics.query_workers.start(),
            _permit: permit,
        })))
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        match tokio::time::timeout(self.queries.timeout, work).await {
            Err(_) | Ok(Err(QueryError::Storage(StorageError::TimedOut))) => {
                Err(QueryError::TimedOut(self.queries.timeout))
            }
            Ok(answer) => answer,
        }
    }

    async fn snapshot(&self) -> Result<Snapshot> {
        Ok(self.queries.storage.snapshot(self.queries.timeout, self.scope.clone()).await?)
    }
}
