//! `SelectSeries`: a timeline whose points stand at `start + k * step`, each with the sum of the step before it.
//!
//! Grafana divides by the step that it asked for, so a window is shared among steps by overlap, and every step is whole.
//! A step in which more time passed, as the clock went back, is scaled down to its length.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use profiler_model::{TimeRange, TypeSelection};

use super::{
    Answer, Unary, invalid, label,
    stacks::has_other_filters,
    subject::{self, Subject},
    unimplemented,
};
use crate::{
    clock::{self, NANOS_PER_DAY, NANOS_PER_MILLI, NANOS_PER_SECOND},
    http::{ApiError, App},
    query::{MAX_STEPS, Plot, Point, Steps},
};
use profiler_proto::querier::{self, SelectSeriesRequest, TimeSeriesAggregationType};

/// The engine finds windows by their start. One that starts this long before the first step, which is the longest
/// that an agent makes, may still reach into it.
const LONGEST_WINDOW_NANOS: i64 = 300 * NANOS_PER_SECOND;
const LONGEST_STEP_NANOS: i64 = 3660 * NANOS_PER_DAY;

pub async fn select(app: App, Unary(encoding, request): Unary<SelectSeriesRequest>) -> Answer {
    let asked = subject::range(request.start, request.end)?;
    let (steps, read) = lay_out(asked, request.step)?;
    let Subject { query, type_id } =
        Subject::new(&app.limits, &request.profile_type_id, &request.label_selector, asked)?;
    check_options(&request, &query.types, app.limits.max_labels.get())?;
    let largest = usize::try_from(request.limit).ok().filter(|&limit| limit > 0);
    let timeline =
        app.engine.timeline(&query, &request.group_by, Plot { steps, read, largest }).await?;

    let step = steps.length_nanos();
    let shown = asked.from_unix_nanos - step..read.until_unix_nanos;
    let mut groups: Vec<_> =
        timeline.groups.into_iter().map(|(labels, it)| (labels, it.points)).collect();
    groups.retain_mut(|(_, sums)| {
        sums.retain(|it| shown.contains(&it.start));
        !sums.is_empty()
    });
    if largest.is_some() {
        groups
            .sort_by_cached_key(|(_, sums)| Reverse(sums.iter().map(|it| it.value).sum::<u128>()));
    }

    let names: BTreeSet<&str> = request.group_by.iter().map(String::as_str).collect();
    let type_labels = subject::type_labels(&type_id);
    let series = groups.into_iter().map(|(labels, sums)| {
        let value = |name| labels.get(name).or(type_labels.get(name)).unwrap_or_default();
        let point = |Point { start, value, elapsed_nanos }| querier::Point {
            value: value as f64 * elapsed_nanos.map_or(1.0, |nanos| step as f64 / nanos as f64),
            timestamp: (start + step) / NANOS_PER_MILLI,
        };
        querier::Series {
            labels: names.iter().map(|&name| label((name, value(name)))).collect(),
            points: sums.into_iter().map(point).collect(),
        }
    });
    Ok(encoding.reply(&querier::Timeline { series: series.collect() }))
}

fn check_options(
    request: &SelectSeriesRequest,
    types: &TypeSelection,
    max_labels: usize,
) -> Result<(), ApiError> {
    if request.aggregation != i32::from(TimeSeriesAggregationType::Sum) && !types.is_snapshot() {
        return Err(unimplemented("averages", "leave aggregation out to get each step's sum"));
    }
    let stacks = request.stack_trace_selector.as_ref();
    if stacks.is_some_and(|it| !it.call_site.is_empty() || has_other_filters(it)) {
        return Err(unimplemented("time series of chosen frames", "select by labels alone"));
    }
    if request.group_by.len() > max_labels {
        return Err(invalid("group_by", format_args!("it takes up to {max_labels} label names")));
    }
    Ok(())
}

/// Gives the steps, and the range in which to look for windows. It ends with the last point.
fn lay_out(asked: TimeRange, step_seconds: f64) -> Result<(Steps, TimeRange), ApiError> {
    let step = Duration::try_from_secs_f64(step_seconds).ok().map(clock::nanos);
    let step = step.filter(|step| (NANOS_PER_MILLI..=LONGEST_STEP_NANOS).contains(step));
    let step = step.ok_or_else(|| invalid("step", "it takes seconds, from 0.001 to ten years"))?;

    let first_step = asked.from_unix_nanos - step;
    let last_point = asked.from_unix_nanos + asked.duration_nanos() / step * step;
    let origin = first_step - (LONGEST_WINDOW_NANOS + step - 1) / step * step;
    let steps = Steps::new(TimeRange::new(origin, last_point), step).ok_or_else(|| {
        let problem = format!(
            "{step_seconds} s gives more than {MAX_STEPS} steps from five minutes before start to end; \
             take a longer step or a shorter range"
        );
        invalid("step", problem)
    })?;
    Ok((steps, TimeRange::new(first_step - LONGEST_WINDOW_NANOS, last_point)))
}
