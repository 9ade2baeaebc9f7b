//! Describes the parameters that several routes take.

use utoipa::{
    IntoParams,
    openapi::{
        ObjectBuilder, Required, Type,
        path::{Parameter, ParameterBuilder, ParameterIn},
    },
};

use crate::http::params::SHORTHANDS;

fn optional(name: &str, kind: Type, description: &str) -> Parameter {
    ParameterBuilder::new()
        .name(name)
        .parameter_in(ParameterIn::Query)
        .required(Required::False)
        .description(Some(description))
        .schema(Some(ObjectBuilder::new().schema_type(kind)))
        .build()
}

/// What [`Params::query`](crate::http::params::Params::query) reads.
pub struct QueryParams;

impl IntoParams for QueryParams {
    fn into_params(place: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        [SelectorParams::into_params(&place), TypeAndRange::into_params(&place)].concat()
    }
}

/// What [`Params::selector`](crate::http::params::Params::selector) reads.
pub struct SelectorParams;

impl IntoParams for SelectorParams {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let selector = r#"A Prometheus-style selector: `{namespace="prod",operator=~"Enrich.*"}`"#;
        let shorthand =
            "An equality, ANDed with `query`. An empty value selects series without the label";
        let mut all = vec![optional("query", Type::String, selector)];
        all.extend(SHORTHANDS.map(|name| optional(name, Type::String, shorthand)));
        all
    }
}

/// What [`Params::query_of`](crate::http::params::Params::query_of) reads.
pub struct TypeAndRange;

impl IntoParams for TypeAndRange {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let described = [
            (
                "type",
                "`on_cpu`, `off_cpu`, `full` for both, `blocker`, `wait_count`, `alloc`, `faults`, or an imported type's id. Default: `on_cpu`; \
                 `full` for operators and Flink's route; every type for lists",
            ),
            (
                "from",
                "RFC 3339, Unix seconds or milliseconds, `now` or `now-15m`. A window counts if it starts in \
                 [from, until). Default: 15 minutes before `until`",
            ),
            ("until", "A time like `from`. Default: `now`"),
            (
                "helpers",
                "`all`, or `active` to leave out helper threads' idle waits. Default: `all`; `active` for operators \
                 and Flink's route",
            ),
        ];
        described.map(|(name, description)| optional(name, Type::String, description)).into()
    }
}

/// What [`Params::query_for`](crate::http::params::Params::query_for) reads besides the selector.
pub struct Range;

impl IntoParams for Range {
    fn into_params(place: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        TypeAndRange::into_params(place).into_iter().filter(|it| it.name != "type").collect()
    }
}

pub struct GroupBy;

impl IntoParams for GroupBy {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        vec![optional("group_by", Type::String, "Label names, with commas between")]
    }
}

pub struct MaxNodes;

impl IntoParams for MaxNodes {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let description = "Keeps the largest nodes, this many at most. The rest become `[other]`, so totals stay exact";
        vec![optional("max_nodes", Type::Integer, description)]
    }
}

/// What [`Params::lines`](crate::http::params::Params::lines) reads.
pub struct Lines;

impl IntoParams for Lines {
    fn into_params(place: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let description =
            "Splits functions by line. Default: `false`; `true` for pprof, OTLP and Flink's route";
        [vec![optional("lines", Type::Boolean, description)], Build::into_params(place)].concat()
    }
}

pub struct Build;

impl IntoParams for Build {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        vec![optional(
            "build",
            Type::String,
            "Keeps only the stacks that hold a line of this build",
        )]
    }
}

/// What [`Params::filters`](crate::http::params::Params::filters) reads.
pub struct Filters;

impl IntoParams for Filters {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let focus = "Keeps only the stacks with a frame whose name holds this text, or matches this `/regular expression/`, in any letter case";
        let hide = "Takes such frames out of their stacks, after `focus`. Their own time goes to their callers";
        vec![optional("focus", Type::String, focus), optional("hide", Type::String, hide)]
    }
}

/// What [`Params::reshaping`](crate::http::params::Params::reshaping) reads.
pub struct Reshaping;

impl IntoParams for Reshaping {
    fn into_params(place: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let inverted =
            optional("inverted", Type::Boolean, "Starts each stack at its innermost frame");
        [Filters::into_params(place), vec![inverted]].concat()
    }
}
