//! Finds what an operator of one run is called in another, as frameworks number them anew: `Calc[6]` and `Calc[16]`,
//! `stage 4` and `stage 13`.

use std::collections::{BTreeMap, BTreeSet};

use profiler_model::{
    Labels, TypeSelection,
    labels::{
        CALL_SITE, HELD_BY, JOB, JOB_DESCRIPTION, JOB_ID, OPERATOR, TASK, VERTEX, VERTEX_ID,
        WOKEN_BY,
    },
};

use super::{
    Engine, Query, Result, SeriesTotals, Slot,
    operators::{Facts, JobName},
};
use crate::storage::{Snapshot, Wanted};

const NUMBERED: [&str; 5] = [OPERATOR, VERTEX, TASK, WOKEN_BY, HELD_BY];
const READ: [&str; 7] = [JOB, JOB_ID, VERTEX, VERTEX_ID, OPERATOR, CALL_SITE, JOB_DESCRIPTION];

/// A job's name, and that of an operator or a vertex in it.
type Name = (String, String);

/// New names for one side's operators and vertices.
#[derive(Default)]
pub struct Renaming {
    operators: BTreeMap<Name, String>,
    vertices: BTreeMap<Name, String>,
}

impl Renaming {
    pub fn is_empty(&self) -> bool {
        self.operators.is_empty() && self.vertices.is_empty()
    }

    /// It needs the label `job`.
    pub fn apply(&self, labels: &mut Labels) {
        for label in NUMBERED.into_iter().filter(|_| !self.is_empty()) {
            let Some(name) = name_in(labels, label) else { continue };
            let new = match label {
                OPERATOR => self.operators.get(&name).cloned(),
                VERTEX => self.vertices.get(&name).cloned(),
                _ => {
                    let (job, task) = &name;
                    let vertices = self
                        .vertices
                        .iter()
                        .filter(|((own, old), _)| own == job && task.contains(old));
                    vertices
                        .max_by_key(|((_, old), _)| old.len())
                        .map(|((_, old), new)| task.replace(old, new))
                }
            };
            if let Some(new) = new {
                labels.set(label, new);
            }
        }
    }
}

fn name_in(labels: &Labels, label: &str) -> Option<Name> {
    Some((labels.get(JOB).unwrap_or_default().to_owned(), labels.get(label)?.to_owned()))
}

/// What is the same of an operator or a vertex in every run, from the most telling on. Absent if it is not known.
type Traits = [Option<Vec<String>>; 3];

#[derive(Default)]
struct Part {
    traits: Traits,
    runs: BTreeSet<JobName>,
}

type Side = BTreeMap<Name, Part>;

/// `Join[5] -> Calc[6]` gives `Join[] -> Calc[]`.
fn unnumbered(name: &str) -> String {
    let parts = name.split('[').enumerate().map(|(index, part)| {
        let rest = part.trim_start_matches(|it: char| it.is_ascii_digit());
        if index > 0 && rest.starts_with(']') { rest } else { part }
    });
    parts.collect::<Vec<_>>().join("[")
}

fn number(name: &str) -> i64 {
    let digits = name.rsplit(|it: char| !it.is_ascii_digit()).find(|it| !it.is_empty());
    digits.and_then(|it| it.parse().ok()).unwrap_or(0)
}

fn traits(name: &str, labels: &Labels, facts: &Facts) -> Traits {
    let text = |label| labels.get(label).unwrap_or_default().to_owned();
    let kind = unnumbered(name);
    if kind != name {
        let vertex = text(VERTEX);
        let place = vertex.find(name).map(|at| unnumbered(&vertex[..at])).unwrap_or_default();
        let near = vec![kind.clone(), place.clone(), unnumbered(&vertex)];
        return [
            Some(vec![kind.clone(), place, text(JOB), text(VERTEX_ID)]),
            Some(near),
            Some(vec![kind]),
        ];
    }
    if !name.starts_with("stage ") {
        return Traits::default();
    }
    let facts = facts.of(&JobName::of(labels));
    let site = facts.call_sites.get(name).cloned().unwrap_or_else(|| text(CALL_SITE));
    let plan = facts.description(name).map(str::to_owned);
    let exact = plan.clone().map(|plan| vec![plan, site, text(JOB_DESCRIPTION)]);
    let order = plan.is_none().then(|| vec![text(JOB), text(JOB_DESCRIPTION)]);
    [exact, plan.map(|it| vec![it]), order]
}

