//! Finds out whether a pooler such as `PgBouncer` stands before Postgres, and in which mode.
//!
//! It prepares no statement, since that is one of the things that may not work.

use sqlx::{Connection, PgConnection, Row};

use super::Database;

/// A pooler that hands out its idle connections in turn gives itself away in the second round.
const ROUNDS: usize = 4;

/// How long a client keeps one of Postgres's backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// There is no pooler.
    None,
    Session,
    Transaction,
    Statement,
}

impl Pooling {
    pub async fn of(database: &Database, connection: &mut PgConnection) -> sqlx::Result<Self> {
        // The driver asks for these as it connects. A pooler's backends began without them.
        let is_direct = "SELECT bool_and(source = 'client') FROM pg_settings WHERE name IN ('DateStyle', 'TimeZone')";
        if sqlx::raw_sql(is_direct).fetch_one(&mut *connection).await?.try_get(0)? {
            return Ok(Self::None);
        }
        let (own, mut other) = (backend(connection).await?, database.connect().await?);
        for _ in 0..ROUNDS {
            match sqlx::raw_sql("BEGIN").execute(&mut other).await {
                Err(error) if error.to_string().contains("statement pooling") => {
                    return Ok(Self::Statement);
                }
                done => done?,
            };
            let is_shared = backend(&mut other).await? == own || backend(connection).await? != own;
            sqlx::raw_sql("COMMIT").execute(&mut other).await?;
            if is_shared {
                return Ok(Self::Transaction);
            }
        }
        other.close().await?;
        Ok(Self::Session)
    }

    /// Why the server cannot work in this mode.
    pub fn objection(self) -> Option<String> {
        let mode = match self {
            Self::None | Self::Session => return None,
            Self::Transaction => "transaction",
            Self::Statement => "statement",
        };
        Some(format!(
            "it is behind a pooler in {mode} mode, and the server needs its sessions' locks and prepared \
             statements. Set pool_mode = session for this database, or connect to Postgres itself"
        ))
    }
}

async fn backend(connection: &mut PgConnection) -> sqlx::Result<i32> {
    sqlx::raw_sql("SELECT pg_backend_pid()").fetch_one(connection).await?.try_get(0)
}
