//! Who Postgres runs as. It refuses to run as root.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, ensure};
use tokio::process::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    /// The server's own user.
    Same,
    /// The server is root, and Postgres is this user.
    Other { uid: u32, gid: u32 },
}

impl Account {
    /// Root uses the owner of an existing cluster, else the user `postgres`, else `nobody`.
    pub fn for_cluster(cluster: &Path) -> anyhow::Result<Self> {
        let me = rustix::process::geteuid();
        let shown = cluster.display();
        match fs::metadata(cluster) {
            Ok(folder) if me.is_root() => {
                ensure!(
                    folder.uid() != 0,
                    "Postgres cannot run as root, who owns {shown}. Run: chown -R postgres: {shown}"
                );
                Ok(Self::Other { uid: folder.uid(), gid: folder.gid() })
            }
            Ok(folder) => {
                let owner = folder.uid();
                ensure!(
                    owner == me.as_raw(),
                    "{shown} belongs to user {owner}. Run the server as that user or as root, or choose another --data-dir"
                );
                Ok(Self::Same)
            }
            Err(_) if me.is_root() => {
                let users = fs::read_to_string("/etc/passwd").unwrap_or_default();
                ["postgres", "nobody"].into_iter().find_map(|name| Self::named(&users, name)).context(
                    "Postgres cannot run as root, and there is no user postgres or nobody to run it as. \
                     Add one (useradd --system postgres), or run the server as another user",
                )
            }
            Err(_) => Ok(Self::Same),
        }
    }

    fn named(passwd: &str, name: &str) -> Option<Self> {
        let mut fields =
            passwd.lines().find(|line| line.split(':').next() == Some(name))?.split(':').skip(2);
        Some(Self::Other { uid: fields.next()?.parse().ok()?, gid: fields.next()?.parse().ok()? })
    }

    /// Makes the account the owner of a file or folder.
    pub fn give(self, path: &Path) -> std::io::Result<()> {
        match self {
            Self::Same => Ok(()),
            Self::Other { uid, gid } => std::os::unix::fs::chown(path, Some(uid), Some(gid)),
        }
    }

    /// A command that runs as the account, unaffected by the user's own Postgres settings and language.
    ///
    /// It gets a process group of its own, so that Ctrl-C reaches only the server, which stops things in order.
    pub fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir("/").stdin(std::process::Stdio::null()).process_group(0);
        let inherited = ["PATH", "LD_LIBRARY_PATH"]
            .into_iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)));
        command.env_clear().envs(inherited).env("LC_ALL", "C");
        if let Self::Other { uid, gid } = self {
            command.uid(uid).gid(gid);
        }
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_are_found_by_their_whole_name() {
        let passwd = "postgres2:x:1:2::/:/bin/sh\npostgres:x:101:104:Administrator,,,:/var/lib/postgresql:/bin/bash\n";
        assert_eq!(Account::named(passwd, "postgres"), Some(Account::Other { uid: 101, gid: 104 }));
        assert_eq!(Account::named(passwd, "nobody"), None);
    }
}
