//! Interns series and their owners.

use std::borrow::Cow;

use indexmap::{IndexMap, IndexSet};
use profiler_model::{
    ProfileType,
    import::PUSH,
    labels::{CONTAINER, NAMESPACE, NODE, POD, PROCESS, SERVICE_NAME, SOURCE},
    memory, waits,
};
use sqlx::PgConnection;

use super::{
    Dictionary, UseTime,
    coarsening::Coarsening,
    digest, label_key,
    marks::Marking,
    quota::Quotas,
    table::{FIRST_HOUR, Rows},
};
use crate::storage::{
    Result, StorageError,
    chunk::SeriesKey,
    packing::{pack_labels, unpack_labels},
};

/// Labels of the owners of what is told of waits besides their time, and of memory. No series has them.
const WAITS: (&str, &str) = ("__family__", "waits");
const MEMORY: (&str, &str) = ("__family__", "memory");

pub struct InternedSeries {
    pub(super) owners: Rows,
    pub(super) series: Rows,
    /// The owner's id and the series', in the order in which the series were given.
    pub ids: Vec<(i64, SeriesKey)>,
    pub coarsened: usize,
}

/// A series as it is stored.
#[derive(Clone)]
pub struct PackedSeries {
    pub(super) profile_type: ProfileType,
    pub(super) labels: Vec<u8>,
    is_service: bool,
    pub(super) digest: digest::Digest,
    /// The labels of its container, or else of its process name on its node. A pushed series has only its service for
    /// sure.
    owner: Vec<u8>,
}

impl PackedSeries {
    pub fn new<'a>(
        profile_type: ProfileType,
        labels: impl Iterator<Item = (&'a str, &'a str)> + Clone,
        is_service: bool,
    ) -> Self {
        let owner: &[&str] = if is_service {
            &[SOURCE, NAMESPACE, SERVICE_NAME]
        } else if labels.clone().any(|label| label == (SOURCE, PUSH)) {
            &[SOURCE, SERVICE_NAME]
        } else if labels.clone().any(|(name, _)| name == CONTAINER) {
            &[NODE, NAMESPACE, POD, CONTAINER]
        } else {
            &[NODE, PROCESS]
        };
        // In chunks of their own, they cost a graph of time nothing.
        let family = waits::is_type(&profile_type)
            .then_some(WAITS)
            .or(memory::is_type(&profile_type).then_some(MEMORY));
        let (owner, labels) = (
            pack_labels(
                family.into_iter().chain(labels.clone().filter(|(name, _)| owner.contains(name))),
            ),
            pack_labels(labels),
        );
        Self {
            digest: digest::of_series(&profile_type, &labels, is_service),
            profile_type,
            labels,
            is_service,
            owner,
        }
    }

    /// Nothing, if it stays as it is.
    fn coarsened(&self, coarsening: &Coarsening) -> Result<Option<Self>> {
        let unpack =
            |labels| unpack_labels(labels).ok_or_else(|| StorageError::damaged("a series"));
        let labels = unpack(&self.labels)?;
        let coarse = coarsening.apply(&labels, &unpack(&self.owner)?);
        let pack = || Self::new(self.profile_type.clone(), coarse.iter(), self.is_service);
        Ok((coarse != labels).then(pack))
    }

    fn add_label_keys(&self, keys: &mut Vec<i64>) {
        let labels = unpack_labels(&self.labels).unwrap_or_default();
        keys.extend(labels.iter().map(|(name, value)| label_key(name, value)));
    }
}

/// A series on its way into the dictionary.
struct Candidate<'a> {
    owner_id: i64,
    series: Cow<'a, PackedSeries>,
}

impl Dictionary {
    /// They have no quota, as each stands for series that were within theirs.
    pub async fn intern_service_series(
        &self,
        connection: &mut PgConnection,
        used_at: UseTime,
        series: Vec<&PackedSeries>,
    ) -> Result<InternedSeries> {
        let (owners, candidates) = self.intern_owners(connection, used_at, series, true).await?;
        let (distinct, mut rows) = self.find_series(connection, used_at, &candidates).await?;
        let ids = self.write_series(connection, used_at, &mut rows, &candidates, &distinct).await?;
        Ok(InternedSeries { owners, series: rows, ids, coarsened: 0 })
    }

