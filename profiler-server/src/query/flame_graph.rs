//! Merges samples on their ids, and looks the names up last.

use std::num::NonZeroUsize;

use foldhash::HashMap;
use profiler_model::{
    Coverage, Detail, FlameGraph, Groups, Reshaping, StackTable, StackTree, TimeRange, TypeId,
    TypeSelection, labels,
};

use super::{Engine, Helpers, Query, QueryError, Result, Slot, counterparts::Renaming};
use crate::{
    memory::{self, costs},
    rounding::{Fraction, Rounding},
    storage::{Entry, Search, Snapshot, StackKey, Tier, Wanted},
};

/// What a view needs of a graph.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// Each of these labels puts a frame at the root.
    pub group_by: Vec<String>,
    /// The view prunes the graph to at most this, and looks at nothing that pruning drops.
    pub max_nodes: Option<NonZeroUsize>,
    pub detail: Detail,
    /// Only the stacks that hold a line of this build.
    pub build: Option<String>,
    /// Only those that hold this function.
    pub function: Option<String>,
    pub reshaping: Reshaping,
}

impl Shape {
    /// Drops the stacks that are not wanted.
    async fn narrow(&self, snapshot: &mut Snapshot, groups: &mut [Vec<Entry>]) -> Result<()> {
        if self.build.is_none() && self.function.is_none() {
            return Ok(());
        }
        let detail = if self.detail == Detail::Functions { Detail::Lines } else { self.detail };
        let (tree, positions) = snapshot.load_stacks(&keys(groups), detail).await?;
        let of_build = self.build.as_ref().map(|build| {
            tree.holding(move |frame| frame.place().is_some_and(|place| place.build == build))
        });
        let of_function =
            self.function.as_ref().map(|name| tree.holding(|frame| frame.is_named(name)));
        let mut verdicts = positions.into_iter().map(|stack| {
            of_build.as_ref().is_none_or(|holds| holds(stack))
                && of_function.as_ref().is_none_or(|holds| holds(stack))
        });
        for sums in groups {
            sums.retain(|_| verdicts.next() == Some(true));
        }
        Ok(())
    }
}

fn keys(groups: &[Vec<Entry>]) -> Vec<StackKey> {
    groups.iter().flatten().map(|&(key, _)| key).collect()
}

/// Adds the values that are not whole to their groups. They are rounded in the order of the stacks' digests, so the outcome
/// does not depend on ids or shards.
async fn round(
    snapshot: &mut Snapshot,
    fractions: Vec<HashMap<StackKey, Fraction>>,
    groups: &mut [Vec<Entry>],
) -> Result<()> {
    let broken = fractions.iter().flatten().filter(|(_, value)| !value.is_whole());
    let digests = snapshot.digests(broken.map(|(&key, _)| key).collect()).await?;
    let mut rounding = Rounding::default();
    for (sums, fractions) in groups.iter_mut().zip(fractions) {
        let mut fractions = Vec::from_iter(fractions);
        fractions.sort_by_cached_key(|(key, _)| digests.get(key));
        let rounded = fractions.into_iter().map(|(key, value)| (key, rounding.next(value)));
        sums.extend(rounded.filter(|&(_, value)| value > 0));
    }
    Ok(())
}

/// Where in time a query's range lies.
#[derive(Clone, Copy, Debug)]
pub enum Period {
    AsAsked,
    /// Moved back until it ends with the latest window that the selector matches.
    Latest,
}

