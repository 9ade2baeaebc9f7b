//! A connection of the benchmark's own.

use anyhow::Result;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::runtime::{Builder, Runtime};

pub struct Session {
    connection: PgConnection,
    runtime: Runtime,
}

impl Session {
    pub fn open(url: &str) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Self { connection: runtime.block_on(PgConnection::connect(url))?, runtime })
    }

    pub fn run(&mut self, sql: &str) -> Result<()> {
        self.runtime.block_on(sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.connection))?;
        Ok(())
    }

    pub fn number(&mut self, sql: &str) -> Result<u64> {
        let query = sqlx::query_scalar::<_, i64>(AssertSqlSafe(format!("SELECT ({sql})::bigint")));
        Ok(self.runtime.block_on(query.fetch_one(&mut self.connection))?.try_into()?)
    }

    pub fn texts(&mut self, sql: &'static str) -> Result<Vec<String>> {
        Ok(self.runtime.block_on(sqlx::query_scalar(sql).fetch_all(&mut self.connection))?)
    }

    /// With their indexes and partitions.
    pub fn bytes_of(&mut self, tables: &str) -> Result<u64> {
        self.number(&format!(
            "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relname ~ '^({tables})(_[0-9]+)?$'"
        ))
    }

    pub fn copy(&mut self, statement: &str, data: &[u8]) -> Result<()> {
        self.runtime.block_on(async {
            let mut copy = self.connection.copy_in_raw(statement).await?;
            copy.send(data).await?;
            copy.finish().await?;
            Ok(())
        })
    }
}
