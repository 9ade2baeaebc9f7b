//! `GET /api/v1/settings`: what the server's flags tell the page.

use axum::Json;
use clap::Args;
use serde::Serialize;
use utoipa::ToSchema;

use super::{ApiError, App, params::Params};

pub const ROUTE: &str = "/api/v1/settings";

#[derive(Args, Clone, Serialize, ToSchema)]
#[command(next_help_heading = "Page")]
pub struct Settings {
    /// Where the page's lines link to. `{path}`, `{file}`, `{line}`, `{build}` and any `{LABEL}` are filled in
    #[arg(long, env = "PROFILER_SOURCE_URL", value_name = "TEMPLATE", value_parser = parse_template)]
    source_url: Option<String>,
}

/// What is filled in comes from profiled programs, and must not choose the host.
fn parse_template(text: &str) -> Result<String, &'static str> {
    let rest = text.strip_prefix("https://").or(text.strip_prefix("http://"));
    let host = rest.and_then(|it| it.split_once('/')).map(|it| it.0);
    if host.is_some_and(|it| !it.is_empty() && !it.contains('{')) {
        Ok(text.to_owned())
    } else {
        Err("write it like https://git.example.com/{service_name}/blob/main/{path}#L{line}")
    }
}

/// The settings of the page.
#[utoipa::path(
    get, path = ROUTE, operation_id = "settings", tag = "Queries",
    responses((status = 200, description = "The settings", body = Settings)),
)]
pub async fn get(app: App, params: Params) -> Result<Json<Settings>, ApiError> {
    params.finish()?;
    Ok(Json(app.settings.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_a_web_address_with_a_fixed_host() {
        assert!(parse_template("https://git.example.com/{path}#L{line}").is_ok());
        for text in ["javascript:alert(1)//", "https://{file}/a", "https://a.com{path}", "/{path}"]
        {
            assert!(parse_template(text).is_err(), "{text}");
        }
    }
}
