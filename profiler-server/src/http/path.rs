//! The one parameter in a route's path.

use std::{convert::Infallible, str::FromStr};

use axum::{
    extract::{FromRequestParts, RawPathParams},
    http::request::Parts,
};

/// It is empty if it is not UTF-8, for which the router's own refusal would be no JSON.
pub struct PathParam(Option<String>);

impl<S: Send + Sync> FromRequestParts<S> for PathParam {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Infallible> {
        let all = RawPathParams::from_request_parts(parts, state).await.ok();
        Ok(Self(all.and_then(|all| all.iter().next().map(|(_, value)| value.to_owned()))))
    }
}

impl PathParam {
    pub fn parsed<T: FromStr>(&self) -> Option<T> {
        self.0.as_deref()?.parse().ok()
    }
}
