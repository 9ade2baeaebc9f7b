//! Resolves a selector to series, and those to owners.

use foldhash::HashMap;
use futures_util::TryStreamExt;
use profiler_model::{
    Labels, Selector, Series, TimeRange, TypeSelection,
    labels::{OTHER, SERVICE_NAME, SOURCE},
};
use sqlx::Row;

use super::{
    Snapshot,
    acquaintances::split_off_other_tasks,
    selection::{Member, Selection},
};
use crate::{
    clock,
    storage::{
        Result, StorageError,
        chunk::SeriesKey,
        dictionary::{earliest_mark, label_key},
        packing::unpack_series,
        rollup::{LABELS_THAT_SERVICES_LACK, Stage},
        tier::{self, Tier},
    },
};
use profiler_model::{
    memory::OOM_KILLS,
    waits::{BLOCKER, DEADLOCKS},
};
use uuid::Uuid;

/// A selection may hold this many stored series for each that `--max-query-series` lets it tell apart.
const MEMBERS_PER_SERIES: usize = 8;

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
    /// It includes any of `node`, `pod`, `jvm`, `task` and `subtask` that the search's filter looks at.
    pub wanted: Wanted<'a>,
    /// Used wherever it or a finer tier is still kept.
    pub coarsest: Tier,
    /// Whole hours, in order, that the finest tier serves.
    pub finely: &'a [TimeRange],
    /// Whether the sums of services will not do.
    pub by_owner: bool,
}

impl<'a> Search<'a> {
    /// For a sum over the whole range.
    pub fn new(types: &'a TypeSelection, range: TimeRange, wanted: Wanted<'a>) -> Self {
        Self { types, range, wanted, coarsest: Tier::Hours, finely: &[], by_owner: false }
    }
}

/// What the index can tell of a series' labels. An empty list rules nothing out.
#[derive(Default)]
pub struct Keys {
    pub all_of: Vec<i64>,
    pub one_of: Vec<i64>,
}

impl Keys {
    /// Of several lists of values, the shortest serves.
    pub fn of(selector: &Selector) -> Self {
        let mut keys = Self::default();
        for matcher in selector.matchers() {
            let values = matcher.listed_values().unwrap_or_default();
            let listed: Vec<_> =
                values.iter().map(|value| label_key(matcher.name(), value)).collect();
            match listed[..] {
                [] => {}
                [only] => keys.all_of.push(only),
                _ if keys.one_of.is_empty() || listed.len() < keys.one_of.len() => {
                    keys.one_of = listed;
                }
                _ => {}
            }
        }
        keys
    }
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
    /// The series within the scope that the selector matches, and that `keep` also accepts. Both see them as the reader
    /// will, so neither can be used to guess at a name that is concealed.
    pub async fn select(
        &mut self,
        selector: &Selector,
        search: Search<'_>,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Selection> {
        let scope = self.scope.clone();
        if scope.is_everything() {
            return self.select_beyond_scope(selector, search, keep).await;
        }
        let known = Box::pin(self.acquaintances(selector, search)).await?;
        let (of_others, mut own) = split_off_other_tasks(selector);
        own = scope.narrow(own);
        // Holders are known by their place, which a service's sums lack.
        let search = Search { by_owner: search.by_owner || !known.holders.is_empty(), ..search };
        let admit = |Series { profile_type, labels }: &mut Series| {
            let is_stranger = known.conceal(labels);
            let hides_stacks = is_stranger && profile_type.id() == BLOCKER.as_str();
            (of_others.matches(labels) && keep(labels)).then_some(hides_stacks)
        };
        self.search(&own, search, admit).await
    }

    /// No answer may show these series' labels or values.
    pub async fn select_beyond_scope(
        &mut self,
        selector: &Selector,
        search: Search<'_>,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Selection> {
        self.search(selector, search, |it| keep(&it.labels).then_some(false)).await
    }

