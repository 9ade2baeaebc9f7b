//! A capture's status. It follows from what has arrived and from the time, so no replica has to see a capture through,
//! and data that comes after the timeout still completes it.

use profiler_model::labels::OTHER;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    clock::NANOS_PER_MILLI,
    fleet_storage::{CaptureRow, Member, START_ALLOWANCE_NANOS},
    scope::Scope,
};
use profiler_model::TimeRange;

/// The most nodes that a capture's `error` names.
const MAX_NAMED: usize = 5;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = CaptureStatus)]
pub enum Status {
    Running,
    Complete,
    /// Some agent's data is missing, in whole or in part.
    Partial,
    /// There is no data.
    Failed,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum MemberStatus {
    /// It has yet to say whether it has matching threads.
    Asked,
    Running,
    Complete,
    Incomplete,
}

/// Times are Unix milliseconds, and durations milliseconds.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct Capture {
    pub id: i64,
    pub status: Status,
    /// Why it is partial or has failed.
    pub error: Option<String>,
    /// The selector, with its conditions sorted.
    pub query: String,
    pub duration: i64,
    pub frequency: i32,
    pub depth: Option<i32>,
    pub created: i64,
    /// When it was stopped early.
    pub stopped: Option<i64>,
    /// From 0 to 1.
    pub progress: f64,
    /// The agents that take part, or have yet to answer.
    pub agents: Vec<CaptureAgent>,
    /// How many agents had no matching thread.
    pub declined: i64,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct CaptureAgent {
    pub instance: String,
    pub node: String,
    pub status: MemberStatus,
    /// Why it is incomplete.
    pub error: Option<String>,
    /// When it said that it takes part.
    pub started: Option<i64>,
    /// Its matching threads.
    pub threads: Option<i64>,
    /// From 0 to 1, by what has arrived.
    pub progress: f64,
    /// How much of the capture has arrived from it.
    pub captured: i64,
}

/// Whether a capture of this selector holds nothing from outside the scope.
pub fn is_within(query: &str, scope: &Scope) -> bool {
    scope.is_everything() || query.parse().is_ok_and(|selector| scope.contains(&selector))
}

impl Capture {
    /// An agent that has not answered may have nothing to do with the scope, and goes unnamed.
    pub fn within(mut row: CaptureRow, scope: &Scope) -> Option<Self> {
        for member in row.members.iter_mut().filter(|it| it.answered_nanos.is_none()) {
            if !scope.is_everything() {
                (member.instance, member.node) = (Uuid::nil(), OTHER.to_owned());
            }
        }
        is_within(&row.asked.query, scope).then(|| Self::of(row))
    }

    /// The time that was asked for.
    pub fn range(&self) -> TimeRange {
        TimeRange::new(
            self.created * NANOS_PER_MILLI,
            (self.created + self.duration) * NANOS_PER_MILLI,
        )
    }

