//! Interns series and their owners.

use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};
use profiler_model::{
    Labels, Profile, Series, SeriesId,
    import::is_pushed,
    labels::{CONTAINER, NAMESPACE, NODE, POD, PROCESS, SERVICE_NAME, SOURCE},
};
use sqlx::PgConnection;

use super::{Dictionary, Era, digest, label_key, quota, table::Rows};
use crate::storage::{Result, SeriesKey, packing::pack_labels};

pub struct InternedSeries {
    pub owners: Rows,
    pub series: Rows,
    /// The owner's id and the series', for each series that has a sample.
    pub ids: HashMap<SeriesId, (i64, SeriesKey)>,
    pub coarsened: usize,
}

/// A series' container, or else its process name on its node. A pushed series has only its service for sure.
fn owner(labels: &Labels) -> Labels {
    if is_pushed(labels) {
        labels.only(&[SOURCE, SERVICE_NAME])
    } else if labels.get(CONTAINER).is_some() {
        labels.only(&[NODE, NAMESPACE, POD, CONTAINER])
    } else {
        labels.only(&[NODE, PROCESS])
    }
}

/// A series on its way into the dictionary.
struct Candidate {
    owner_id: i64,
    series: Series,
}

impl Dictionary {
    pub(super) async fn intern_series(
        &self,
        connection: &mut PgConnection,
        era: Era,
        profile: &Profile,
        new_series_per_hour: u32,
    ) -> Result<InternedSeries> {
        let used: IndexSet<SeriesId> = profile.samples().map(|sample| sample.series).collect();
        let mut owner_labels = IndexSet::new();
        let owner_indexes: Vec<usize> = used
            .iter()
            .map(|&id| owner_labels.insert_full(owner(&profile.get_series(id).labels)).0)
            .collect();
        let owners = self.intern_owners(connection, era, &owner_labels).await?;

        let mut candidates: Vec<Candidate> = (used.iter().zip(owner_indexes))
            .map(|(&id, owner)| Candidate {
                owner_id: owners.id(owner),
                series: profile.get_series(id).clone(),
            })
            .collect();
        let mut distinct = Distinct::new(&candidates);
        let mut rows = self.series.find(connection, era, distinct.digests()).await?;

        // Candidates that may still have to give up labels. After the first round, only those just refused.
        let mut in_question = vec![true; candidates.len()];
        let mut coarsened = 0;
        for (round, step) in (1..).zip(&quota::STEPS) {
            let new: Vec<usize> =
                rows.missing().filter(|&row| in_question[distinct.first(row)]).collect();
            let new_owners: Vec<i64> =
                new.iter().map(|&row| candidates[distinct.first(row)].owner_id).collect();
            let granted =
                quota::claim(connection, &new_owners, round * i64::from(new_series_per_hour))
                    .await?;
            let refused: IndexSet<usize> =
                new.into_iter().zip(granted).filter(|claim| !claim.1).map(|c| c.0).collect();
            if refused.is_empty() {
                break;
            }
            for (index, candidate) in candidates.iter_mut().enumerate() {
                in_question[index] = refused.contains(&distinct.rows[index]);
                if in_question[index] {
                    step.coarsen(&mut candidate.series.labels);
                }
            }
            coarsened = coarsened.max(refused.len());
            distinct = Distinct::new(&candidates);
            rows = self.series.find(connection, era, distinct.digests()).await?;
        }

        self.write_series(connection, era, &mut rows, |row| &candidates[distinct.first(row)])
            .await?;
        let keys = candidates
            .iter()
            .zip(&distinct.rows)
            .map(|(one, &row)| (one.owner_id, SeriesKey(rows.id(row))));
        Ok(InternedSeries {
            ids: used.into_iter().zip(keys).collect(),
            owners,
            series: rows,
            coarsened,
        })
    }

    async fn intern_owners(
        &self,
        connection: &mut PgConnection,
        era: Era,
        owners: &IndexSet<Labels>,
    ) -> Result<Rows> {
        let mut rows = self
            .owners
            .find(connection, era, owners.iter().map(digest::of_owner).collect())
            .await?;
        self.owners.reserve_ids(connection, &mut rows).await?;
        if let Some(upsert) = self.owners.upsert(era, &rows, &[("labels", "bytea")]) {
            let upsert = upsert.bind(rows.column(|index| pack_labels(owners[index].iter())));
            rows.write(connection, upsert).await?;
        }
        Ok(rows)
    }

    async fn write_series<'a>(
        &self,
        connection: &mut PgConnection,
        era: Era,
        rows: &mut Rows,
        candidate: impl Fn(usize) -> &'a Candidate,
    ) -> Result<()> {
        self.series.reserve_ids(connection, rows).await?;
        let columns = [
            ("owner_id", "bigint"),
            ("profile_type", "text"),
            ("labels", "bytea"),
            ("label_keys", "bigint[]"),
        ];
        let Some(upsert) = self.series.upsert(era, rows, &columns) else { return Ok(()) };
        let label_keys = |labels: &Labels| {
            let keys: Vec<_> =
                labels.iter().map(|(name, value)| label_key(name, value).to_string()).collect();
            format!("{{{}}}", keys.join(","))
        };
        let upsert = upsert
            .bind(rows.column(|row| candidate(row).owner_id))
            .bind(rows.column(|row| candidate(row).series.profile_type.id()))
            .bind(rows.column(|row| pack_labels(candidate(row).series.labels.iter())))
            .bind(rows.column(|row| label_keys(&candidate(row).series.labels)));
        rows.write(connection, upsert).await
    }
}

/// Maps candidates to rows. Coarsening makes several candidates the same series, and they then share a row.
struct Distinct {
    /// For each row, its digest and its first candidate.
    firsts: IndexMap<digest::Digest, usize>,
    /// For each candidate, its row.
    rows: Vec<usize>,
}

impl Distinct {
    fn new(candidates: &[Candidate]) -> Self {
        let (mut firsts, mut rows) = (IndexMap::new(), Vec::new());
        for (index, candidate) in candidates.iter().enumerate() {
            let entry = firsts.entry(digest::of_series(&candidate.series));
            rows.push(entry.index());
            entry.or_insert(index);
        }
        Self { firsts, rows }
    }

    fn digests(&self) -> Vec<digest::Digest> {
        self.firsts.keys().copied().collect()
    }

    fn first(&self, row: usize) -> usize {
        self.firsts[row]
    }
}
