//! Sorts database failures by what the client should do about them.

use super::citus;

/// Why storage could not do its job.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    /// Trying again later can succeed.
    #[error(
        "the database is unavailable ({0}); try again, and check that Postgres is up and has disk space"
    )]
    Unavailable(String),
    /// Postgres cancelled the statement at its time limit.
    #[error("the database cancelled a statement that took too long")]
    TimedOut,
    /// A row's time has no partition.
    #[error("the partition for this time is being removed; try again")]
    NoPartition,
    /// A sequence has gone back.
    #[error("an id was handed out twice, as after a crash of a Citus coordinator; try again")]
    IdTaken,
    /// The retention removed a part of what a query was reading.
    #[error("the oldest samples in the range expired while they were being read; try again")]
    Expired,
    /// A query would hold more series than it may.
    #[error(
        "the query matches more than {0} series (--max-query-series); narrow its selector or its time range"
    )]
    TooManySeries(usize),
    /// What was read is not what this build writes.
    #[error("the stored data cannot be read: {0}")]
    Unreadable(String),
    /// The server cannot work with this database at all.
    #[error("{0}")]
    Unfit(String),
    /// Anything else.
    #[error("the database refused a statement: {0}")]
    Refused(String),
}

impl From<sqlx::Error> for StorageError {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error;
        match &error {
            Error::PoolTimedOut => {
                Self::Unavailable("no connection could be made, or none became free".to_owned())
            }
            Error::Io(_) | Error::Tls(_) | Error::Protocol(_) | Error::PoolClosed => {
                Self::Unavailable(error.to_string())
            }
            Error::Database(cause) => {
                let (code, message) =
                    (cause.code().unwrap_or_default(), cause.message().to_owned());
                // Connection, transaction state (a read-only standby), authorization, missing database, rollback,
                // resources, a lock that was not to be had, shutdown, and I/O.
                let passing = ["08", "25", "28", "3D", "40", "53", "55P03", "57", "58"];
                match &*code {
                    "57014" => Self::TimedOut,
                    // A check violation, and the schema's only checks are its partitions' bounds.
                    "23514" => Self::NoPartition,
                    // Every other key is written with `ON CONFLICT`, or under a lock.
                    "23505" => Self::IdTaken,
                    "XX000" if citus::is_about_a_worker(&message) => Self::Unavailable(message),
                    _ if passing.iter().any(|class| code.starts_with(class)) => {
                        Self::Unavailable(message)
                    }
                    _ => Self::Refused(message),
                }
            }
            _ => Self::Refused(error.to_string()),
        }
    }
}

impl StorageError {
    /// Gives up on `work` after `limit`. A node that vanishes in the middle of a statement never answers it.
    pub async fn after<T>(
        limit: std::time::Duration,
        work: impl Future<Output = Result<T, Self>>,
    ) -> Result<T, Self> {
        let late = |_| Self::Unavailable("it does not answer in time".to_owned());
        tokio::time::timeout(limit, work).await.map_err(late)?
    }

    pub fn damaged(what: &str) -> Self {
        Self::Unreadable(format!("{what} is damaged; restore the database from a backup"))
    }

    pub fn newer(what: impl std::fmt::Display) -> Self {
        Self::Unreadable(format!("a newer server wrote {what}; upgrade this one"))
    }
}