    pub fn of(row: CaptureRow) -> Self {
        let agents: Vec<_> =
            row.members.iter().map(|member| CaptureAgent::of(member, &row)).collect();
        let faulty: Vec<_> = agents
            .iter()
            .filter_map(|it| Some(format!("{}: {}", it.node, it.error.as_ref()?)))
            .collect();
        let is_running = agents
            .iter()
            .any(|it| matches!(it.status, MemberStatus::Asked | MemberStatus::Running));
        let (status, error) = match faulty.len() {
            _ if is_running => (Status::Running, None),
            0 if agents.is_empty() => (Status::Failed, Some(why_nobody_serves(&row))),
            0 => (Status::Complete, None),
            count => {
                let more =
                    count.checked_sub(MAX_NAMED + 1).map(|more| format!("and {} more", more + 1));
                let named: Vec<_> = faulty.into_iter().take(MAX_NAMED).chain(more).collect();
                let has_data = row.members.iter().any(|member| member.has_data);
                (if has_data { Status::Partial } else { Status::Failed }, Some(named.join("; ")))
            }
        };
        let progress = agents
            .iter()
            .filter(|it| it.status == MemberStatus::Running)
            .map(|it| it.progress)
            .reduce(f64::min);
        let has_begun = agents.iter().any(|it| it.status == MemberStatus::Complete);
        Self {
            id: row.id,
            status,
            error,
            query: row.asked.query,
            duration: row.asked.duration_nanos / NANOS_PER_MILLI,
            frequency: row.asked.frequency,
            depth: row.asked.depth,
            created: row.created_nanos / NANOS_PER_MILLI,
            stopped: row.stopped_nanos.map(|nanos| nanos / NANOS_PER_MILLI),
            progress: progress.unwrap_or(f64::from(has_begun || !is_running)),
            agents,
            declined: row.declined,
        }
    }
}

fn why_nobody_serves(row: &CaptureRow) -> String {
    if row.stopped_nanos.is_some() {
        return "it was stopped before any agent had begun".to_owned();
    }
    format!(
        "no agent has a thread that matches {} ({} asked); check that it runs now, and its labels in /api/v1/labels",
        row.asked.query, row.declined
    )
}

impl CaptureAgent {
    fn of(member: &Member, capture: &CaptureRow) -> Self {
        let (asked, now) = (&capture.asked, capture.now_nanos);
        let end = capture.stopped_nanos.unwrap_or(capture.created_nanos + asked.duration_nanos);
        let waited_from = if member.answered_nanos.is_some() { end } else { capture.created_nanos };
        // The last batch overtakes those that wait for their pod, or for a newer server.
        let lacks_parts = member.all_parts.is_none_or(|all| member.parts < all);
        let is_awaited = lacks_parts && now < waited_from + asked.timeout_nanos;
        let error = if is_awaited { None } else { fault(member, capture) };
        let status = match (is_awaited, member.answered_nanos) {
            (true, None) => MemberStatus::Asked,
            (true, Some(_)) => MemberStatus::Running,
            (false, _) if error.is_some() => MemberStatus::Incomplete,
            (false, _) => MemberStatus::Complete,
        };
        // The clock would run on for an agent that has died.
        let is_complete = status == MemberStatus::Complete;
        let done = if is_complete { asked.duration_nanos } else { member.elapsed_nanos };
        Self {
            instance: member.instance.to_string(),
            node: member.node.clone(),
            status,
            error,
            started: member.answered_nanos.map(|nanos| nanos / NANOS_PER_MILLI),
            threads: member.threads,
            progress: (done as f64 / asked.duration_nanos as f64).clamp(0.0, 1.0),
            captured: member.elapsed_nanos / NANOS_PER_MILLI,
        }
    }
}

/// What is missing from an agent that is no longer waited for.
fn fault(member: &Member, capture: &CaptureRow) -> Option<String> {
    let Some(answered) = member.answered_nanos else {
        return Some("it never answered, so any matching threads of its are missing".to_owned());
    };
    let seconds = |nanos: i64| format!("{:.1} s", nanos as f64 / 1e9);
    let (duration, delay) = (capture.asked.duration_nanos, answered - capture.created_nanos);
    let covered = format!("{} of {}", seconds(member.elapsed_nanos), seconds(duration));
    let Some(all_parts) = member.all_parts else {
        return Some(format!("it fell silent after sending {covered}"));
    };
    let due = capture
        .stopped_nanos
        .map_or(duration, |at| at - capture.created_nanos - START_ALLOWANCE_NANOS);
    if member.parts < all_parts {
        Some(format!(
            "{} of its {all_parts} batches were lost or are held back; its log says why",
            all_parts - member.parts
        ))
    } else if member.is_cut {
        Some("not all of its data fitted (--max-capture-size); narrow the selector, or take a shorter duration".to_owned())
    } else if member.elapsed_nanos >= due {
        None
    } else if delay > START_ALLOWANCE_NANOS {
        Some(format!("it answered {} late, and captured {covered}", seconds(delay)))
    } else {
        Some(format!("it was shut down after {covered}"))
    }
}
