//! `DELETE /api/v1/profiles`

use axum::Json;
use profiler_model::{Deletion, TypeSelection, format::Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    ApiError, App,
    openapi::SelectorParams,
    params::{Params, SHORTHANDS},
};
use crate::{memory, storage::Deleted};
use std::collections::BTreeSet;

pub const ROUTE: &str = "/api/v1/profiles";

/// What was deleted, or with `dry_run` would be.
#[derive(Serialize, ToSchema)]
#[schema(as = Deleted)]
pub struct Answer {
    dry_run: bool,
    /// In Unix milliseconds. Where only rollups are left, the range has grown to their slots.
    from: i64,
    until: i64,
    /// How many series lost samples.
    series: usize,
    types: Vec<DeletedType>,
    /// The ids of the captures that lost samples.
    captures: Vec<i64>,
}

#[derive(Serialize, ToSchema)]
struct DeletedType {
    id: String,
    unit: String,
    /// Snapshots do not add up, and have none.
    total: Option<u128>,
}

/// Deletes the samples of the series that match, in the windows that start in the range.
///
/// It needs `query` or a shorthand, and `{}` means all. No parameter may be empty.
#[utoipa::path(
    delete, path = ROUTE, operation_id = "delete_profiles", tag = "Uploads",
    params(
        SelectorParams,
        ("from" = String, Query, description = "The start of the range, as in a query"),
        ("until" = Option<String>, Query, description = "Its end. Default: now"),
        ("type" = Option<String>, Query, description = "Default: every type"),
        ("dry_run" = Option<bool>, Query, description = "Only counts"),
    ),
    responses((status = 200, description = "What was deleted", body = Answer)),
)]
pub async fn delete(app: App, mut params: Params) -> Result<Json<Answer>, ApiError> {
    let has_selector = SHORTHANDS.iter().chain(&["query"]).any(|name| !params.raw(name).is_empty());
    let has_start = !params.raw("from").is_empty();
    // An unset variable in a script must not widen what goes.
    let emptiness = params.refuse_empty_values();
    let deletion = Deletion {
        selector: app.confine(params.selector(&app.limits)?)?,
        types: params.parsed("type", TypeSelection::from_id)?.unwrap_or(TypeSelection::Any),
        range: params.range()?,
        is_dry_run: params.choice("dry_run", [("true", true), ("false", false)])?.unwrap_or(false),
    };
    params.finish()?;
    if !has_selector {
        return Err(ApiError::parameter(
            "query",
            "it is missing; to delete every series, write {}",
        ));
    }
    if !has_start {
        return Err(ApiError::parameter("from", "it is missing; for all that is stored, write 0"));
    }
    emptiness?;
    let deleted = memory::watch(app.storage.delete(&deletion)).await??;
    let mut captures = BTreeSet::new();
    for id in memory::watch(app.fleet.storage().delete(&deletion)).await?? {
        captures.extend(app.fleet.capture(id, &app.scope).await?.map(|_| id));
    }
    if !deletion.is_dry_run {
        tracing::warn!(
            "an admin has deleted samples of {} series that match {}, from {} until {}",
            deleted.series(),
            deletion.selector,
            Utc(deleted.range.from_unix_nanos),
            Utc(deleted.range.until_unix_nanos)
        );
    }
    Ok(Json(Answer::new(&deleted, captures, deletion.is_dry_run)))
}

impl Answer {
    fn new(deleted: &Deleted, captures: BTreeSet<i64>, dry_run: bool) -> Self {
        let types = deleted.totals.iter().map(|(measured, &total)| DeletedType {
            id: measured.id().to_owned(),
            unit: measured.unit().to_owned(),
            total: (!measured.is_snapshot()).then_some(total),
        });
        Self {
            dry_run,
            from: deleted.range.start_millis(),
            until: deleted.range.end_millis(),
            series: deleted.series(),
            types: types.collect(),
            captures: captures.into_iter().collect(),
        }
    }
}
