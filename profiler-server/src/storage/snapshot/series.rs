//! Resolves a selector to series, and those to owners.

use foldhash::HashSet;
use futures_util::TryStreamExt;
use profiler_model::{
    Labels, Selector, Series, TimeRange, TypeSelection,
    labels::{OTHER, SERVICE_NAME, SOURCE},
    selector::Operator,
};
use sqlx::Row;

use super::{
    Snapshot,
    selection::{Member, Selection},
};
use crate::storage::{
    Result, StorageError,
    chunk::SeriesKey,
    dictionary::{earliest_mark, label_key},
    packing::unpack_series,
    rollup::{LABELS_THAT_SERVICES_LACK, Stage},
    tier::{self, Tier, round_down},
};

/// Which labels a reader looks at. It always gets `source` and `service_name`, which decide what counts toward a sum.
#[derive(Clone, Copy, Debug)]
pub enum Wanted<'a> {
    All,
    /// All names, with `[other]` for their values.
    Names,
    Only(&'a [String]),
}

/// What a reader needs. The less it is, the coarser the rollups that serve it.
#[derive(Clone, Copy, Debug)]
pub struct Search<'a> {
    pub types: &'a TypeSelection,
    pub range: TimeRange,
    /// It includes any of `node`, `pod`, `task` and `subtask` that the search's filter looks at.
    pub wanted: Wanted<'a>,
    /// Used wherever it or a finer tier is still kept.
    pub coarsest: Tier,
}

/// What the index can tell of a series' labels. An empty list rules nothing out.
#[derive(Default)]
struct Keys {
    all_of: Vec<i64>,
    one_of: Vec<i64>,
}

impl Wanted<'_> {
    fn fits_services(self) -> bool {
        matches!(self, Self::Only(names) if names.iter().all(|name| services_have(name)))
    }

    fn of(self, labels: Labels) -> Labels {
        let is_wanted = |name: &str| {
            [SOURCE, SERVICE_NAME].contains(&name)
                || matches!(self, Self::Only(names) if names.iter().any(|it| it == name))
        };
        match self {
            Self::All => labels,
            Self::Names => labels
                .iter()
                .map(|(name, value)| (name, if is_wanted(name) { value } else { OTHER }))
                .collect(),
            Self::Only(_) => labels.iter().filter(|(name, _)| is_wanted(name)).collect(),
        }
    }
}

fn services_have(label: &str) -> bool {
    !LABELS_THAT_SERVICES_LACK.contains(&label)
}

impl Snapshot {
    /// The index narrows the search by the selector's equalities. The selector itself decides, along with `keep`.
    pub async fn select(
        &mut self,
        selector: &Selector,
        search: Search<'_>,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Selection> {
        let matchers = selector.matchers();
        let equalities =
            matchers.iter().filter(|it| it.operator() == Operator::Equal && !it.value().is_empty());
        let all_of = equalities.map(|matcher| label_key(matcher.name(), matcher.value())).collect();
        let by_service = matchers.iter().all(|matcher| services_have(matcher.name()));
        let keep = |labels: &Labels| selector.matches(labels) && keep(labels);
        self.search(&Keys { all_of, ..Keys::default() }, search, by_service, keep).await
    }

    /// The series of these services.
    pub async fn select_services(
        &mut self,
        names: &HashSet<&str>,
        search: Search<'_>,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Selection> {
        let one_of = names.iter().map(|name| label_key(SERVICE_NAME, name)).collect();
        let keep = |labels: &Labels| {
            labels.get(SERVICE_NAME).is_some_and(|it| names.contains(it)) && keep(labels)
        };
        self.search(&Keys { one_of, ..Keys::default() }, search, true, keep).await
    }

    async fn search(
        &mut self,
        keys: &Keys,
        search: Search<'_>,
        by_service: bool,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Selection> {
        let from = search.range.from_unix_nanos.max(self.oldest_kept_unix_nanos);
        let range = TimeRange { from_unix_nanos: from, ..search.range };
        let pieces = tier::cover(range, self.floors, search.coarsest);
        let by_service = by_service && search.wanted.fits_services();
        let start_of = |is_service: bool| {
            let served = pieces
                .iter()
                .filter(|piece| (by_service && piece.tier != Tier::Windows) == is_service);
            served.map(|piece| piece.range.from_unix_nanos).min()
        };
        let (services_from, mut owners_from) = (start_of(true), start_of(false));
        if let Some(from) = services_from {
            // The containers of a long range are many, and only those with samples outside the rollups matter.
            let queued = self.first_queued_slot(from, range.until_unix_nanos).await?;
            owners_from = owners_from.into_iter().chain(queued).min();
        }

        let mut selection = Selection { range, pieces, by_service, ..Selection::default() };
        for (is_service, from) in [(false, owners_from), (true, services_from)] {
            if let Some(from) = from {
                self.add_series(&mut selection, keys, search, (is_service, from), &keep).await?;
            }
        }
        Ok(selection)
    }

    /// `until` may yet grow to a whole slot.
    async fn first_queued_slot(&mut self, from: i64, until: i64) -> Result<Option<i64>> {
        let select = "SELECT min(slot_ns) FROM rollup_work WHERE stage = $1 AND slot_ns >= $2 AND slot_ns < $3";
        let hour = Tier::Hours.slot_nanos();
        let until = round_down(until, hour).saturating_add(hour);
        let select = sqlx::query_scalar(select).bind(Stage::Batches as i16).bind(from).bind(until);
        Ok(select.fetch_one(&mut *self.connection).await?)
    }

    async fn add_series(
        &mut self,
        selection: &mut Selection,
        keys: &Keys,
        search: Search<'_>,
        (is_service, from): (bool, i64),
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<()> {
        let mut rows = sqlx::query(
            "SELECT id, owner_id, last_used_day, profile_type, labels FROM series
             WHERE is_service = $5 AND ($1::text[] IS NULL OR profile_type = ANY($1)) AND last_used_day >= $2
               AND (cardinality($3) = 0 OR label_keys @> $3) AND (cardinality($4) = 0 OR label_keys && $4)",
        )
        .bind(search.types.ids())
        .bind(earliest_mark(from))
        .bind(&keys.all_of)
        .bind(&keys.one_of)
        .bind(is_service)
        .fetch(&mut *self.connection);

        let most = self.storage.settings.max_query_series;
        while let Some(row) = rows.try_next().await? {
            let Series { profile_type, labels } = unpack_series(row.try_get(3)?, row.try_get(4)?)?;
            if keep(&labels) {
                let (position, _) = selection
                    .series
                    .insert_full(Series { profile_type, labels: search.wanted.of(labels) });
                if position >= most {
                    return Err(StorageError::TooManySeries(most));
                }
                let member = Member { position, owner: row.try_get(1)?, is_service };
                selection.members.insert(SeriesKey(row.try_get(0)?), member);
                selection.last_used_day = selection.last_used_day.max(row.try_get(2)?);
            }
        }
        Ok(())
    }
}
