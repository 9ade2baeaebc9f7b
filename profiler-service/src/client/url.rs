//! Addresses that users give, which may hold a password.

use std::ffi::OsStr;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command};
use reqwest::Url;

/// Appends `path` to the server's own, which a proxy in front of it may need.
pub fn join(server: &Url, path: &str) -> Url {
    let mut url = server.clone();
    let (path, query) =
        path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
    url.set_query(query.or(server.query()));
    url.set_path(&format!("{}{path}", server.path().trim_end_matches('/')));
    url
}

/// The URL without any login, for logs. A token may stand in the user's place.
pub fn redacted(url: &Url) -> Url {
    let mut url = url.clone();
    // Only URLs without a host refuse this.
    let _ = (url.set_password(None), url.set_username(""));
    url
}

/// Parses a flag's URL. Unlike clap's own, its error does not repeat the value.
#[derive(Clone)]
pub struct Parser;

impl TypedValueParser for Parser {
    type Value = Url;

    fn parse_ref(
        &self,
        command: &Command,
        flag: Option<&Arg>,
        value: &OsStr,
    ) -> Result<Url, clap::Error> {
        let url = value.to_str().and_then(|text| Url::parse(text).ok());
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host());
        url.ok_or_else(|| {
            let message = format!(
                "--{} takes a URL that starts with http:// or https://, such as http://127.0.0.1:7070, \
                 with any password percent-encoded",
                flag.and_then(Arg::get_long).unwrap_or_default()
            );
            command.clone().error(ErrorKind::ValueValidation, message)
        })
    }
}
