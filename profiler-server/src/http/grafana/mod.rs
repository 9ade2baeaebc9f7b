//! What Grafana's Pyroscope data source and Profiles Drilldown call: `querier.v1.QuerierService`, the settings, and
//! the render routes.

mod dot;
mod levels;
pub mod lists;
pub mod render;
pub mod series;
pub mod stacks;
mod subject;

use std::{fmt::Display, sync::Arc};

use axum::{
    extract::{FromRequest, Request},
    http::{StatusCode, Uri},
    response::{IntoResponse, Response},
};
use prost::Message;
use serde::de::DeserializeOwned;

use super::{
    ApiError, Shared,
    connect::{self, Encoding},
};
use profiler_proto::querier::{Empty, Label};

/// A request has room for this many of the longest selector, as it may also hold a stack.
const SELECTORS_IN_A_REQUEST: usize = 128;

/// A call's message, and the encoding to answer in.
pub struct Unary<T>(Encoding, T);

impl<T: Message + Default + DeserializeOwned> FromRequest<Arc<Shared>> for Unary<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, app: &Arc<Shared>) -> Result<Self, Refusal> {
        let bytes = app.limits.max_selector_size.saturating_mul(SELECTORS_IN_A_REQUEST);
        let (encoding, message) = connect::receive(request, (bytes, "--max-selector-size")).await?;
        Ok(Self(encoding, message))
    }
}

/// An error that answers in Connect's form, which the render routes share.
pub struct Refusal(ApiError);

impl<E: Into<ApiError>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        connect::refuse(self.0)
    }
}

type Answer = Result<Response, Refusal>;

fn label((name, value): (&str, &str)) -> Label {
    Label { name: name.to_owned(), value: value.to_owned() }
}

/// A mistake in one field of a message.
fn invalid(field: &str, problem: impl Display) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, format_args!("{field}: {problem}"))
}

/// An answer that ignored a filter would look right and be wrong, so what is not served is refused.
fn unimplemented(what: impl Display, remedy: &str) -> ApiError {
    let message = format!("Cluster Profiler does not serve {what}; {remedy}");
    ApiError::new(StatusCode::NOT_IMPLEMENTED, message)
}

/// No settings, which Drilldown takes for its defaults.
pub async fn settings(Unary(encoding, _): Unary<Empty>) -> Response {
    encoding.reply(&Empty {})
}

pub async fn other_settings_method(_: Unary<Empty>) -> Refusal {
    unimplemented("changes to Drilldown's settings", "its defaults apply").into()
}

pub async fn other_querier_method(uri: Uri, _: Unary<Empty>) -> Refusal {
    let served = "it has ProfileTypes, LabelNames, LabelValues, Series, SelectSeries, \
                  SelectMergeStacktraces, SelectMergeProfile, Diff and GetProfileStats";
    unimplemented(uri.path(), served).into()
}
