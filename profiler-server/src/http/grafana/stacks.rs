//! The methods that merge stacks: `SelectMergeStacktraces`, `SelectMergeProfile` and `Diff`.

use std::num::NonZeroUsize;

use axum::response::Response;
use profiler_model::{
    Coverage, Detail, FlameGraph, Format, Labels, Profile, ProfileType, StackId, TypeId,
    TypeSelection, format,
};

use super::{
    Answer, Unary, dot, invalid, levels,
    subject::{self, Subject},
    unimplemented,
};
use crate::{
    http::{ApiError, App, diff::check_size, flame_graph},
    limits::Limits,
    memory::{self, costs},
    query::{QueryError, Shape},
};
use profiler_proto::{
    pprof,
    querier::{self, ProfileFormat, SelectMergeStacktracesRequest, StackTraceSelector},
};

pub async fn select_merge_stacktraces(
    app: App,
    Unary(encoding, request): Unary<SelectMergeStacktracesRequest>,
) -> Answer {
    let format = served(request.format, &[ProfileFormat::Dot, ProfileFormat::Pprof])?;
    let max_nodes = MaxNodes(request.max_nodes);
    let max_bytes = app.limits.max_graph_size;
    let view = move |graph: FlameGraph, type_id: &TypeId, covered| {
        let mut answer = querier::Stacks::default();
        match format {
            ProfileFormat::Dot => answer.dot = Some(as_dot(graph, type_id, max_nodes, max_bytes)?),
            ProfileFormat::Pprof => {
                let profile = as_pprof(graph, type_id, covered, max_nodes, max_bytes)?;
                answer.pprof = Some(querier::Pprof { profile: Some(profile) });
            }
            _ => answer.flamegraph = Some(as_levels(graph, max_nodes, max_bytes)?),
        }
        Ok(encoding.reply(&answer))
    };
    let shape = match format {
        ProfileFormat::Dot => Shape::default(),
        ProfileFormat::Pprof => max_nodes.of_pprof(),
        _ => Shape { max_nodes: max_nodes.of_levels(0), ..Shape::default() },
    };
    merge(&app, request, shape, view).await
}

pub async fn select_merge_profile(
    app: App,
    Unary(encoding, request): Unary<querier::SelectMergeProfileRequest>,
) -> Answer {
    let request = SelectMergeStacktracesRequest {
        profile_type_id: request.profile_type_id,
        label_selector: request.label_selector,
        start: request.start,
        end: request.end,
        max_nodes: request.max_nodes,
        stack_trace_selector: request.stack_trace_selector,
        profile_id_selector: request.profile_id_selector,
        trace_id_selector: request.trace_id_selector,
        ..SelectMergeStacktracesRequest::default()
    };
    let (max_nodes, max_bytes) = (MaxNodes(request.max_nodes), app.limits.max_graph_size);
    let view = move |graph, type_id: &TypeId, covered| {
        Ok(encoding.reply(&as_pprof(graph, type_id, covered, max_nodes, max_bytes)?))
    };
    merge(&app, request, max_nodes.of_pprof(), view).await
}

pub async fn diff(app: App, Unary(encoding, request): Unary<querier::DiffRequest>) -> Answer {
    served(request.format, &[])?;
    let side = |name: &str, request: Option<SelectMergeStacktracesRequest>| {
        let request = request.ok_or_else(|| invalid(name, "a diff needs both of its sides"))?;
        served(request.format, &[])?;
        let max_nodes = MaxNodes(request.max_nodes);
        let side = Side::new(&app.limits, request);
        let named = |error: ApiError| {
            ApiError::new(error.status, format_args!("{name}: {}", error.message))
        };
        side.map(|side| (side, max_nodes)).map_err(named)
    };
    let (left, left_nodes) = side("left", request.left)?;
    let (right, right_nodes) = side("right", request.right)?;
    let view = move |graph| {
        encoding.reply(&querier::Stacks { flamegraph: Some(graph), dot: None, pprof: None })
    };
    compare(&app, [left, right], left_nodes.or(right_nodes), view).await
}

/// Every method has flame graphs, and some have `others` too.
fn served(format: i32, others: &[ProfileFormat]) -> Result<ProfileFormat, ApiError> {
    let all = || [ProfileFormat::Unspecified, ProfileFormat::Flamegraph].iter().chain(others);
    all().copied().find(|&it| i32::from(it) == format).ok_or_else(|| {
        let names: Vec<_> = all().skip(1).map(ProfileFormat::as_str_name).collect();
        unimplemented(format_args!("format {format}"), &format!("ask for {}", names.join(" or ")))
    })
}

pub(super) fn has_other_filters(stacks: &StackTraceSelector) -> bool {
    stacks.go_pgo.is_some() || stacks.frame_filter.is_some()
}

/// The stacks that one request asks for.
pub(super) struct Side {
    pub subject: Subject,
    /// Only stacks that begin with these frames.
    pub call_site: Vec<String>,
}

impl Side {
    fn new(limits: &Limits, request: SelectMergeStacktracesRequest) -> Result<Self, ApiError> {
        let ids =
            [&request.profile_id_selector, &request.trace_id_selector, &request.span_selector];
        if ids.iter().any(|ids| !ids.is_empty()) {
            return Err(unimplemented(
                "selection by profile, trace or span id",
                "select by labels",
            ));
        }
        let stacks = request.stack_trace_selector.unwrap_or_default();
        if has_other_filters(&stacks) {
            return Err(unimplemented(
                "go_pgo or frame_filter",
                "stack_trace_selector takes call_site",
            ));
        }
        let range = subject::range(request.start, request.end)?;
        Ok(Self {
            subject: Subject::new(
                limits,
                &request.profile_type_id,
                &request.label_selector,
                range,
            )?,
            call_site: stacks.call_site.into_iter().map(|location| location.name).collect(),
        })
    }
}

