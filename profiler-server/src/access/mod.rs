//! Decides who may do what.

mod hosts;
mod keyring;

use std::{fmt, net::SocketAddr, path::PathBuf};

use anyhow::ensure;
use clap::{Args, builder::BoolishValueParser};
use profiler_service::metrics::Gauge;
use tracing::warn;

use self::{hosts::Hosts, keyring::Keyring};
use crate::scope::Scope;
use profiler_model::Selector;

/// What a token allows.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Role {
    /// Uploading.
    Ingest,
    /// Querying.
    Read,
    /// Everything.
    Admin,
}

/// What one line of a token file allows.
#[derive(Clone)]
struct Grant {
    role: Role,
    scope: Scope,
}

impl Grant {
    /// An upload may have any labels, so it takes a token without a selector.
    fn includes(&self, role: Role) -> bool {
        self.role == role
            || (self.role == Role::Admin && (role != Role::Ingest || self.scope.is_everything()))
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ingest => "ingest",
            Self::Read => "read",
            Self::Admin => "admin",
        })
    }
}

// A token that was given in place of its file must not show in `--help`.
#[derive(Args)]
#[command(next_help_heading = "Access")]
pub struct AccessFlags {
    /// File of the tokens that may upload, one a line. Or put them in the variable `PROFILER_INGEST_TOKEN`
    #[arg(long, env = "PROFILER_INGEST_TOKEN_FILE", value_name = "FILE", hide_env_values = true)]
    ingest_token_file: Option<PathBuf>,

    /// File of the tokens that may query, one a line. A selector after one limits what it sees. Or put them in the variable `PROFILER_READ_TOKEN`
    #[arg(long, env = "PROFILER_READ_TOKEN_FILE", value_name = "FILE", hide_env_values = true)]
    read_token_file: Option<PathBuf>,

    /// File of the tokens that may do everything, one a line. One with a selector captures and deletes only within it. Or put them in the variable `PROFILER_ADMIN_TOKEN`
    #[arg(long, env = "PROFILER_ADMIN_TOKEN_FILE", value_name = "FILE", hide_env_values = true)]
    admin_token_file: Option<PathBuf>,

    /// Without tokens, allow an address other than loopback. Whoever reaches it can read and upload profiles
    #[arg(long, env = "PROFILER_ALLOW_ANONYMOUS", value_parser = BoolishValueParser::new())]
    allow_anonymous: bool,

    /// Without tokens, a name besides localhost that requests may use for the server. Repeatable
    #[arg(long, env = "PROFILER_ALLOW_HOST", value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = hosts::parse_name)]
    allow_host: Vec<String>,
}

/// Why a request is refused.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error(
        "this needs {}; send it as `Authorization: Bearer TOKEN`, or as the password of Basic authentication with \
         any user name",
        Wanted(*.0)
    )]
    NoToken(Option<Role>),
    #[error("the token is not one of this server's; this needs {}", Wanted(*.0))]
    UnknownToken(Option<Role>),
    #[error("this needs {}, and the token has only the {held} role", Wanted(Some(*.needed)))]
    WrongRole { needed: Role, held: Role },
    #[error("an admin token with a selector cannot upload; use a token of the ingest role")]
    Confined,
    #[error(
        "this server has no tokens, so it does not answer to the name {0:?}, which another site's page could point \
         at it. Use localhost or an IP address, or start the server with --allow-host {0} or with tokens"
    )]
    UnknownHost(String),
}

struct Wanted(Option<Role>);

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            None => f.write_str("a token"),
            Some(Role::Admin) => f.write_str("a token of the admin role"),
            Some(role) => write!(f, "a token of the {role} role or the admin role"),
        }
    }
}

/// What a request says about itself.
pub struct Caller<'a> {
    pub token: Option<&'a [u8]>,
    /// The name that it used for the server, perhaps with a port.
    pub host: Option<&'a str>,
}

/// It is chosen at the start, so no change to a file can open a server that has tokens.
pub enum Access {
    Tokens(Keyring),
    /// Anyone may do anything, under these names.
    Named(Hosts),
    Anyone,
}

