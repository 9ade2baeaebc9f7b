//! Requests to the server, from agents and from the command line. They go only to the addresses that the user gives.

mod answer;
pub mod url;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder, Method, RequestBuilder, Response, Url};
use rustls::pki_types::CertificateDer;

pub use self::answer::{Failure, Rejection};
use crate::pem;
use crate::token::{Setting, Token, TokenSource};

/// It may be given the server's own file, and then sends the first token.
const TOKEN: Setting =
    Setting { flag: "--token-file", variable: "PROFILER_TOKEN", takes_selectors: true };
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How to reach the server.
#[derive(Args)]
pub struct ServerFlags {
    /// The server's address, such as `http://127.0.0.1:7070`, with any path prefix. Repeatable: the next is tried when one fails.
    #[arg(long, env = "PROFILER_SERVER", hide_env_values = true, value_name = "URL")]
    #[arg(required = true, value_delimiter = ',', value_parser = url::Parser)]
    server: Vec<Url>,
    /// A file with the token, read again for each request. Or put the token itself in the variable `PROFILER_TOKEN`.
    #[arg(long, env = "PROFILER_TOKEN_FILE", hide_env_values = true, value_name = "FILE")]
    token_file: Option<OsString>,
    /// The certificates, in PEM, of the authorities to trust for https, in place of the system's.
    #[arg(long, env = "PROFILER_CA_FILE", value_name = "FILE")]
    ca_file: Option<OsString>,
}

/// Replicas of one server. Requests stay with the one that answered last.
pub struct Servers {
    urls: Vec<Url>,
    current: AtomicUsize,
    clients: Mutex<Clients>,
    ca_file: Option<PathBuf>,
    tokens: Option<Mutex<TokenSource>>,
    role: &'static str,
}

