//! A service that agents profile may push profiles of its own too. Both measure the same time, so a sum takes one.

use foldhash::HashSet;
use profiler_model::{
    Labels, ProfileType, Selector, Series, TypeSelection,
    import::is_pushed,
    labels::{SERVICE_NAME, SOURCE},
    selector::Matcher,
};

use super::{Query, Result};
use crate::storage::{Search, Selection, Snapshot, Wanted};

impl Query {
    /// The series that count toward a sum. Unless the query names `source`, they lack the pushed time of each service
    /// that agents report in the range.
    ///
    /// That does not depend on the rest of the selector, so narrower queries add up to a wider one. The query's range
    /// decides, whatever that of the search is.
    pub(super) async fn counted(
        &self,
        snapshot: &mut Snapshot,
        search: Search<'_>,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Selection> {
        let mut selection = self.select(snapshot, search, keep).await?;
        let names_source = self.selector.matchers().iter().any(|it| it.name() == SOURCE)
            || matches!(search.wanted, Wanted::Only(names) if names.iter().any(|name| name == SOURCE));
        let rivals: HashSet<&str> = selection.series.iter().filter_map(rival_of_agents).collect();
        if !names_source && !rivals.is_empty() {
            let reported = self.reported_by_agents(snapshot, &rivals).await?;
            selection.retain(|_, series| {
                rival_of_agents(series).is_none_or(|it| !reported.contains(it))
            });
        }
        Ok(selection)
    }

    async fn reported_by_agents(
        &self,
        snapshot: &mut Snapshot,
        services: &HashSet<&str>,
    ) -> Result<HashSet<String>> {
        let from_agent = |labels: &Labels| !is_pushed(labels);
        let search = Search { types: &TypeSelection::Full, ..self.search(Wanted::Only(&[])) };
        let mut selector = Selector::default();
        selector.push(Matcher::one_of(SERVICE_NAME, services.iter().copied()));
        let theirs = snapshot.select(&selector, search, from_agent).await?;
        let mut with_samples = HashSet::<usize>::default();
        let note = |_, series, _| {
            with_samples.insert(series);
        };
        snapshot.scan_totals(&theirs, note).await?;
        let names = with_samples
            .iter()
            .filter_map(|&position| theirs.series[position].labels.get(SERVICE_NAME));
        Ok(names.map(str::to_owned).collect())
    }
}

/// The service of a pushed series whose type agents measure too.
fn rival_of_agents(series: &Series) -> Option<&str> {
    let is_thread_time = matches!(series.profile_type, ProfileType::OnCpu | ProfileType::OffCpu);
    series.labels.get(SERVICE_NAME).filter(|_| is_thread_time && is_pushed(&series.labels))
}
