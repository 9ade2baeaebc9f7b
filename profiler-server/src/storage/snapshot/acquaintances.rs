//! Finds out which of the tasks that a scope's series name are within the scope themselves.

use foldhash::HashSet;
use profiler_model::{
    Labels, Selector, TimeRange, TypeSelection,
    labels::{HELD_BY, NODE, TASK, WOKEN_BY},
    selector::Matcher,
    waits::BLOCKER,
};

use super::{Search, Snapshot, Wanted};
use crate::{
    scope::{Acquaintances, OF_OTHER_TASKS, PLACE},
    storage::{Result, dictionary::task_key},
};

/// The conditions on other tasks' names, and the rest.
pub fn split_off_other_tasks(selector: &Selector) -> (Selector, Selector) {
    let (mut of_others, mut own) = (Selector::default(), Selector::default());
    for matcher in selector.matchers() {
        let part = if OF_OTHER_TASKS.contains(&matcher.name()) { &mut of_others } else { &mut own };
        part.push(matcher.clone());
    }
    (of_others, own)
}

impl Snapshot {
    /// It looks only for those that the selector or the search would show.
    pub async fn acquaintances(
        &mut self,
        selector: &Selector,
        search: Search<'_>,
    ) -> Result<Acquaintances> {
        let shows = |label: &str| {
            selector.matchers().iter().any(|it| it.name() == label)
                || match search.wanted {
                    Wanted::All => true,
                    Wanted::Names => false,
                    Wanted::Only(names) => names.iter().any(|it| it == label),
                }
        };
        let (scope, mut known) = (self.scope.clone(), Acquaintances::default());
        let own = scope.narrow(split_off_other_tasks(selector).1);
        let of_tasks = Search { types: &TypeSelection::Full, ..search };

        if shows(WOKEN_BY) {
            let woken = self.label_sets(&own, search, &[WOKEN_BY], |_| true).await?;
            if let Some(names) = any_value(TASK, &woken, WOKEN_BY) {
                let tasks =
                    self.label_sets(&scope.narrow(names), of_tasks, &[TASK], |_| true).await?;
                known.wakers =
                    tasks.iter().filter_map(|it| it.get(TASK)).map(str::to_owned).collect();
            }
        }

        known.knows_every_holder = scope.keeps_places_whole();
        let shows_holders = shows(HELD_BY) || search.types.type_id().as_ref() == Some(&BLOCKER);
        if shows_holders && !known.knows_every_holder {
            let names = [&PLACE[..], &[HELD_BY]].concat();
            let waiters =
                self.label_sets(&own, search, &names, |it| it.get(HELD_BY).is_some()).await?;
            if let Some(mut near) = any_value(TASK, &waiters, HELD_BY) {
                near.push(Matcher::one_of(
                    NODE,
                    waiters.iter().map(|it| it.get(NODE).unwrap_or_default()),
                ));
                known.holders = self.tasks(&near, of_tasks, true).await?;
                let strangers = self.tasks(&near, of_tasks, false).await?;
                known.holders.retain(|it| !strangers.contains(it));
                self.strike_out_deleted(&mut known.holders, search.range).await?;
            }
        }
        Ok(known)
    }

    /// Nothing tells whose a deleted task was.
    async fn strike_out_deleted(
        &mut self,
        tasks: &mut HashSet<(Labels, String)>,
        range: TimeRange,
    ) -> Result<()> {
        let keys: Vec<i64> = tasks.iter().map(|(place, name)| task_key(place, name)).collect();
        let mut deleted = HashSet::<i64>::default();
        for shard in self.shard_numbers() {
            self.enter(shard).await?;
            let select = sqlx::query_scalar::<_, i64>(
                "SELECT task_key FROM deleted_tasks WHERE task_key = ANY($1) AND until_ns > $2 AND from_ns < $3",
            );
            let select =
                select.bind(&keys).bind(range.from_unix_nanos).bind(range.until_unix_nanos);
            deleted.extend(select.fetch_all(&mut *self.connection).await?);
        }
        tasks.retain(|(place, name)| !deleted.contains(&task_key(place, name)));
        Ok(())
    }

    /// The place and the name of the tasks that have a series within the scope, or of those that have one outside.
    async fn tasks(
        &mut self,
        selector: &Selector,
        search: Search<'_>,
        within_scope: bool,
    ) -> Result<HashSet<(Labels, String)>> {
        let (scope, names) = (self.scope.clone(), [&PLACE[..], &[TASK]].concat());
        let keep = |it: &Labels| scope.selector().matches(it) == within_scope;
        let found = self.label_sets(selector, search, &names, keep).await?;
        Ok(found
            .iter()
            .filter_map(|it| Some((it.only(&PLACE), it.get(TASK)?.to_owned())))
            .collect())
    }

    /// Whatever the scope.
    async fn label_sets(
        &mut self,
        selector: &Selector,
        search: Search<'_>,
        names: &[&str],
        keep: impl Fn(&Labels) -> bool,
    ) -> Result<Vec<Labels>> {
        let names: Vec<String> = names.iter().map(|&name| name.to_owned()).collect();
        let search = Search { wanted: Wanted::Only(&names), ..search };
        let found = self.select_beyond_scope(selector, search, keep).await?;
        Ok(found.series.into_iter().map(|it| it.labels).collect())
    }
}

/// The condition that `name` is any value of `label` among the sets, unless they have none.
fn any_value(name: &str, sets: &[Labels], label: &str) -> Option<Selector> {
    let mut values = sets.iter().filter_map(|it| it.get(label)).peekable();
    values.peek()?;
    let mut selector = Selector::default();
    selector.push(Matcher::one_of(name, values));
    Some(selector)
}
