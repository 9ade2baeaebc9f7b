//! `GET /` and `/assets/…`: the page in `web/`, as the build script embedded it.
//!
//! The files hold no data, so anyone may have them. The page asks for a token when the API does.

use axum::{
    extract::RawPathParams,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};

use super::ApiError;

pub const ASSET: &str = "/assets/{name}";

/// Nothing inline, nothing from another host, and no way for a script to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const FOREVER: &str = "public, max-age=31536000, immutable";
const ASK_AGAIN: &str = "no-cache";

struct File {
    name: &'static str,
    plain: &'static [u8],
    gzipped: &'static [u8],
}

/// Empty if the page was left out.
static FILES: &[File] = include!(concat!(env!("OUT_DIR"), "/page.rs"));

pub async fn index(headers: HeaderMap) -> Result<Response, ApiError> {
    serve(FILES, "index.html", &headers)
}

pub async fn asset(path: RawPathParams, headers: HeaderMap) -> Result<Response, ApiError> {
    let name = path.iter().next().map_or("", |(_, name)| name);
    serve(FILES, &format!("assets/{name}"), &headers)
}

fn serve(files: &[File], name: &str, headers: &HeaderMap) -> Result<Response, ApiError> {
    let Some(file) = files.iter().find(|file| file.name == name) else {
        let message = if files.is_empty() {
            "this server was built with PROFILER_NO_PAGE, so it has only the API; /api/openapi.json lists the routes"
        } else {
            "this version of the page has no such file; reload the page"
        };
        return Err(ApiError::new(StatusCode::NOT_FOUND, message));
    };
    // What Vite makes has a hash of its contents in its name.
    let (content_type, caching) = match name.rsplit_once('.').map(|(_, ending)| ending) {
        Some("html") => ("text/html; charset=utf-8", ASK_AGAIN),
        Some("js") => ("text/javascript; charset=utf-8", FOREVER),
        Some("css") => ("text/css; charset=utf-8", FOREVER),
        Some("svg") => ("image/svg+xml", FOREVER),
        _ => ("text/plain; charset=utf-8", ASK_AGAIN),
    };
    let head = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, caching),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
        (header::VARY, "accept-encoding"),
    ];
    Ok(if headers.get(header::ACCEPT_ENCODING).is_some_and(takes_gzip) {
        (head, [(header::CONTENT_ENCODING, "gzip")], file.gzipped).into_response()
    } else {
        (head, file.plain).into_response()
    })
}

fn takes_gzip(encodings: &HeaderValue) -> bool {
    encodings.to_str().unwrap_or_default().split(',').any(|choice| {
        let (name, weight) = choice.split_once(';').unwrap_or((choice, "q=1"));
        let weight = weight.trim().strip_prefix("q=").and_then(|it| it.parse::<f32>().ok());
        name.trim().eq_ignore_ascii_case("gzip") && weight.is_some_and(|weight| weight > 0.0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_without_the_page_says_why() {
        let error = serve(&[], "index.html", &HeaderMap::new()).unwrap_err();
        assert_eq!(error.status, StatusCode::NOT_FOUND);
        assert!(error.message.contains("PROFILER_NO_PAGE"), "{error:?}");
    }

    #[test]
    fn gzip_is_sent_only_to_those_who_take_it() {
        let takes = |text| takes_gzip(&HeaderValue::from_static(text));
        assert!(takes("gzip") && takes("br, GZIP; q=0.5, zstd"));
        assert!(!takes("identity") && !takes("gzip;q=0, br") && !takes(""));
    }
}
