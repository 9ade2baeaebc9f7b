//! Stands before every handler, and passes a request on only if the table of routes allows it.
//!
//! It answers unknown paths and methods itself, so a route in the router that the table lacks cannot be reached.

use std::{sync::Arc, time::Instant};

use axum::{
    extract::{ConnectInfo, MatchedPath, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, Version, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    ApiError, QueryThreads, body,
    error::BEARER,
    import::otlp::GRPC_ROUTE,
    memory, openapi,
    routes::{Audience, Route},
};
use crate::{
    access::{Access, Caller, Denial},
    connections::Turns,
    memory::Account,
    metrics::{Metrics, RouteMetrics},
};

pub struct Gate {
    access: Access,
    routes: Vec<(Route, RouteMetrics)>,
    unknown_route: RouteMetrics,
    metrics: Arc<Metrics>,
    query_threads: QueryThreads,
}

impl Gate {
    pub fn new(
        access: Access,
        routes: Vec<Route>,
        metrics: Arc<Metrics>,
        query_threads: QueryThreads,
    ) -> Self {
        let routes = routes.into_iter().map(|route| {
            let series = metrics.route(route.path);
            (route, series)
        });
        Self {
            access,
            routes: routes.collect(),
            unknown_route: metrics.route("unknown"),
            metrics,
            query_threads,
        }
    }

    fn count(&self, denial: &Denial) {
        let [no_token, unknown_token, wrong_role, unknown_host] = &self.metrics.denials;
        let counter = match denial {
            Denial::NoToken(_) => no_token,
            Denial::UnknownToken(_) => unknown_token,
            Denial::WrongRole { .. } | Denial::Confined => wrong_role,
            Denial::UnknownHost(_) => unknown_host,
        };
        counter.inc();
    }

    /// `routes` are those of the request's path. Gives the refusal, or else puts the caller's scope on the request.
    fn refusal(&self, request: &mut Request, routes: &[&Route]) -> Option<Response> {
        // Its flow control would let a client hold an answer for good without stalling the socket. gRPC's are tiny.
        if request.version() == Version::HTTP_2 && request.uri().path() != GRPC_ROUTE {
            let message =
                "HTTP/2 is served only for OpenTelemetry's profiles over gRPC; use HTTP/1.1";
            // gRPC's clients read this status as a method that is not implemented.
            return Some(ApiError::new(StatusCode::NOT_FOUND, message).into_response());
        }
        let route = route_of(request, routes);
        let needed = match route.map(|route| route.audience) {
            Some(Audience::Anyone) => return None,
            Some(Audience::Only(role)) => Some(role),
            None => None,
        };
        let refuse = |error: ApiError| match route.or(routes.first().copied()) {
            Some(route) => (route.refuse)(error),
            None => error.into_response(),
        };
        let token = token(request.headers());
        let host = request.headers().get(header::HOST);
        let host = host.map(|host| String::from_utf8_lossy(host.as_bytes()));
        let host = host.or(request.uri().authority().map(|it| it.as_str().into()));
        let caller = Caller { token: token.as_deref(), host: host.as_deref() };
        match self.access.check(&caller, needed) {
            Ok(scope) => _ = request.extensions_mut().insert(scope),
            Err(denial) => {
                self.count(&denial);
                return Some(without_prompt(refuse(denial.into()), request.headers()));
            }
        }
        let path = request.uri().path();
        if route.is_some() {
            return None;
        }
        if routes.is_empty() {
            let message = format!(
                "there is no route {path}; /api/v1/ has flamegraph, top, diff, timeline, operators, labels, \
                 types, agents and captures, and {} lists the routes",
                openapi::ROUTE
            );
            return Some(refuse(ApiError::new(StatusCode::NOT_FOUND, message)));
        }
        // The router adds that header.
        let message = format!(
            "{path} does not take {}; the Allow header says what it takes",
            request.method()
        );
        Some(refuse(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message)))
    }
}

fn route_of<'a>(request: &Request, routes: &[&'a Route]) -> Option<&'a Route> {
    routes.iter().copied().find(|route| route.methods().any(|it| it == request.method()))
}

pub async fn pass(
    State(gate): State<Arc<Gate>>,
    ConnectInfo(turns): ConnectInfo<Turns>,
    request: Request,
    next: Next,
) -> Response {
    turns.serve(request.version() == Version::HTTP_2, answer(&gate, request, next)).await
}

async fn answer(gate: &Gate, mut request: Request, next: Next) -> Response {
    let started = Instant::now();
    let path = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
    let (routes, series): (Vec<_>, Vec<_>) = (gate.routes.iter())
        .filter(|(route, _)| Some(route.path) == path)
        .map(|(route, series)| (route, series))
        .unzip();
    let route = route_of(&request, &routes);
    let mut response = if let Some(refusal) = gate.refusal(&mut request, &routes) {
        let (head, body) = request.into_parts();
        tokio::spawn(body::discard(head.headers, body.into_data_stream()));
        refusal
    } else if let Some((route, class)) = route.zip(route.and_then(memory::class)) {
        let account = Account::open(&gate.metrics.budget, class);
        let handler = Box::pin(memory::charged(account, route, next.run(request)));
        if route.is_query { gate.query_threads.run(handler).await } else { handler.await }
    } else {
        next.run(request).await
    };
    let series = series.first().copied().unwrap_or(&gate.unknown_route);
    let status = response.extensions().get().copied().unwrap_or(response.status());
    series.count(status, started.elapsed());
    // Answers hold names that profiled programs chose, and a browser must never take them for a page.
    response
        .headers_mut()
        .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // Nor may a browser or a proxy keep them. Only the page's own files say otherwise.
    response
        .headers_mut()
        .entry(header::CACHE_CONTROL)
        .or_insert(HeaderValue::from_static("no-store"));
    response
}

/// The page asks for a token in a form of its own. An offer of Basic would put the browser's prompt before that.
fn without_prompt(mut refusal: Response, request: &HeaderMap) -> Response {
    if refusal.status() == StatusCode::UNAUTHORIZED && request.contains_key("x-requested-with") {
        refusal.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(BEARER));
    }
    refusal
}

/// A Bearer token, or the password of Basic authentication.
fn token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let token = if scheme.eq_ignore_ascii_case("bearer") {
        value.as_bytes().to_vec()
    } else if scheme.eq_ignore_ascii_case("basic") {
        let login = BASE64_STANDARD.decode(value.trim()).ok()?;
        login.splitn(2, |&byte| byte == b':').nth(1)?.to_vec()
    } else {
        return None;
    };
    // No token has spaces, and one that was pasted into a prompt often has some around it.
    Some(token.trim_ascii().to_vec()).filter(|token| !token.is_empty())
}