/// A client for each address, and the authorities that they trust.
struct Clients(Vec<Client>, Option<Vec<CertificateDer<'static>>>);

/// The settings of any client for this address.
pub fn builder(server: &Url) -> ClientBuilder {
    pem::choose_cryptography();
    let builder = Client::builder()
        .user_agent(concat!("cluster-profiler/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT);
    // A minimal image has no certificates, and loading them would fail. A proxy that a cluster puts in every pod's
    // environment would see the token.
    if server.scheme() == "http" { builder.tls_certs_only([]).no_proxy() } else { builder }
}

impl Clients {
    fn new(urls: &[Url], authorities: Option<Vec<CertificateDer<'static>>>) -> Result<Self> {
        let client = |url| {
            // A redirect would hand the token on, or turn an upload into a GET whose 200 loses the batch.
            let builder = builder(url).redirect(Policy::none());
            let Some(authorities) = &authorities else {
                let remedy =
                    "cannot set up HTTPS: install the system's CA certificates, or give --ca-file";
                return builder.build().context(remedy);
            };
            let trusted: Result<Vec<_>, _> =
                authorities.iter().map(|it| Certificate::from_der(it)).collect();
            builder
                .tls_certs_only(trusted?)
                .build()
                .context("--ca-file holds a certificate that is not valid")
        };
        Ok(Self(urls.iter().map(client).collect::<Result<_>>()?, authorities))
    }
}

impl Servers {
    /// `role` is the one that the token needs.
    pub fn new(flags: ServerFlags, role: &'static str) -> Result<Self> {
        let ServerFlags { server: urls, token_file, ca_file } = flags;
        let tokens = TokenSource::open(TOKEN, token_file.as_deref().map(Path::new))?;
        ensure!(
            tokens.is_none()
                || urls.iter().all(|url| url.username().is_empty() && url.password().is_none()),
            "--server holds a user or a password, and a token is given too; a request can carry only one"
        );
        let ca_file = ca_file.filter(|file| !file.is_empty()).map(PathBuf::from);
        ensure!(
            ca_file.is_none() || urls.iter().all(|url| url.scheme() == "https"),
            "--ca-file is given, but --server has an http:// address, which would not be encrypted; write https://"
        );
        let authorities =
            ca_file.as_deref().map(|file| pem::certificates("--ca-file", file)).transpose()?;
        Ok(Self {
            clients: Mutex::new(Clients::new(&urls, authorities)?),
            urls,
            current: AtomicUsize::new(0),
            ca_file,
            tokens: tokens.map(Mutex::new),
            role,
        })
    }

    /// The addresses, for a log.
    pub fn describe(&self) -> String {
        self.urls.iter().map(|it| url::redacted(it).to_string()).collect::<Vec<_>>().join(" or ")
    }

    /// The address of this path on the server that answered last, without any login.
    pub fn link(&self, path: &str) -> Url {
        url::join(&url::redacted(&self.urls[self.current.load(Ordering::Relaxed)]), path)
    }

    /// Tries each server once, until one gives an answer that another would not better. Only a success is `Ok`.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let attempt = |index| self.send_to(index, method.clone(), path, &prepare);
        self.in_turn(attempt, is_lasting).await.map_err(|rejection| rejection.failure)
    }

    /// The same, where a success counts only if `read` understands its body. A login or maintenance page in the
    /// server's place may answer 200 too.
    pub async fn ask<T>(
        &self,
        method: Method,
        path: &str,
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T, Failure> {
        let attempt = |index| self.ask_at(index, method.clone(), path, &prepare, &read);
        self.in_turn(attempt, is_lasting).await.map_err(|rejection| rejection.failure)
    }

    /// Like [`Servers::ask`], for a POST whose caller knows best which answers another server would not better.
    pub async fn deliver<T>(
        &self,
        path: &str,
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
        read: impl Fn(&[u8]) -> Option<T>,
        is_final: impl Fn(&Rejection) -> bool,
    ) -> Result<T, Rejection> {
        let attempt = |index| self.ask_at(index, Method::POST, path, &prepare, &read);
        self.in_turn(attempt, |it| is_final(it) || matches!(it.failure, Failure::Denied(_))).await
    }

    /// If all fail, an answer about the request itself tells most. Else the longest pause that any has asked for holds.
    async fn in_turn<T, F: Future<Output = Result<T, Rejection>>>(
        &self,
        attempt: impl Fn(usize) -> F,
        is_final: impl Fn(&Rejection) -> bool,
    ) -> Result<T, Rejection> {
        let first = self.current.load(Ordering::Relaxed);
        let (mut index, mut longest, mut telling) = (first, None, None);
        loop {
            let mut rejection = match attempt(index).await {
                Err(rejection) if !is_final(&rejection) => rejection,
                outcome => return outcome,
            };
            longest = longest.max(rejection.failure.retry_after());
            index = (index + 1) % self.urls.len();
            // At once, so that a request that is cancelled in a second wait for this server does not start there again.
            self.current.store(index, Ordering::Relaxed);
            if index == first {
                if let Failure::Passing { retry_after, .. } = &mut rejection.failure {
                    *retry_after = longest;
                }
                return Err(telling.unwrap_or(rejection));
            }
            tracing::warn!("{}. Trying {}", rejection.failure, url::redacted(&self.urls[index]));
            if rejection.is_about_request() {
                telling = Some(rejection);
            }
        }
    }

    async fn ask_at<T>(
        &self,
        index: usize,
        method: Method,
        path: &str,
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T, Rejection> {
        let response = self.send_to(index, method, path, prepare).await?;
        Ok(answer::understand(response, &url::join(&self.urls[index], path), read).await?)
    }

    async fn send_to(
        &self,
        index: usize,
        method: Method,
        path: &str,
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Rejection> {
        let (url, token) = (url::join(&self.urls[index], path), self.token());
        let client = self.clients.lock().unwrap_or_else(PoisonError::into_inner).0[index].clone();
        let mut request = prepare(client.request(method, url.clone()));
        if let Some(token) = &token {
            request = request.bearer_auth(token.expose());
        }
        match request.send().await {
            Ok(response) if response.status().is_success() => Ok(response),
            Ok(response) => {
                Err(Rejection::of_answer(response, &url, token.as_ref(), self.role).await)
            }
            Err(error) => {
                self.reread_authorities();
                Err(Failure::of_silence(error, &url).into())
            }
        }
    }

    /// The first of the tokens, as they are now.
    fn token(&self) -> Option<Token> {
        let mut source = self.tokens.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        source.refresh();
        source.tokens().first().cloned()
    }

    /// The server may have moved to a new authority. While the file is unusable, the old ones stay.
    fn reread_authorities(&self) {
        let Some(file) = &self.ca_file else { return };
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        let changed = pem::certificates("--ca-file", file).and_then(|found| {
            (clients.1.as_ref() != Some(&found))
                .then(|| Clients::new(&self.urls, Some(found)))
                .transpose()
        });
        match changed {
            Ok(None) => {}
            Ok(Some(new)) => {
                tracing::info!("read --ca-file {} again", file.display());
                *clients = new;
            }
            Err(error) => {
                tracing::error!("{error:#}. The authorities that were read before stay in use");
            }
        }
    }
}

fn is_lasting(rejection: &Rejection) -> bool {
    !matches!(rejection.failure, Failure::Passing { .. })
}
