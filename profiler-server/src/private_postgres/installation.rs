//! Finds the Postgres binaries. Distributions keep them in versioned folders that are not on `PATH`.

use std::{
    env,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};

use super::account::Account;
use crate::postgres::OLDEST_POSTGRES;

/// A folder, and how the names of its Postgres subfolders start: Debian, the PGDG RPMs, SUSE, and source builds.
const HOMES: [(&str, &str); 4] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/usr/lib", "postgresql"),
    ("/usr/local", "pgsql"),
];

pub struct Installation {
    pub folder: PathBuf,
    pub major: u32,
}

impl Installation {
    /// The installation of version `needed`, or the newest if any will do. With `only`, no other folder is searched.
    pub async fn find(
        only: Option<&Path>,
        needed: Option<u32>,
        account: Account,
    ) -> anyhow::Result<Self> {
        let folders = only.map_or_else(usual_folders, |folder| vec![folder.to_owned()]);
        let mut best: Option<Self> = None;
        let mut passed_over = String::new();
        for folder in folders.iter().filter_map(|folder| folder.canonicalize().ok()) {
            if !["initdb", "postgres"].iter().all(|program| folder.join(program).is_file()) {
                continue;
            }
            match major_version(&folder, account).await {
                Ok(major) if needed.map_or(major >= OLDEST_POSTGRES, |needed| needed == major) => {
                    if best.as_ref().is_none_or(|best| best.major < major) {
                        best = Some(Self { folder, major });
                    }
                }
                Ok(major) => write!(passed_over, "\n{} has version {major}.", folder.display())?,
                Err(error) => {
                    write!(passed_over, "\n{} cannot be used: {error:#}.", folder.display())?;
                }
            }
        }
        if let Some(best) = best {
            return Ok(best);
        }
        let (wanted, package) = match needed {
            Some(major) => (
                format!("Postgres {major}, which made the database in --data-dir,"),
                format!("-{major}"),
            ),
            None => (format!("Postgres {OLDEST_POSTGRES} or later"), String::new()),
        };
        let place = only.map_or_else(
            || "on PATH or in the usual folders".to_owned(),
            |only| format!("in {}", only.display()),
        );
        bail!(
            "{wanted} was not found {place}.{passed_over}\n\
             Install it (Debian and Ubuntu: sudo apt-get install postgresql{package}; Fedora: sudo dnf install \
             postgresql-server), name the folder of its initdb with --postgres-bin, or use a running Postgres with \
             --database-url"
        )
    }
}

fn usual_folders() -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> =
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    for (home, start) in HOMES {
        let entries = fs::read_dir(home).into_iter().flatten().flatten();
        let versions =
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
        folders.extend(versions.map(|entry| entry.path().join("bin")));
    }
    folders
}

/// Asks as the account that will run it, which may be unable to reach binaries in root's home folder.
async fn major_version(folder: &Path, account: Account) -> anyhow::Result<u32> {
    let output = account.command(&folder.join("postgres")).arg("--version").output().await;
    let output = output.context(match account {
        Account::Same => "its postgres does not run".to_owned(),
        Account::Other { uid, .. } => {
            format!("user {uid}, who runs Postgres in root's place, cannot run it")
        }
    })?;
    parse_major(&String::from_utf8_lossy(&output.stdout)).context("its postgres reports no version")
}

fn parse_major(version: &str) -> Option<u32> {
    version.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_major_version_is_the_first_number() {
        assert_eq!(parse_major("postgres (PostgreSQL) 15.14 (Debian 15.14-0+deb12u1)\n"), Some(15));
        assert_eq!(parse_major("postgres (PostgreSQL) 18beta1\n"), Some(18));
        assert_eq!(parse_major(""), None);
    }
}