    /// The index narrows the search by the values that the selector lists, and the selector itself decides. `admit` then
    /// may change a series or leave it out, and says whether to hide its stacks.
    async fn search(
        &mut self,
        selector: &Selector,
        search: Search<'_>,
        admit: impl Fn(&mut Series) -> Option<bool>,
    ) -> Result<Selection> {
        let from = search.range.from_unix_nanos.max(self.oldest_kept_unix_nanos);
        let range = TimeRange { from_unix_nanos: from, ..search.range };
        let pieces = tier::cover_finely(range, self.cutoffs, search.coarsest, search.finely);
        let by_service = selector.matchers().iter().all(|matcher| services_have(matcher.name()))
            && !search.by_owner
            && search.wanted.fits_services();
        let keys = &Keys::of(selector);
        let admit = |it: &mut Series| if selector.matches(&it.labels) { admit(it) } else { None };
        let mut selection = Selection { range, pieces, by_service, ..Selection::default() };
        let Some(span) = selection.span() else { return Ok(selection) };
        let span_of = |is_service: bool| {
            let served =
                selection.pieces.iter().filter(|it| selection.is_of_services(it) == is_service);
            served.map(|piece| piece.range).reduce(TimeRange::hull)
        };
        let (of_services, of_owners) = (span_of(true), span_of(false));
        for shard in self.shard_numbers() {
            self.enter(shard).await?;
            let mut of_owners = of_owners;
            if let Some(of_services) = of_services {
                // The containers of a long range are many, and only those with samples outside the rollups matter.
                let queued = self.first_queued_slot(of_services).await?;
                let queued = queued.map(|slot| TimeRange::new(slot, span.until_unix_nanos));
                of_owners = of_owners.into_iter().chain(queued).reduce(TimeRange::hull);
            }
            let mut members = HashMap::default();
            for (is_service, range) in [(false, of_owners), (true, of_services)] {
                if let Some(range) = range {
                    let into = (&mut selection, &mut members);
                    self.add_series(into, keys, Search { range, ..search }, is_service, &admit)
                        .await?;
                }
            }
            selection.members.push(members);
        }
        selection.sort();
        Ok(selection)
    }

    async fn first_queued_slot(&mut self, range: TimeRange) -> Result<Option<i64>> {
        let select = "SELECT min(slot_ns) FROM rollup_work WHERE stage = $1 AND slot_ns >= $2 AND slot_ns < $3";
        let select = sqlx::query_scalar(select)
            .bind(Stage::Batches as i16)
            .bind(range.from_unix_nanos)
            .bind(range.until_unix_nanos);
        Ok(select.fetch_one(&mut *self.connection).await?)
    }

    async fn add_series(
        &mut self,
        (selection, members): (&mut Selection, &mut HashMap<SeriesKey, Member>),
        keys: &Keys,
        search: Search<'_>,
        is_service: bool,
        admit: impl Fn(&mut Series) -> Option<bool>,
    ) -> Result<()> {
        let is_unbounded = !is_service && keys.all_of.is_empty() && keys.one_of.is_empty();
        // Every timeline asks for kills, and hardly any owner has one.
        let is_rare = matches!(search.types, TypeSelection::Imported(id) if [&*OOM_KILLS, &DEADLOCKS].contains(&id));
        let owners = if is_unbounded && !is_rare {
            Some(self.present_owners(selection).await?)
        } else {
            None
        };
        // The expressions leave the planner only the index that is meant, whatever it believes of the others.
        let narrowing = match (&owners, is_service) {
            (Some(_), _) => "owner_id = ANY((SELECT $6)::bigint[]) AND is_service::int = 0",
            (None, true) if is_rare => "is_service AND profile_type = ANY($1)",
            (None, false) if is_rare => "NOT is_service AND profile_type = ANY($1)",
            (None, true) => "is_service",
            (None, false) => "NOT is_service",
        };
        let select = format!(
            "SELECT id, owner_id, last_used_day, profile_type, labels, digest FROM series
             WHERE {narrowing} AND ($1::text[] IS NULL OR profile_type || '' = ANY($1))
               AND last_used_day >= $2 AND first_hour <= $3
               AND (cardinality($4) = 0 OR label_keys @> $4) AND (cardinality($5) = 0 OR label_keys && $5)"
        );
        let mut rows = sqlx::query(sqlx::AssertSqlSafe(select))
            .bind(search.types.ids())
            .bind(earliest_mark(search.range.from_unix_nanos))
            .bind(clock::hour(search.range.until_unix_nanos - 1))
            .bind(&keys.all_of)
            .bind(&keys.one_of)
            .bind(owners)
            .fetch(&mut *self.connection);

        let most = self.storage.settings.max_query_series;
        let earlier: usize = selection.members.iter().map(HashMap::len).sum();
        while let Some(row) = rows.try_next().await? {
            let mut series = unpack_series(row.try_get(3)?, row.try_get(4)?)?;
            if let Some(hides_stacks) = admit(&mut series) {
                let Series { profile_type, labels } = series;
                let (position, _) = selection
                    .series
                    .insert_full(Series { profile_type, labels: search.wanted.of(labels) });
                if position >= most || (earlier + members.len()) / MEMBERS_PER_SERIES >= most {
                    return Err(StorageError::TooManySeries(most));
                }
                let identity = row.try_get::<Uuid, _>(5)?.as_u64_pair().0;
                let member =
                    Member { position, identity, owner: row.try_get(1)?, is_service, hides_stacks };
                members.insert(SeriesKey(row.try_get(0)?), member);
                selection.last_used_day = selection.last_used_day.max(row.try_get(2)?);
            }
        }
        Ok(())
    }
}