impl Access {
    /// Reads the tokens, and keeps following their files. `stale_files` counts those that cannot be read again.
    pub fn new(
        flags: &AccessFlags,
        listen: SocketAddr,
        stale_files: Gauge,
    ) -> anyhow::Result<Self> {
        let files = [&flags.ingest_token_file, &flags.read_token_file, &flags.admin_token_file];
        if let Some(keyring) = Keyring::follow(files.map(Option::as_deref), stale_files)? {
            if flags.allow_anonymous {
                warn!("--allow-anonymous has no effect, as tokens are set: requests need one");
            }
            return Ok(Self::Tokens(keyring));
        }
        let is_loopback = listen.ip().to_canonical().is_loopback();
        if !is_loopback {
            ensure!(
                flags.allow_anonymous,
                "--listen {listen} would let anyone who can reach it read and upload profiles. Give the server \
                 tokens with --ingest-token-file and --read-token-file, listen on 127.0.0.1, or pass \
                 --allow-anonymous if the network is trusted"
            );
            warn!(
                "there are no tokens: anyone who can reach {listen} can read and upload profiles"
            );
        }
        let checks_names = is_loopback || !flags.allow_host.is_empty();
        Ok(if checks_names { Self::Named(Hosts(flags.allow_host.clone())) } else { Self::Anyone })
    }

    /// Checks that the caller has the role, or with `None`, any role. Gives what it may see in that role.
    pub fn check(&self, caller: &Caller<'_>, needed: Option<Role>) -> Result<Scope, Denial> {
        match self {
            Self::Anyone => Ok(Scope::everything()),
            Self::Named(hosts) => {
                caller.host.map_or(Ok(()), |host| hosts.check(host)).map(|()| Scope::everything())
            }
            Self::Tokens(keyring) => {
                let grants = keyring.grants_of(caller.token.ok_or(Denial::NoToken(needed))?);
                let held = grants.first().ok_or(Denial::UnknownToken(needed))?.role;
                let needed = needed.unwrap_or(held);
                // A token that is in two files is held to the selectors of both.
                let both = |all, grant: &Grant| grant.scope.narrow(all);
                match grants.iter().find(|grant| grant.includes(needed)) {
                    Some(_) => Ok(Scope::of(grants.iter().fold(Selector::default(), both))),
                    None if held == Role::Admin => Err(Denial::Confined),
                    None => Err(Denial::WrongRole { needed, held }),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Config {
        #[arg(long)]
        listen: SocketAddr,
        #[command(flatten)]
        access: AccessFlags,
    }

    /// Nothing listens here, so addresses other than loopback can be tried.
    fn allows(flags: &str, host: &str, needed: Role) -> bool {
        let config = Config::parse_from(["profiler-server"].into_iter().chain(flags.split(' ')));
        let access = Access::new(&config.access, config.listen, Gauge::default()).unwrap();
        access.check(&Caller { token: Some(b"reader"), host: Some(host) }, Some(needed)).is_ok()
    }

    #[test]
    fn an_anonymous_server_takes_any_name_unless_it_is_on_loopback_or_given_some() {
        assert!(allows("--listen 0.0.0.0:1 --allow-anonymous", "a.test", Role::Admin));
        assert!(!allows("--listen [::1]:1 --allow-anonymous", "a.test", Role::Read));
        let named = "--listen 0.0.0.0:1 --allow-anonymous --allow-host b.test";
        assert!(allows(named, "b.test", Role::Read) && !allows(named, "a.test", Role::Read));
    }

    #[test]
    fn tokens_permit_any_address_and_name_and_only_their_own_role() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "reader").unwrap();
        let flags = format!("--listen 0.0.0.0:1 --read-token-file {}", file.path().display());
        let allowed =
            [Role::Ingest, Role::Read, Role::Admin].map(|it| allows(&flags, "a.test", it));
        assert_eq!(allowed, [false, true, false]);
    }
}