    pub(super) async fn intern_series(
        &self,
        connection: &mut PgConnection,
        used_at: UseTime,
        series: Vec<&PackedSeries>,
        new_series_per_hour: u32,
    ) -> Result<InternedSeries> {
        let (owners, mut candidates) =
            self.intern_owners(connection, used_at, series, false).await?;
        let (mut distinct, mut rows) = self.find_series(connection, used_at, &candidates).await?;
        let mut quotas = {
            let owners = rows.missing().map(|row| candidates[distinct.first(row)].owner_id);
            Quotas::lock(connection, used_at, owners.collect(), new_series_per_hour).await?
        };

        // The rows that are new and have no place in their quota yet. Each turn tightens the quotas that refuse any,
        // and the tightest refuses none.
        let mut waiting: IndexSet<usize> = rows.missing().collect();
        while !waiting.is_empty() {
            let mut has_changed = false;
            for (candidate, row) in candidates.iter_mut().zip(&distinct.rows) {
                if waiting.contains(row)
                    && let Some(coarsening) = quotas.coarsening(candidate.owner_id)
                    && let Some(coarser) = candidate.series.coarsened(coarsening)?
                {
                    (candidate.series, has_changed) = (Cow::Owned(coarser), true);
                }
            }
            if has_changed {
                (distinct, rows) = self.find_series(connection, used_at, &candidates).await?;
            }
            let new = |row| {
                let candidate = &candidates[distinct.first(row)];
                (candidate.owner_id, &*candidate.series)
            };
            waiting = (rows.missing())
                .filter(|&row| !quotas.claim(new(row).0, new(row).1.digest))
                .collect();
            if !waiting.is_empty() {
                quotas.tighten(connection, rows.missing().map(new).collect()).await?;
            }
        }
        quotas.save(connection).await?;
        let coarsened = candidates.iter().filter(|it| matches!(it.series, Cow::Owned(_))).count();
        let ids = self.write_series(connection, used_at, &mut rows, &candidates, &distinct).await?;
        Ok(InternedSeries { owners, series: rows, ids, coarsened })
    }

    async fn intern_owners<'a>(
        &self,
        connection: &mut PgConnection,
        used_at: UseTime,
        series: Vec<&'a PackedSeries>,
        is_service: bool,
    ) -> Result<(Rows, Vec<Candidate<'a>>)> {
        let mut owners = IndexSet::<_, foldhash::fast::RandomState>::default();
        let indexes: Vec<usize> =
            series.iter().map(|it| owners.insert_full(&it.owner[..]).0).collect();
        let digests = owners.iter().map(|labels| digest::of_owner(labels, is_service)).collect();
        let mut rows = self.owners.find(connection, used_at, Marking::Today, digests).await?;
        self.owners.reserve_ids(connection, &mut rows).await?;
        if let Some(upsert) = self.owners.upsert(used_at, &rows, &[("labels", "bytea")]) {
            let upsert = upsert.bind(rows.column(|index| owners[index]));
            rows.write(connection, upsert).await?;
        }
        let candidate =
            |(series, owner)| Candidate { owner_id: rows.id(owner), series: Cow::Borrowed(series) };
        let candidates = series.into_iter().zip(indexes).map(candidate).collect();
        Ok((rows, candidates))
    }

    async fn find_series(
        &self,
        connection: &mut PgConnection,
        used_at: UseTime,
        candidates: &[Candidate<'_>],
    ) -> Result<(Distinct, Rows)> {
        let distinct = Distinct::new(candidates);
        let rows =
            self.series.find(connection, used_at, Marking::Staggered, distinct.digests()).await?;
        Ok((distinct, rows))
    }

    /// Gives each candidate's owner and id.
    async fn write_series(
        &self,
        connection: &mut PgConnection,
        used_at: UseTime,
        rows: &mut Rows,
        candidates: &[Candidate<'_>],
        distinct: &Distinct,
    ) -> Result<Vec<(i64, SeriesKey)>> {
        self.series.reserve_ids(connection, rows).await?;
        let columns = [
            ("owner_id", "bigint"),
            (FIRST_HOUR, "integer"),
            ("is_service", "boolean"),
            ("profile_type", "text"),
            ("labels", "bytea"),
            ("label_keys", "bigint[]"),
        ];
        let candidate = |row| &candidates[distinct.first(row)];
        if let Some(upsert) = self.series.upsert(used_at, rows, &columns) {
            let (mut keys, mut firsts) = (Vec::new(), Vec::new());
            let count = |keys: &[i64]| i32::try_from(keys.len()).unwrap_or(i32::MAX - 1);
            let lasts = rows.column(|row| {
                firsts.push(count(&keys) + 1);
                candidate(row).series.add_label_keys(&mut keys);
                count(&keys)
            });
            let upsert = upsert
                .bind(rows.column(|row| candidate(row).owner_id))
                .bind(rows.column(|_| used_at.hour))
                .bind(rows.column(|row| candidate(row).series.is_service))
                .bind(rows.column(|row| candidate(row).series.profile_type.id()))
                .bind(rows.column(|row| &candidate(row).series.labels[..]))
                .bind(keys)
                .bind(firsts)
                .bind(lasts);
            rows.write(connection, upsert).await?;
        }
        Ok(candidates
            .iter()
            .zip(&distinct.rows)
            .map(|(it, &row)| (it.owner_id, SeriesKey(rows.id(row))))
            .collect())
    }
}

/// Maps candidates to rows. Coarsening makes several candidates the same series, and they then share a row.
struct Distinct {
    /// For each row, its digest and its first candidate.
    firsts: IndexMap<digest::Digest, usize, foldhash::fast::RandomState>,
    /// For each candidate, its row.
    rows: Vec<usize>,
}

impl Distinct {
    fn new(candidates: &[Candidate]) -> Self {
        let (mut firsts, mut rows) = (IndexMap::default(), Vec::new());
        for (index, candidate) in candidates.iter().enumerate() {
            let entry = firsts.entry(candidate.series.digest);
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