/// As a request gives it: 0 for the default, and below 0 for no limit.
#[derive(Clone, Copy)]
pub(super) struct MaxNodes(pub i64);

impl MaxNodes {
    fn or(self, other: Self) -> Self {
        if self.0 == 0 { other } else { self }
    }

    fn limit(self) -> Option<NonZeroUsize> {
        usize::try_from(self.0).ok().and_then(NonZeroUsize::new)
    }

    /// Grafana numbers the names of a graph with 16 bits, and a graph has no more names than nodes.
    pub fn of_levels(self, frames: usize) -> Option<NonZeroUsize> {
        let asked = self.or(Self(8192)).limit();
        let fitting = NonZeroUsize::new(levels::MAX_NAMES).filter(|_| frames >= levels::MAX_NAMES);
        asked.into_iter().chain(fitting).min()
    }

    fn of_pprof(self) -> Shape {
        Shape { max_nodes: self.limit(), detail: Detail::Inlining, ..Shape::default() }
    }

    fn of_dot(self) -> usize {
        self.or(Self(100)).limit().map_or(usize::MAX, NonZeroUsize::get)
    }
}

async fn merge(
    app: &App,
    request: SelectMergeStacktracesRequest,
    shape: Shape,
    view: impl FnOnce(FlameGraph, &TypeId, Coverage) -> Result<Response, QueryError> + Send + 'static,
) -> Answer {
    let Side { subject: Subject { query, type_id }, call_site } = Side::new(&app.limits, request)?;
    let shape = Shape { max_nodes: shape.max_nodes.filter(|_| call_site.is_empty()), ..shape };
    let view = move |graph, covered| view(below(graph, &call_site)?, &type_id, covered);
    Ok(app.engine.flame_graph(&query, shape, view).await?)
}

pub(super) async fn compare(
    app: &App,
    [left, right]: [Side; 2],
    max_nodes: MaxNodes,
    view: impl FnOnce(querier::FlameGraph) -> Response + Send + 'static,
) -> Answer {
    let [left_unit, right_unit] = [&left, &right].map(|side| side.subject.type_id.sample_unit());
    if left_unit != right_unit {
        let problem = format!(
            "it counts {right_unit}, and the left side {left_unit}; compare like with like"
        );
        return Err(invalid("right", problem).into());
    }
    let (left_site, right_site) = (left.call_site, right.call_site);
    let max_bytes = app.limits.max_graph_size;
    let view = move |[(left, _), (right, _)]: [(FlameGraph, Coverage); 2]| {
        let (left, right) = (below(left, &left_site)?, below(right, &right_site)?);
        memory::reserve(costs::rebuilding(&left) + costs::rebuilding(&right))?;
        let limit = max_nodes.of_levels(left.frames().len() + right.frames().len());
        let diff = profiler_model::Diff::new(&left, &right, limit.map(NonZeroUsize::get));
        check_size(&diff, max_bytes)?;
        Ok(view(levels::of_diff(&diff)))
    };
    let shape = Shape::default();
    Ok(app.engine.diff((&left.subject.query, &shape), (&right.subject.query, &shape), view).await?)
}

pub(super) fn as_levels(
    mut graph: FlameGraph,
    max_nodes: MaxNodes,
    max_bytes: usize,
) -> Result<querier::FlameGraph, QueryError> {
    let limit = max_nodes.of_levels(graph.frames().len());
    flame_graph::fit(&mut graph, Format::Json, limit, max_bytes)?;
    Ok(levels::of_graph(&graph))
}

/// DOT keeps the largest functions by itself, so only a request for all of them can be too large.
pub(super) fn as_dot(
    mut graph: FlameGraph,
    type_id: &TypeId,
    max_nodes: MaxNodes,
    max_bytes: usize,
) -> Result<String, QueryError> {
    if max_nodes.of_dot() >= graph.frames().len() {
        flame_graph::fit(&mut graph, Format::Json, None, max_bytes)?;
    }
    Ok(dot::render(&graph, type_id, max_nodes.of_dot()))
}

/// An export is pruned only on request.
fn as_pprof(
    mut graph: FlameGraph,
    type_id: &TypeId,
    covered: Coverage,
    max_nodes: MaxNodes,
    max_bytes: usize,
) -> Result<pprof::Profile, QueryError> {
    flame_graph::fit(&mut graph, Format::Pprof, max_nodes.limit(), max_bytes)?;
    Ok(format::pprof_message(&graph, Some(type_id), covered, levels::name))
}

/// Keeps the stacks that begin with these frames, whole.
fn below(graph: FlameGraph, call_site: &[String]) -> Result<FlameGraph, QueryError> {
    if call_site.is_empty() {
        return Ok(graph);
    }
    memory::reserve(costs::rebuilding(&graph))?;
    let mut profile = Profile::new();
    // The caller knows the type, and any will do to rebuild the tree.
    let series = profile.series(ProfileType::OnCpu, Labels::new());
    let mut stacks = vec![Some(StackId::EMPTY)];
    for node in &graph.nodes()[1..] {
        let frame = graph.frame(node);
        let fits = || call_site.get(node.depth - 1).is_none_or(|name| *name == levels::name(frame));
        let stack =
            node.parent.and_then(|parent| stacks[parent]).filter(|_| fits()).map(|prefix| {
                let leaf = profile.frame_of(frame.view());
                profile.extend_stack(prefix, leaf)
            });
        if let Some(stack) = stack.filter(|_| node.depth >= call_site.len()) {
            profile.add(series, stack, node.self_time);
        }
        stacks.push(stack);
    }
    Ok(FlameGraph::detailed(&profile, &TypeSelection::OnCpu, &[], Detail::Inlining))
}
