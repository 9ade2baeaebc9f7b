//! How fast the parts of a job allocate on their JVMs' heaps.

use profiler_model::{TimeRange, TypeSelection, memory};
use serde::Serialize;
use utoipa::ToSchema;

use super::is_part_of_a_job;
use crate::{
    query::{Query, Result, SeriesTotals, totals::SeriesTotal},
    storage::Snapshot,
};

#[derive(Serialize, ToSchema)]
pub struct Allocation {
    bytes: u64,
    /// From the job's first window in the range to its last.
    bytes_per_second: f64,
}

pub(super) async fn read(snapshot: &mut Snapshot, query: &Query) -> Result<SeriesTotals> {
    let query = Query { types: TypeSelection::Imported(memory::ALLOC.clone()), ..query.clone() };
    SeriesTotals::read(snapshot, &query, is_part_of_a_job).await
}

/// The bytes of a job, or of a part of it.
pub(super) struct Allocations<'a> {
    pub totals: Vec<&'a SeriesTotal>,
    /// That of the job's time.
    pub span: TimeRange,
}

impl Allocations<'_> {
    /// Those whose labels have these values, or lack them.
    pub fn of<const N: usize>(&self, labels: [(&str, &Option<String>); N]) -> Self {
        let has = |it: &&SeriesTotal| {
            labels.iter().all(|(name, value)| it.series.labels.get(name) == value.as_deref())
        };
        Self { totals: self.totals.iter().copied().filter(has).collect(), span: self.span }
    }

    pub fn sum(&self) -> Option<Allocation> {
        let span = self.totals.iter().map(|it| it.span).reduce(TimeRange::hull)?.hull(self.span);
        let bytes = self.totals.iter().map(|it| it.value).fold(0, u64::saturating_add);
        Some(Allocation {
            bytes,
            bytes_per_second: (bytes as f64 * 1e9 / span.duration_nanos().max(1) as f64).round(),
        })
    }
}
