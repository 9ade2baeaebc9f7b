//! The tokens of every role, kept in step with their files.

use std::{
    path::Path,
    sync::{Arc, PoisonError, RwLock},
    thread,
    time::Duration,
};

use profiler_service::{
    metrics::{self, Gauge},
    token::{Setting, TokenSource},
};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tracing::{info, warn};

use super::{Grant, Role};
use crate::scope::Scope;

const SETTINGS: [(Role, Setting); 3] = [
    (
        Role::Ingest,
        Setting {
            flag: "--ingest-token-file",
            variable: "PROFILER_INGEST_TOKEN",
            takes_selectors: false,
        },
    ),
    (
        Role::Read,
        Setting {
            flag: "--read-token-file",
            variable: "PROFILER_READ_TOKEN",
            takes_selectors: true,
        },
    ),
    (
        Role::Admin,
        Setting {
            flag: "--admin-token-file",
            variable: "PROFILER_ADMIN_TOKEN",
            takes_selectors: true,
        },
    ),
];
/// Files are read and not watched, as Kubernetes swaps a link above them, and editors replace them.
const REFRESH: Duration = Duration::from_secs(1);
const SHORT_TOKEN: usize = 16;

/// Digests are all as long, so comparing them gives away neither a token's length nor a prefix.
type Key = (Grant, [u8; 32]);

pub struct Keyring(Arc<RwLock<Vec<Key>>>);

impl Keyring {
    /// Takes the files of ingest, read and admin. Gives `None` if no role has tokens.
    pub(super) fn follow(
        files: [Option<&Path>; 3],
        stale_files: Gauge,
    ) -> anyhow::Result<Option<Self>> {
        let mut sources = Vec::new();
        for ((role, setting), file) in SETTINGS.into_iter().zip(files) {
            sources.extend(TokenSource::open(setting, file)?.map(|source| (role, source)));
        }
        if sources.is_empty() {
            return Ok(None);
        }
        report(&sources);
        let keyring = Arc::new(RwLock::new(keys(&sources)));
        let followed = Arc::downgrade(&keyring);
        thread::Builder::new().name("tokens".to_owned()).spawn(move || {
            while let Some(keyring) = followed.upgrade() {
                thread::sleep(REFRESH);
                for (_, source) in &mut sources {
                    source.refresh();
                }
                *keyring.write().unwrap_or_else(PoisonError::into_inner) = keys(&sources);
                metrics::set(&stale_files, sources.iter().filter(|(_, it)| it.is_stale()).count());
            }
        })?;
        Ok(Some(Self(keyring)))
    }

    /// Compares with every key, each in constant time.
    pub(super) fn grants_of(&self, token: &[u8]) -> Vec<Grant> {
        let digest: [u8; 32] = Sha256::digest(token).into();
        let keys = self.0.read().unwrap_or_else(PoisonError::into_inner);
        keys.iter()
            .filter(|(_, key)| key.ct_eq(&digest).into())
            .map(|(grant, _)| grant.clone())
            .collect()
    }
}

fn keys(sources: &[(Role, TokenSource)]) -> Vec<Key> {
    let keys = sources.iter().flat_map(|(role, source)| {
        source.tokens().iter().map(|token| {
            let scope = Scope::of(token.selector().cloned().unwrap_or_default());
            (Grant { role: *role, scope }, Sha256::digest(token.expose()).into())
        })
    });
    keys.collect()
}

fn report(sources: &[(Role, TokenSource)]) {
    let tokens = |role| {
        let source = sources.iter().find(|(held, _)| *held == role);
        source.map_or(&[][..], |(_, source)| source.tokens())
    };
    let counts = SETTINGS.map(|(role, _)| format!("{} for {role}", tokens(role).len()));
    info!("requests need a token; there are {}", counts.join(", "));
    for (role, Setting { flag, variable, .. }) in SETTINGS {
        if tokens(role).is_empty() && role != Role::Admin {
            let who = if tokens(Role::Admin).is_empty() { "nobody" } else { "only admin" };
            warn!(
                "there is no {role} token, so {who} can {role}; give one with {flag} or {variable}"
            );
        }
        if tokens(role).iter().any(|token| token.expose().len() < SHORT_TOKEN) {
            warn!(
                "a token for {role} is short enough to be guessed; `openssl rand -hex 32` makes a good one"
            );
        }
    }
}