impl Engine {
    /// Builds the graph and hands it to `view`, with what it covers. The view
    /// runs within the query's limits, and may take CPU.
    pub async fn flame_graph<T: Send + 'static>(
        &self,
        query: &Query,
        shape: Shape,
        view: impl FnOnce(FlameGraph, Coverage) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.admit().await?;
        self.in_time(async { self.draw(&slot, self.snapshot().await?, query, shape, view).await })
            .await
    }

    /// Builds the base's graph and then the other, from one snapshot, and hands both to `view` in that order.
    pub async fn diff<T: Send + 'static>(
        &self,
        (base, base_shape): (&Query, &Shape),
        (current, shape): (&Query, &Shape),
        view: impl FnOnce([(FlameGraph, Coverage); 2]) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slot = self.admit().await?;
        self.in_time(async {
            let mut snapshot = self.snapshot().await?;
            let names = Box::pin(self.counterparts(
                (&slot, &mut snapshot),
                [base, current],
                &shape.group_by,
            ))
            .await?;
            let sides = [
                self.sum_renamed(&mut snapshot, base, base_shape, &names[0]).await?,
                self.sum_renamed(&mut snapshot, current, shape, &names[1]).await?,
            ];
            snapshot.finish().await?;
            let [base, current] = sides;
            slot.compute(move || view([base.into_graph(None)?, current.into_graph(None)?])).await?
        })
        .await
    }

    /// Like [`flame_graph`](Self::flame_graph), but gives nothing if the selector matches no series at any time.
    /// The query's types and helpers affect neither that nor the period, so all graphs of one subject compare.
    pub async fn flame_graph_if_known<T: Send + 'static>(
        &self,
        query: &Query,
        period: Period,
        shape: Shape,
        view: impl FnOnce(FlameGraph, Coverage) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let slot = self.admit().await?;
        self.in_time(async {
            let mut snapshot = self.snapshot().await?;
            let Some(range) = locate(&mut snapshot, query, period).await? else {
                snapshot.finish().await?;
                return Ok(None);
            };
            self.draw(&slot, snapshot, &Query { range, ..query.clone() }, shape, view)
                .await
                .map(Some)
        })
        .await
    }

    async fn draw<T: Send + 'static>(
        &self,
        slot: &Slot,
        mut snapshot: Snapshot,
        query: &Query,
        shape: Shape,
        view: impl FnOnce(FlameGraph, Coverage) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let sums = self.sum(&mut snapshot, query, &shape).await?;
        snapshot.finish().await?;
        slot.compute(move || {
            let (graph, covered) = sums.into_graph(shape.max_nodes)?;
            view(graph, covered)
        })
        .await?
    }

    pub(super) async fn sum(
        &self,
        snapshot: &mut Snapshot,
        query: &Query,
        shape: &Shape,
    ) -> Result<Sums> {
        self.sum_renamed(snapshot, query, shape, &Renaming::default()).await
    }

    async fn sum_renamed(
        &self,
        snapshot: &mut Snapshot,
        query: &Query,
        shape: &Shape,
        renaming: &Renaming,
    ) -> Result<Sums> {
        let (group_by, mut wanted) = (&shape.group_by, shape.group_by.clone());
        wanted.extend((!renaming.is_empty()).then(|| labels::JOB.to_owned()));
        let counted =
            query.counted(snapshot, query.search(Wanted::Only(&wanted)), |_| true).await?;
        let mut roots = indexmap::IndexSet::new();
        let group_of: Vec<usize> = counted
            .series()
            .map(|series| {
                let mut labels = series.labels.only(&wanted);
                renaming.apply(&mut labels);
                roots.insert_full(StackTable::roots(&labels, group_by)).0
            })
            .collect();

        let mut groups = vec![HashMap::<StackKey, u64>::default(); roots.len()];
        let mut fractions = vec![HashMap::<StackKey, Fraction>::default(); roots.len()];
        let mut stacks = 0;
        let add = |series: usize, entries: &[Entry], part: Option<&dyn Fn(u64) -> Fraction>| {
            let (sums, fractions) =
                (&mut groups[group_of[series]], &mut fractions[group_of[series]]);
            let before = sums.len() + fractions.len();
            if let Some(part) = part {
                for &(stack, value) in entries {
                    *fractions.entry(stack).or_default() += part(value);
                }
            } else {
                for &(stack, value) in entries {
                    let sum = sums.entry(stack).or_default();
                    *sum = sum.saturating_add(value);
                }
            }
            stacks += sums.len() + fractions.len() - before;
            stacks <= self.queries.max_stacks
        };
        let covered = counted.scan_samples(snapshot, add).await?;
        let refuse = |reason: &str| {
            Err(QueryError::TooLarge(format!("{reason}; narrow the selector or the time range")))
        };
        if stacks > self.queries.max_stacks {
            return refuse(&format!(
                "the graph has more than {} distinct stacks (--max-query-stacks)",
                self.queries.max_stacks
            ));
        }
        let mut groups: Vec<Vec<Entry>> = groups.into_iter().map(Vec::from_iter).collect();
        Box::pin(round(snapshot, fractions, &mut groups)).await?;
        if i64::try_from(groups.iter().flatten().map(|it| u128::from(it.1)).sum::<u128>()).is_err()
        {
            return refuse("the samples add up to more than 2^63");
        }
        Box::pin(shape.narrow(snapshot, &mut groups)).await?;
        for sums in &mut groups {
            // The cache is looked up nearly front to back.
            sums.sort_unstable_by_key(|&(key, _)| key);
        }
        let (tree, positions) = snapshot.load_stacks(&keys(&groups), shape.detail).await?;
        let mut positions = positions.into_iter();
        let place = |sums: Vec<Entry>| {
            sums.into_iter().zip(&mut positions).map(|(it, at)| (at, it.1)).collect()
        };
        Ok(Sums {
            groups: roots.into_iter().zip(groups.into_iter().map(place)).collect(),
            tree,
            covered,
            type_id: query.types.type_id(),
            reshaping: (shape.reshaping.clone(), group_by.len()),
        })
    }
}

/// A graph on its ids.
pub(super) struct Sums {
    groups: Groups,
    tree: StackTree,
    covered: Coverage,
    type_id: Option<TypeId>,
    /// With the levels of labels that it leaves alone.
    reshaping: (Reshaping, usize),
}

impl Sums {
    /// It blocks.
    pub(super) fn into_graph(
        self,
        max_nodes: Option<NonZeroUsize>,
    ) -> Result<(FlameGraph, Coverage)> {
        let (max_nodes, (reshaping, levels)) = (max_nodes.map(NonZeroUsize::get), self.reshaping);
        let draw =
            |max_nodes| self.tree.draw(self.groups, max_nodes, self.type_id, memory::keep_room);
        let graph = if reshaping.is_none() {
            draw(max_nodes)?
        } else {
            reshaping.apply(&draw(None)?, levels, max_nodes, memory::keep_room)?
        };
        memory::reserve(costs::reading(&graph))?;
        Ok((graph, self.covered))
    }
}

async fn locate(
    snapshot: &mut Snapshot,
    query: &Query,
    period: Period,
) -> Result<Option<TimeRange>> {
    let history = Query {
        selector: query.selector.clone(),
        types: TypeSelection::Full,
        range: TimeRange::new(0, i64::MAX),
        helpers: Helpers::All,
    };
    let search = Search { coarsest: Tier::Windows, ..history.search(Wanted::Only(&[])) };
    let selection = history.select(snapshot, search, |_| true).await?;
    if selection.series.is_empty() {
        return Ok(None);
    }
    Ok(match period {
        Period::AsAsked => Some(query.range),
        Period::Latest => {
            (snapshot.latest_window_start(&selection, query.range.until_unix_nanos).await?)
                .map(|start| TimeRange::new(start + 1 - query.range.duration_nanos(), start + 1))
        }
    })
}
