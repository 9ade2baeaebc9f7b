//! A service that agents profile may push profiles of its own too. Where both measured the same time, the agents' counts.
//!
//! What a pushed window loses depends on neither the range nor the rest of the selector. So narrower queries add up to a
//! wider one, and a wider range never has a smaller total.

use std::collections::BTreeMap;

use foldhash::HashSet;
use indexmap::IndexSet;
use profiler_model::{
    Labels, ProfileType, Selector, Series, TimeRange, TypeSelection,
    import::is_pushed,
    labels::{NAMESPACE, NODE, POD, SERVICE_NAME, SOURCE},
    selector::Matcher,
};

use super::{Query, Result, intervals::Intervals};
use crate::{
    clock::{NANOS_PER_DAY, NANOS_PER_SECOND},
    storage::{Run, Search, Selection, Snapshot, Tier, Wanted},
};

/// Windows are found by their start, so the search for those that cover an instant begins this long before it.
const LOOKBACK_NANOS: i64 = 900 * NANOS_PER_SECOND;
/// Tell the instances of a service apart.
const PLACE: [&str; 3] = [NAMESPACE, POD, NODE];

/// The pushed series of the services that agents report too.
pub(super) struct Rivals {
    places: Provenances,
    /// What agents covered of each place.
    covered: Vec<Intervals>,
}

impl Rivals {
    /// The time in which agents measured what the series at this position did.
    pub fn covered(&self, position: usize) -> &Intervals {
        &self.covered[self.places.of_series[position]]
    }
}

impl Query {
    /// Takes the pushed time of services that agents report out of the selection, unless the query names `source`.
    pub(super) async fn take_rivals(
        &self,
        snapshot: &mut Snapshot,
        selection: &mut Selection,
        search: Search<'_>,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Option<(Selection, Rivals)>> {
        let names_source = self.selector.matchers().iter().any(|it| it.name() == SOURCE)
            || matches!(search.wanted, Wanted::Only(names) if names.iter().any(|name| name == SOURCE));
        let pushing: HashSet<&str> = selection.series.iter().filter_map(pushing_service).collect();
        if names_source || pushing.is_empty() {
            return Ok(None);
        }
        // A pushed window may last far beyond the range.
        let until = search.range.until_unix_nanos.saturating_add(NANOS_PER_DAY);
        let reach = TimeRange { until_unix_nanos: until, ..search.range };
        let agents = select_agents(snapshot, pushing, reach, &[], &[]).await?;
        let services: HashSet<&str> = agents.series.iter().filter_map(service).collect();
        if services.is_empty() {
            return Ok(None);
        }
        selection.retain(|_, it| pushing_service(it).is_none_or(|it| !services.contains(it)));

        let mut query = self.clone();
        query.selector.push(Matcher::one_of(SERVICE_NAME, services));
        let keep = |labels: &Labels| is_pushed(labels) && keep(labels);
        let names = if let Wanted::Only(names) = search.wanted { names } else { &[] };
        let names = [names, &PLACE.map(str::to_owned)].concat();
        let wanted =
            if let Wanted::Only(_) = search.wanted { Wanted::Only(&names) } else { Wanted::All };
        let search = Search { wanted, ..search };

        // Rollups settle it wherever agents covered all of a pushed run, or none of it.
        let mut pushed = query.select(snapshot, search, &keep).await?;
        let (mut places, mut hull) = (Provenances::of(&pushed), None::<TimeRange>);
        let widen = |_, run: &Run| hull = Some(hull.unwrap_or(run.span.range).hull(run.span.range));
        snapshot.scan_totals(&pushed, widen).await?;
        let Some(hull) = hull else { return Ok(None) };
        let mut cover = places.read_cover(snapshot, hull, &[]).await?;
        let mut doubtful = Intervals::default();
        let check = |position: usize, run: &Run| {
            let (cover, range) = (&cover[places.of_series[position]], run.span.range);
            if cover.sure.nanos_of(range) < range.duration_nanos()
                && cover.possible.nanos_of(range) > 0
            {
                doubtful.insert(Tier::Hours.whole_slots(with_lookback(range)));
            }
        };
        snapshot.scan_totals(&pushed, check).await?;

        if let Some(hull) = doubtful.hull() {
            let finely: Vec<_> = doubtful.ranges().collect();
            pushed = query.select(snapshot, Search { finely: &finely, ..search }, keep).await?;
            places.take_in(&pushed);
            cover.resize_with(places.all.len(), Cover::default);
            for (cover, finer) in
                cover.iter_mut().zip(places.read_cover(snapshot, hull, &finely).await?)
            {
                cover.sure.extend(finer.sure.ranges().chain(finer.likely.ranges()));
            }
        }
        let covered = cover.into_iter().map(|it| it.sure).collect();
        Ok(Some((pushed, Rivals { places, covered })))
    }
}

/// Where a series is from, as far as its labels tell. An empty text is a missing label.
#[derive(PartialEq, Eq, Hash)]
struct Provenance {
    service: String,
    namespace: String,
    pod: String,
    node: String,
    is_off_cpu: bool,
}

