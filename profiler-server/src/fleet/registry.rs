//! What the registry's rows say of each agent.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;
use profiler_model::{Selector, fleet::Report};
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    clock::{NANOS_PER_MILLI, NANOS_PER_SECOND},
    fleet_storage::AgentRow,
    scope::Scope,
};
use profiler_model::{labels::NODE, selector::Matcher};
use std::collections::BTreeSet;

const MAX_SKEW_MILLIS: u64 = 2000;
const MIN_WHOLE_STACKS: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    Live,
    /// Silent for 30 s in which it could have been heard, without a goodbye.
    Lost,
    Stopped,
    /// Another agent has taken over its state folder.
    Replaced,
}

/// One run of one agent.
#[derive(Serialize, ToSchema)]
pub struct Agent {
    instance: String,
    node: String,
    pub status: Presence,
    /// The instance that took over.
    replaced_by: Option<String>,
    version: String,
    kernel: String,
    architecture: String,
    features: Vec<String>,
    /// What it profiles.
    scope: String,
    /// The labels of all its series.
    labels: BTreeMap<String, String>,
    /// In Unix milliseconds.
    started: i64,
    last_contact: i64,
    /// The milliseconds by which the node's clock is ahead of the database's.
    clock_skew: i64,
    /// What it has lost since it started, by reason.
    drops: BTreeMap<String, u64>,
    /// The share of the last five minutes' stacks that reach their root.
    whole_stacks: Option<f64>,
    unsent_batches: u64,
    /// What is wrong with it, in words.
    problems: Vec<String>,
}

fn presence(row: &AgentRow) -> Presence {
    if row.replaced_by.is_some() {
        Presence::Replaced
    } else if row.is_stopped {
        Presence::Stopped
    } else if row.is_overdue {
        Presence::Lost
    } else {
        Presence::Live
    }
}

pub fn describe(rows: Vec<AgentRow>) -> Vec<Agent> {
    // For each node, its live agents, and whether one of them profiles all of it.
    let mut nodes = HashMap::<String, (usize, bool)>::default();
    for row in rows.iter().filter(|row| presence(row) == Presence::Live) {
        let (live, is_whole) = nodes.entry(row.report.node.clone()).or_default();
        (*live, *is_whole) = (*live + 1, *is_whole || row.report.scope == Report::WHOLE_MACHINE);
    }
    let agents = rows.into_iter().map(|row| {
        let overlaps =
            nodes.get(&row.report.node).is_some_and(|&(live, is_whole)| live > 1 && is_whole);
        let (status, problems, report) = (presence(&row), problems(&row, overlaps), row.report);
        Agent {
            instance: row.instance.to_string(),
            node: report.node,
            status,
            replaced_by: row.replaced_by.map(|id| id.to_string()),
            version: report.version,
            kernel: report.kernel,
            architecture: report.architecture,
            features: report.features,
            scope: report.scope,
            labels: report.labels,
            started: report.started.saturating_sub(row.clock_skew_millis),
            last_contact: row.contact_nanos / NANOS_PER_MILLI,
            clock_skew: row.clock_skew_millis,
            drops: report.drops,
            whole_stacks: report.whole_stacks,
            unsent_batches: report.unsent_batches,
            problems,
        }
    });
    agents.collect()
}

fn problems(row: &AgentRow, overlaps: bool) -> Vec<String> {
    let in_words = |seconds| humantime::format_duration(Duration::from_secs(seconds));
    match presence(row) {
        Presence::Live => {}
        Presence::Stopped | Presence::Replaced => return Vec::new(),
        Presence::Lost => {
            let silence = in_words((row.silent_nanos / NANOS_PER_SECOND).unsigned_abs());
            return vec![format!(
                "it has been silent for {silence}; check its node, its log and its way to the server"
            )];
        }
    }
    let skew = row.clock_skew_millis.unsigned_abs();
    let side = if row.clock_skew_millis > 0 { "ahead" } else { "behind" };
    let found = [
        overlaps.then(|| {
            "another agent has the same node, and one of them profiles all of it, so time may be counted twice".to_owned()
        }),
        (skew > MAX_SKEW_MILLIS).then(|| {
            format!("its node's clock is {} {side}, so its windows get the database's time; check NTP", in_words((skew + 500) / 1000))
        }),
        row.report.whole_stacks.filter(|&share| share < MIN_WHOLE_STACKS).map(|share| {
            format!("only {:.0}% of its stacks are whole; its metric stacks_total says why", share * 100.0)
        }),
    ];
    found.into_iter().flatten().chain(row.report.problems.iter().cloned()).collect()
}

/// Whether the agent serves the scope, which has series on these `nodes`. Unless all that it profiles is within the scope,
/// its own words go, as they may name any pod or process.
pub fn confine(report: &mut Report, scope: &Scope, nodes: &BTreeSet<String>) -> bool {
    let verdict =
        |matcher: &Matcher| report.labels.get(matcher.name()).map(|it| matcher.accepts(it));
    let verdicts: Vec<_> = scope.selector().matchers().iter().map(verdict).collect();
    if verdicts.iter().all(|it| *it == Some(true)) {
        return true;
    }
    report.problems.clear();
    let is_named =
        |name: &str| name == NODE || scope.selector().matchers().iter().any(|it| it.name() == name);
    report.labels.retain(|name, _| is_named(name));
    if report.scope != Report::WHOLE_MACHINE {
        "a part of the machine".clone_into(&mut report.scope);
    }
    nodes.contains(&report.node) && !verdicts.contains(&Some(false))
}

/// The live agents whose own labels do not rule the selector out, or why there are none.
pub fn able_to_serve(rows: &[AgentRow], selector: &Selector) -> Result<Vec<Uuid>, String> {
    let mut able: Vec<_> = rows.iter().filter(|row| presence(row) == Presence::Live).collect();
    if able.is_empty() {
        return Err("no agent is live; /api/v1/agents shows those that were, and `profiler-agent run` starts one".to_owned());
    }
    able.retain(|row| {
        selector.matchers().iter().all(|matcher| {
            row.report.labels.get(matcher.name()).is_none_or(|value| matcher.accepts(value))
        })
    });
    if able.is_empty() {
        return Err(format!(
            "no live agent has a node and labels that fit {selector}; /api/v1/agents shows theirs"
        ));
    }
    able.retain(|row| row.report.features.iter().any(|it| it == Report::CAPTURES));
    if able.is_empty() {
        return Err(format!(
            "no live agent that fits {selector} has the feature `captures`; upgrade the agents"
        ));
    }
    Ok(able.iter().map(|row| row.instance).collect())
}
