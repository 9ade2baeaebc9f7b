//! The table of routes. The gate lets no request through that is not in it.

use std::sync::Arc;

use axum::{
    handler::Handler,
    http::Method,
    response::{IntoResponse, Response},
    routing::{MethodFilter, MethodRouter, on},
};
use profiler_model::{batch, fleet};

use super::{
    ApiError, Shared, agents, batches, bottleneck, captures, connect, deadlocks, deletion, diff,
    flame_graph, flink, grafana, health,
    import::{self, otlp},
    labels, lines, openapi, operators, page, settings, timeline, top, waits,
};
use crate::access::Role;

/// Who may use a route.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Audience {
    /// Probes, scrapers and a browser that loads the page, which have no token.
    Anyone,
    /// This role, and admin.
    Only(Role),
}

/// One method of one path. `GET` stands for `HEAD` too.
pub struct Route {
    /// Its method.
    pub method: Method,
    /// Its path, with parameters in braces.
    pub path: &'static str,
    /// Who may use it.
    pub audience: Audience,
    /// Whether it runs on the threads of queries.
    pub(super) is_query: bool,
    /// Writes a refusal in the shape that the route's clients expect.
    pub(super) refuse: fn(ApiError) -> Response,
    pub(super) handler: MethodRouter<Arc<Shared>>,
}

const INGEST: Audience = Audience::Only(Role::Ingest);
const ADMIN: Audience = Audience::Only(Role::Admin);
const READ: Audience = Audience::Only(Role::Read);

/// Every route that the server answers.
pub fn routes() -> Vec<Route> {
    let own = [
        route(Method::GET, "/", Audience::Anyone, page::index),
        route(Method::GET, page::ASSET, Audience::Anyone, page::asset),
        route(Method::POST, batch::ROUTE, INGEST, batches::post),
        route(Method::POST, import::file::ROUTE, INGEST, import::file::post),
        Route {
            refuse: connect::refuse,
            ..route(Method::POST, import::push::ROUTE, INGEST, import::push::post)
        },
        Route { refuse: otlp::refuse, ..route(Method::POST, otlp::ROUTE, INGEST, otlp::post) },
        Route {
            refuse: otlp::refuse_grpc,
            ..route(Method::POST, otlp::GRPC_ROUTE, INGEST, otlp::call)
        },
        route(Method::GET, flame_graph::ROUTE, READ, flame_graph::get),
        route(Method::GET, top::ROUTE, READ, top::get),
        route(Method::GET, lines::ROUTE, READ, lines::get),
        route(Method::GET, waits::ROUTE, READ, waits::get),
        route(Method::GET, deadlocks::ROUTE, READ, deadlocks::get),
        route(Method::GET, diff::ROUTE, READ, diff::get),
        route(Method::GET, "/api/v1/timeline", READ, timeline::get),
        route(Method::GET, "/api/v1/labels", READ, labels::names),
        route(Method::GET, "/api/v1/labels/{name}/values", READ, labels::values),
        route(Method::GET, "/api/v1/types", READ, labels::types),
        route(Method::GET, "/api/v1/operators", READ, operators::get),
        route(Method::GET, bottleneck::ROUTE, READ, bottleneck::get),
        Route { refuse: flink::refuse, ..route(Method::GET, flink::ROUTE, READ, flink::get) },
        Route { is_query: false, ..route(Method::GET, fleet::ROUTE, READ, agents::list) },
        route(Method::PUT, agents::ONE, INGEST, agents::heartbeat),
        route(Method::DELETE, agents::ONE, INGEST, agents::deregister),
        route(Method::POST, captures::ROUTE, ADMIN, captures::start),
        route(Method::GET, captures::ROUTE, ADMIN, captures::list),
        route(Method::GET, captures::ONE, ADMIN, captures::get),
        route(Method::POST, captures::STOP, ADMIN, captures::stop),
        route(Method::GET, captures::results::GRAPH, ADMIN, captures::results::graph),
        route(Method::GET, captures::results::ARCHIVE, ADMIN, captures::results::archive),
        route(Method::DELETE, deletion::ROUTE, ADMIN, deletion::delete),
        Route { is_query: false, ..route(Method::GET, settings::ROUTE, READ, settings::get) },
        route(Method::GET, openapi::ROUTE, READ, openapi::get),
        route(Method::GET, "/healthz", Audience::Anyone, health::alive),
        route(Method::GET, "/readyz", Audience::Anyone, health::ready),
        route(Method::GET, "/metrics", Audience::Anyone, health::metrics),
    ];
    own.into_iter().chain(grafana_routes()).collect()
}

fn grafana_routes() -> impl Iterator<Item = Route> {
    use grafana::{lists, render, series, stacks};
    fn call<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<Shared>>) -> Route {
        route(Method::POST, path, READ, handler)
    }
    let routes = [
        call("/querier.v1.QuerierService/ProfileTypes", lists::profile_types),
        call("/querier.v1.QuerierService/LabelNames", lists::label_names),
        call("/querier.v1.QuerierService/LabelValues", lists::label_values),
        call("/querier.v1.QuerierService/Series", lists::series),
        call("/querier.v1.QuerierService/GetProfileStats", lists::stats),
        call("/querier.v1.QuerierService/SelectSeries", series::select),
        call("/querier.v1.QuerierService/SelectMergeStacktraces", stacks::select_merge_stacktraces),
        call("/querier.v1.QuerierService/SelectMergeProfile", stacks::select_merge_profile),
        call("/querier.v1.QuerierService/Diff", stacks::diff),
        call("/querier.v1.QuerierService/{method}", grafana::other_querier_method),
        call("/settings.v1.SettingsService/Get", grafana::settings),
        call("/settings.v1.SettingsService/{method}", grafana::other_settings_method),
        route(Method::GET, "/pyroscope/render", READ, render::single),
        route(Method::GET, "/pyroscope/render-diff", READ, render::diff),
    ];
    routes.into_iter().map(|route| Route { refuse: connect::refuse, ..route })
}

fn route<T: 'static>(
    method: Method,
    path: &'static str,
    audience: Audience,
    handler: impl Handler<T, Arc<Shared>>,
) -> Route {
    let filter = MethodFilter::try_from(method.clone()).expect("the table has standard methods");
    let is_query = audience == READ;
    Route {
        method,
        path,
        audience,
        is_query,
        refuse: ApiError::into_response,
        handler: on(filter, handler),
    }
}

impl Route {
    pub(super) fn methods(&self) -> impl Iterator<Item = Method> {
        let head = (self.method == Method::GET).then_some(Method::HEAD);
        std::iter::once(self.method.clone()).chain(head)
    }
}