fn side(totals: &SeriesTotals, label: &str, facts: &Facts) -> Side {
    let mut side = Side::new();
    for labels in totals.labels() {
        let Some(name) = name_in(labels, label) else { continue };
        let traits = traits(&name.1, labels, facts);
        let part = side.entry(name).or_default();
        // A label that came late is missing from a few series.
        part.traits = std::mem::take(&mut part.traits).max(traits);
        part.runs.insert(JobName::of(labels));
    }
    side
}

/// Gives the base and the other side their new names.
fn pair(mut sides: [Side; 2]) -> [BTreeMap<Name, String>; 2] {
    let mut names = [BTreeMap::new(), BTreeMap::new()];
    let [base, current] = &mut sides;
    let is_same =
        |name: &Name, part: &mut Part| current.get(name).is_some_and(|it| it.runs == part.runs);
    let same: Side = base.extract_if(.., is_same).collect();
    current.retain(|name, _| !same.contains_key(name));
    // Flink numbers a run's operators once, so within one run other numbers are other operators.
    let runs = |side: &Side| -> BTreeSet<JobName> {
        side.values().chain(same.values()).flat_map(|it| it.runs.clone()).collect()
    };
    let shared = &runs(base) & &runs(current);
    for side in [base, current] {
        side.retain(|(_, name), part| name.starts_with("stage ") || !part.runs.is_subset(&shared));
    }

    for level in 0..Traits::default().len() {
        let mut alike = BTreeMap::<Vec<String>, [Vec<Name>; 2]>::new();
        for (index, side) in sides.iter().enumerate() {
            for (name, part) in side {
                if let Some(traits) = &part.traits[level] {
                    alike.entry(traits.clone()).or_default()[index].push(name.clone());
                }
            }
        }
        for mut group in alike.into_values().filter(|it| it.iter().all(|side| !side.is_empty())) {
            for side in &mut group {
                side.sort_by_key(|(_, name)| number(name));
            }
            let [base, current] = &group;
            let shifts: BTreeSet<_> = base
                .iter()
                .zip(current)
                .map(|(old, new)| number(&new.1) - number(&old.1))
                .collect();
            if base.len() == current.len() && (level == 0 || shifts.len() == 1) {
                names[0]
                    .extend(base.iter().cloned().zip(current.iter().map(|(_, new)| new.clone())));
            } else if level == 0 {
                // As the batches of a stream, which one side has more of.
                let more = current.len() - 1;
                let all = if more == 0 {
                    current[0].1.clone()
                } else {
                    format!("{} and {more} like it", current[0].1)
                };
                for (names, own) in names.iter_mut().zip(&group) {
                    names.extend(own.iter().map(|it| (it.clone(), all.clone())));
                }
            } else {
                continue;
            }
            for (side, own) in sides.iter_mut().zip(&group) {
                for name in own {
                    side.remove(name);
                }
            }
        }
    }
    let taken: BTreeSet<String> = names[0].values().cloned().collect();
    let [left, _] = sides;
    names[0].extend(
        left.into_keys()
            .filter(|(_, name)| taken.contains(name))
            .map(|it| (it.clone(), format!("{} (base)", it.1))),
    );
    names
}

impl Engine {
    /// For the base and the other side of a diff that is grouped by these labels.
    pub(super) async fn counterparts(
        &self,
        (slot, snapshot): (&Slot, &mut Snapshot),
        queries: [&Query; 2],
        group_by: &[String],
    ) -> Result<[Renaming; 2]> {
        if !group_by.iter().any(|label| NUMBERED.contains(&label.as_str())) {
            return Ok(Default::default());
        }
        let (wanted, mut read) = (READ.map(str::to_owned), <[[Side; 2]; 2]>::default());
        for (index, query) in queries.into_iter().enumerate() {
            // An operator that has not run on a CPU still has its place.
            let is_imported = query.types.as_str().parse::<TypeSelection>().is_err();
            let query = Query {
                types: if is_imported { query.types.clone() } else { TypeSelection::Full },
                ..query.clone()
            };
            let counted =
                query.counted(snapshot, query.search(Wanted::Only(&wanted)), |_| true).await?;
            let totals = SeriesTotals::of(snapshot, counted).await?;
            let facts = self.facts((slot, snapshot), totals.labels(), query.range).await?;
            [read[0][index], read[1][index]] =
                [OPERATOR, VERTEX].map(|label| side(&totals, label, &facts));
        }
        slot.compute(move || {
            let [[base_operators, operators], [base_vertices, vertices]] = read.map(pair);
            [
                Renaming { operators: base_operators, vertices: base_vertices },
                Renaming { operators, vertices },
            ]
        })
        .await
    }
}
