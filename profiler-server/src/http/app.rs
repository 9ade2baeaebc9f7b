//! What the routes share. They get at the query engine only with their caller's scope on it.

use std::{ops::Deref, sync::Arc};

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use profiler_model::Selector;
use tokio::sync::Semaphore;

use super::{ApiError, Settings, health::Pings, import, params::parse_selector};
use crate::{
    fleet::Fleet,
    ingest::Ingest,
    limits::Limits,
    metrics::Metrics,
    query::{Engine, Queries},
    scope::{OF_OTHER_TASKS, Scope},
    storage::Storage,
};

pub struct Shared {
    pub storage: Arc<Storage>,
    pub metrics: Arc<Metrics>,
    pub fleet: Arc<Fleet>,
    pub ingest: Ingest,
    /// Places for batches that have arrived, and as many for imports.
    pub uploads: Semaphore,
    pub import_uploads: Semaphore,
    pub imports: Semaphore,
    pub pings: Pings,
    pub limits: Limits,
    pub settings: Settings,
    queries: Arc<Queries>,
}

impl Shared {
    pub fn new(
        storage: &Arc<Storage>,
        fleet: &Arc<Fleet>,
        metrics: &Arc<Metrics>,
        limits: Limits,
        settings: Settings,
    ) -> Self {
        let (of_samples, of_fleet) = (Arc::clone(storage), fleet.storage().clone());
        Self {
            storage: Arc::clone(storage),
            metrics: Arc::clone(metrics),
            fleet: Arc::clone(fleet),
            ingest: Ingest::new(of_samples, of_fleet, Arc::clone(metrics), limits.batch()),
            uploads: Semaphore::new(limits.max_concurrent_uploads as usize),
            import_uploads: Semaphore::new(limits.max_concurrent_uploads as usize),
            imports: Semaphore::new(import::WORKERS),
            pings: Pings::default(),
            limits,
            settings,
            queries: Arc::new(Queries::new(Arc::clone(storage), Arc::clone(metrics), &limits)),
        }
    }
}

/// The server, as one caller sees it.
pub struct App {
    pub engine: Engine,
    pub scope: Scope,
    shared: Arc<Shared>,
}

impl App {
    /// What a capture or a deletion of this selector may touch. They match series as stored, so they could be used to
    /// guess at other teams' tasks.
    pub fn confine(&self, selector: Selector) -> Result<Selector, ApiError> {
        if self.scope.is_everything() {
            return Ok(selector);
        }
        let refuse = |problem: String| ApiError::new(StatusCode::FORBIDDEN, problem);
        if let Some(matcher) =
            selector.matchers().iter().find(|it| OF_OTHER_TASKS.contains(&it.name()))
        {
            let label = matcher.name();
            return Err(refuse(format!(
                "a token with a selector cannot capture or delete by {label}"
            )));
        }
        // Agents and later requests must be able to read it.
        parse_selector(&self.scope.narrow(selector).sorted().to_string(), &self.limits)
            .map_err(|problem| refuse(format!("together with the token's selector, {problem}")))
    }
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl FromRequestParts<Arc<Shared>> for App {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, ApiError> {
        let scope = parts.extensions.get::<Scope>().cloned().ok_or_else(|| {
            ApiError::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the route has not asked who is calling",
            )
        })?;
        Ok(Self { engine: shared.queries.within(scope.clone()), scope, shared: Arc::clone(shared) })
    }
}
