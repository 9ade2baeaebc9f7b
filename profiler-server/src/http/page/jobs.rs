//! The page's table of jobs, with their vertices, operators and subtasks.

use std::fmt;

use profiler_model::{
    Selector,
    format::Markup,
    labels::{JOB, JOB_ID, OPERATOR, SUBTASK, VERTEX, VERTEX_ID},
};

use super::{COLUMNS, Page, Times, narrowed, write_omitted};
use crate::query::{
    Helpers, SeriesTotals,
    operators::{self, Job, Skew, Time, Vertex},
};

const HELPERS: Helpers = Helpers::Active;
const MAX_ROWS: usize = 200;
/// Enough of an id to tell two runs of one job apart.
const ID_CHARACTERS: usize = 8;

struct Row<'a> {
    /// The row's class in the style sheet.
    level: &'static str,
    name: String,
    selector: Selector,
    time: &'a Time,
    skew: Option<&'a Skew>,
}

impl Page<'_> {
    pub(super) fn write_jobs(
        &self,
        f: &mut fmt::Formatter<'_>,
        selector: &Selector,
        totals: &SeriesTotals,
    ) -> fmt::Result {
        let jobs = operators::jobs(
            totals.series.iter().filter(|(series, _)| HELPERS.keeps(&series.labels)),
        );
        if jobs.is_empty() {
            return Ok(());
        }
        writeln!(
            f,
            r#"<h2>Jobs</h2>
<p class="note">Helper threads' idle waits are left out. Skew is the busiest subtask's busy time over the mean.</p>
<table class="jobs"><tr><th>Job, vertex, operator</th>{COLUMNS}<th>Busy</th><th>Idle</th><th>Back-pressured</th><th>Skew</th></tr>"#
        )?;
        let mut rows = rows(&jobs, selector);
        for row in rows.by_ref().take(MAX_ROWS) {
            self.write_row(f, &row)?;
        }
        writeln!(f, "</table>")?;
        write_omitted(f, rows.count())
    }

    fn write_row(&self, f: &mut fmt::Formatter<'_>, row: &Row<'_>) -> fmt::Result {
        let Row { level, name, selector, time, skew } = row;
        let link = self.link("/", selector, &[]);
        write!(
            f,
            r#"<tr><td class="{level}"><a href="{}">{}</a></td>"#,
            Markup(&link),
            Markup(name)
        )?;
        let times = Times([time.running(), time.total - time.running(), time.total]);
        self.write_times(f, selector, times, ("helpers", HELPERS.as_str()))?;
        for part in [time.busy, time.idle(), time.backpressure()] {
            write!(f, "<td>{:.0}%</td>", 100.0 * part as f64 / time.total as f64)?;
        }
        let skew = skew.map(|skew| format!("{:.2}", skew.ratio)).unwrap_or_default();
        writeln!(f, "<td>{skew}</td></tr>")
    }
}

/// A nameless job or vertex gets no row, since no selector could single it out. Subtasks get rows once the page is
/// narrowed to one vertex.
fn rows<'a>(jobs: &'a [Job], selector: &'a Selector) -> impl Iterator<Item = Row<'a>> {
    let with_subtasks = matches!(jobs, [job] if job.vertices.len() == 1);
    jobs.iter().flat_map(move |job| {
        let (name, id) = (job.name.as_deref(), job.id.as_deref());
        let selector = within(selector, [(JOB, name), (JOB_ID, id)]);
        let own = title(name, id).map(|name| Row {
            level: JOB,
            name,
            selector: selector.clone(),
            time: &job.time,
            skew: None,
        });
        own.into_iter().chain(
            job.vertices
                .iter()
                .flat_map(move |vertex| vertex_rows(vertex, &selector, with_subtasks)),
        )
    })
}

fn vertex_rows<'a>(vertex: &'a Vertex, job: &Selector, with_subtasks: bool) -> Vec<Row<'a>> {
    let (name, id) = (vertex.name.as_deref(), vertex.id.as_deref());
    let selector = within(job, [(VERTEX, name), (VERTEX_ID, id)]);
    let title = title(name, id);
    let subtasks = if with_subtasks && title.is_some() { &vertex.subtasks[..] } else { &[] };

    let own = title.map(|name| Row {
        level: VERTEX,
        name,
        selector: selector.clone(),
        time: &vertex.time,
        skew: vertex.skew.as_ref(),
    });
    let operators = vertex.operators.iter().map(|operator| Row {
        level: OPERATOR,
        name: operator.name.as_deref().unwrap_or("(no operator)").to_owned(),
        selector: within(&selector, [(OPERATOR, operator.name.as_deref())]),
        time: &operator.time,
        skew: operator.skew.as_ref(),
    });
    let subtasks = subtasks.iter().map(|subtask| Row {
        level: SUBTASK,
        name: format!("Subtask {}", subtask.subtask),
        selector: narrowed(&selector, SUBTASK, &subtask.subtask),
        time: &subtask.time,
        skew: None,
    });
    own.into_iter().chain(operators).chain(subtasks).collect()
}

/// A label without a value must be missing.
fn within<const N: usize>(selector: &Selector, labels: [(&str, Option<&str>); N]) -> Selector {
    labels.into_iter().fold(selector.clone(), |selector, (label, value)| {
        narrowed(&selector, label, value.unwrap_or_default())
    })
}

fn title(name: Option<&str>, id: Option<&str>) -> Option<String> {
    match (name, id) {
        (Some(name), Some(id)) => Some(format!("{name} ({id:.ID_CHARACTERS$})")),
        _ => name.or(id).map(str::to_owned),
    }
}