impl Provenance {
    fn of(Series { profile_type, labels }: &Series) -> Self {
        let [service, namespace, pod, node] = [SERVICE_NAME, NAMESPACE, POD, NODE]
            .map(|name| labels.get(name).unwrap_or_default().to_owned());
        Self { service, namespace, pod, node, is_off_cpu: *profile_type == ProfileType::OffCpu }
    }

    /// Whether an agent that reports from here measures what is pushed from there. A sleeping thread shows that it had
    /// no CPU time, but an agent may measure CPU time alone.
    fn covers(&self, pushed: &Self) -> bool {
        let compare =
            |one: &str, other: &str| (!one.is_empty() && !other.is_empty()).then(|| one == other);
        let instance = compare(&self.pod, &pushed.pod).or(compare(&self.node, &pushed.node));
        self.service == pushed.service
            && (self.is_off_cpu || !pushed.is_off_cpu)
            && compare(&self.namespace, &pushed.namespace).unwrap_or(true)
            && instance.unwrap_or(true)
    }
}

/// The places that push.
#[derive(Default)]
struct Provenances {
    all: IndexSet<Provenance>,
    /// For each position in the latest selection.
    of_series: Vec<usize>,
}

/// When agents had windows.
#[derive(Clone, Default)]
struct Cover {
    sure: Intervals,
    /// Also the gaps within rollups.
    possible: Intervals,
    /// As much of each rollup with gaps as it measured.
    likely: Intervals,
}

impl Provenances {
    fn of(pushed: &Selection) -> Self {
        let mut places = Self::default();
        places.take_in(pushed);
        places
    }

    fn take_in(&mut self, pushed: &Selection) {
        self.of_series =
            pushed.series.iter().map(|it| self.all.insert_full(Provenance::of(it)).0).collect();
    }

    /// What agents covered of each place within the range.
    async fn read_cover(
        &self,
        snapshot: &mut Snapshot,
        range: TimeRange,
        finely: &[TimeRange],
    ) -> Result<Vec<Cover>> {
        let has_instances = self.all.iter().any(|it| !it.pod.is_empty() || !it.node.is_empty());
        let names = if has_instances || !finely.is_empty() { &PLACE[..] } else { &[NAMESPACE] };
        let services = self.all.iter().map(|it| it.service.as_str()).collect();
        let agents = select_agents(snapshot, services, range, names, finely).await?;
        let mut found = vec![Cover::default(); agents.series.len()];
        let note = |position: usize, Run { span, .. }: &Run| {
            let (cover, TimeRange { from_unix_nanos: from, until_unix_nanos: until }) =
                (&mut found[position], span.range);
            cover.possible.insert(span.range);
            // A sum of format 1 does not say.
            if span.has_gaps || span.windows == 0 {
                cover.likely.insert(TimeRange::new(
                    from,
                    until.min(from.saturating_add_unsigned(span.measured)),
                ));
            } else {
                cover.sure.insert(span.range);
            }
        };
        snapshot.scan_totals(&agents, note).await?;

        let theirs: Vec<Provenance> = agents.series.iter().map(Provenance::of).collect();
        let mut index = BTreeMap::<&str, BTreeMap<&str, Vec<usize>>>::new();
        for (position, place) in theirs.iter().enumerate() {
            index.entry(&place.service).or_default().entry(&place.pod).or_default().push(position);
        }
        let cover_of = |pushed: &Provenance| {
            let mut cover = Cover::default();
            let Some(pods) = index.get(pushed.service.as_str()) else { return cover };
            let candidates: Vec<_> = match pushed.pod.as_str() {
                "" => pods.values().collect(),
                pod => [pod, ""].iter().filter_map(|pod| pods.get(pod)).collect(),
            };
            for &position in
                candidates.into_iter().flatten().filter(|&&it| theirs[it].covers(pushed))
            {
                cover.sure.extend(found[position].sure.ranges());
                cover.possible.extend(found[position].possible.ranges());
                cover.likely.extend(found[position].likely.ranges());
            }
            cover
        };
        Ok(self.all.iter().map(cover_of).collect())
    }
}

/// The agents' series of the services, for the windows that reach into the range.
async fn select_agents(
    snapshot: &mut Snapshot,
    services: HashSet<&str>,
    range: TimeRange,
    names: &[&str],
    finely: &[TimeRange],
) -> Result<Selection> {
    let mut selector = Selector::default();
    selector.push(Matcher::one_of(SERVICE_NAME, services));
    let names: Vec<String> = names.iter().map(|&name| name.to_owned()).collect();
    let range = Tier::Minutes.whole_slots(with_lookback(range));
    let search =
        Search { finely, ..Search::new(&TypeSelection::Full, range, Wanted::Only(&names)) };
    Ok(snapshot.select(&selector, search, |labels| !is_pushed(labels)).await?)
}

fn with_lookback(range: TimeRange) -> TimeRange {
    TimeRange { from_unix_nanos: range.from_unix_nanos.saturating_sub(LOOKBACK_NANOS), ..range }
}

fn service(series: &Series) -> Option<&str> {
    series.labels.get(SERVICE_NAME)
}

/// The service of a pushed series whose type agents measure too.
fn pushing_service(series: &Series) -> Option<&str> {
    let is_thread_time = matches!(series.profile_type, ProfileType::OnCpu | ProfileType::OffCpu);
    service(series).filter(|_| is_thread_time && is_pushed(&series.labels))
}
