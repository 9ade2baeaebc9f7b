//! Snapshots, such as those of memory in use, are summed across senders and averaged over time.

mod holding;
mod standing;
mod uncounted;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use profiler_model::{Labels, Selector, labels::SERVICE_NAME, selector::Matcher};

pub(super) use holding::Hold;
pub(super) use standing::Standing;

use super::{Query, Result, intervals::Intervals};
use crate::storage::{Run, Search, Selection, Sender, SeriesKey, Snapshot, Span, Tier, Wanted};

/// Whose snapshots follow each other. Chunks of format 1 name no sender.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Source {
    Sender(Sender),
    Series(SeriesKey),
}

impl Source {
    fn of(run: &Run) -> Self {
        run.span.sender.map_or(Self::Series(run.series), Self::Sender)
    }
}

/// A source's spans, and the position of one of its series.
type Sources = BTreeMap<Source, (usize, BTreeSet<Span>)>;

type Runs = HashMap<(Source, Span), Hold>;

/// How long each run of a selection holds.
pub(super) struct Holds {
    runs: Runs,
    /// The time in which any does.
    pub time: Intervals,
}

impl Holds {
    pub fn of(&self, run: &Run) -> Option<&Hold> {
        self.runs.get(&(Source::of(run), run.span))
    }
}

impl Query {
    pub(super) async fn holds(
        &self,
        snapshot: &mut Snapshot,
        search: Search<'_>,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<(Selection, Holds, Option<(Selection, Standing)>)> {
        // A service's sums do not tell its senders apart.
        let search = Search { by_owner: true, ..search };
        let (selection, spans) = self.spans(snapshot, search, &keep).await?;
        let (pauses, mut standing) =
            Box::pin(self.look_around(snapshot, search, keep, &spans)).await?;
        let busy = standing.is_some().then_some(search.range);
        let (runs, time) = holding::hold(&spans.counted, &pauses, busy);
        let holds = Holds { runs: spans.as_stored(runs), time };
        if let Some(((_, standing), time)) = standing.as_mut().zip(holds.time.hull()) {
            standing.last_throughout(time);
        }
        Ok((selection, holds, standing))
    }

    async fn spans(
        &self,
        snapshot: &mut Snapshot,
        search: Search<'_>,
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<(Selection, Spans)> {
        let mut selection = self.select(snapshot, search, &keep).await?;
        let mut sources = read_sources(snapshot, &selection).await?;
        let uncounted = sources.values().flat_map(|(_, spans)| spans).filter(|it| it.windows == 0);
        let uncounted: Intervals = uncounted.map(|it| Tier::Hours.whole_slots(it.range)).collect();
        let finely: Vec<_> = uncounted.ranges().collect();
        if !finely.is_empty() {
            selection = self.select(snapshot, Search { finely: &finely, ..search }, keep).await?;
            sources = read_sources(snapshot, &selection).await?;
        }
        let conditions = snapshot.scope().narrow(self.selector.clone());
        if conditions.matchers().iter().any(|it| it.name() != SERVICE_NAME) {
            let search = Search { finely: &finely, wanted: Wanted::Only(&[]), ..search };
            add_unselected(snapshot, search, &selection, &mut sources).await?;
        }

        let (mut rhythms, mut all) = (HashMap::default(), Spans::default());
        for (source, (position, spans)) in sources {
            let service = selection.series[position].labels.get(SERVICE_NAME).unwrap_or_default();
            if spans.iter().any(|it| it.windows == 0) && !rhythms.contains_key(service) {
                rhythms.insert(service, uncounted::rhythm(snapshot, &self.types, service).await?);
            }
            for span in spans {
                let with_count =
                    if span.windows == 0 { uncounted::count(span, rhythms[service]) } else { span };
                if with_count != span {
                    all.stored.insert((source, with_count), span);
                }
                all.counted.entry(source).or_default().insert(with_count);
            }
        }
        Ok((selection, all))
    }
}

/// When each source sent snapshots.
#[derive(Default)]
struct Spans {
    counted: BTreeMap<Source, BTreeSet<Span>>,
    /// Those that are stored without their count.
    stored: HashMap<(Source, Span), Span>,
}

impl Spans {
    fn as_stored(&self, holds: Vec<(Source, Span, Hold)>) -> Runs {
        let runs = holds.into_iter().map(|(source, span, hold)| {
            ((source, self.stored.get(&(source, span)).copied().unwrap_or(span)), hold)
        });
        runs.collect()
    }
}

/// A label of samples may be in only some of a sender's snapshots, and the others count as having none of it. So do
/// those outside the scope.
async fn add_unselected(
    snapshot: &mut Snapshot,
    search: Search<'_>,
    selection: &Selection,
    sources: &mut Sources,
) -> Result<()> {
    let service = |&(position, _): &(usize, _)| selection.series[position].labels.get(SERVICE_NAME);
    let services: BTreeSet<&str> = sources.values().filter_map(service).collect();
    let is_theirs =
        |labels: &Labels| labels.get(SERVICE_NAME).is_some_and(|it| services.contains(it));
    let mut selector = Selector::default();
    if let (Some(only), 1) = (services.first(), services.len()) {
        selector.push(Matcher::equal(SERVICE_NAME, only));
    }
    let all = snapshot.select_beyond_scope(&selector, search, is_theirs).await?;
    let note = |_, run: &Run| {
        if let Some((_, spans)) = sources.get_mut(&Source::of(run)) {
            spans.insert(run.span);
        }
    };
    Ok(snapshot.scan_totals(&all, note).await?)
}

async fn read_sources(snapshot: &mut Snapshot, selection: &Selection) -> Result<Sources> {
    let mut sources = Sources::new();
    let note = |position, run: &Run| {
        sources.entry(Source::of(run)).or_insert((position, BTreeSet::new())).1.insert(run.span);
    };
    snapshot.scan_totals(selection, note).await?;
    Ok(sources)
}
