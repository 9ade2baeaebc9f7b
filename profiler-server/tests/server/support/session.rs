//! A connection of the test's own, to look behind the API and to hold a server still at a chosen statement.

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::runtime::{Builder, Runtime};

use super::{T0, hour, wait_until};

pub struct Session {
    connection: PgConnection,
    runtime: Runtime,
}

impl Session {
    pub fn open(url: &str) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        Self { connection: runtime.block_on(PgConnection::connect(url)).unwrap(), runtime }
    }

    pub fn run(&mut self, sql: &str) {
        self.runtime
            .block_on(sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.connection))
            .unwrap();
    }

    pub fn number(&mut self, sql: &str) -> i64 {
        let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT ({sql})::bigint")));
        self.runtime.block_on(query.fetch_one(&mut self.connection)).unwrap()
    }

    /// The rows of all tables together.
    pub fn rows(&mut self) -> i64 {
        let tables = [
            "batches",
            "chunks",
            "rollup_work",
            "owners",
            "series",
            "series_quotas",
            "frames",
            "stacks",
        ];
        tables.iter().map(|table| self.number(&format!("SELECT count(*) FROM {table}"))).sum()
    }

    /// Waits until no chunk from before `second` is in one of the first `stages` stages of the rollups.
    pub fn await_stages(&mut self, stages: u8, second: i64) {
        let left = format!(
            "SELECT count(*) FROM chunks WHERE stage < {stages} AND start_ns / 1000000000 < {second}"
        );
        wait_until("the rollups are done", || self.number(&left) == 0);
    }

    /// Waits until all from before the hour of [`T0`] is in every tier.
    pub fn await_rollups(&mut self) {
        self.await_stages(3, *T0 + hour());
    }

    /// Blocks every use of the table until [`release`](Self::release), once the first round of upkeep is over.
    pub fn hold(&mut self, table: &str) {
        let unswept = "SELECT count(*) FROM sweeps WHERE horizon_day = 0";
        wait_until("upkeep is done", || self.number(unswept) == 0);
        self.run(&format!("BEGIN; LOCK TABLE {table}"));
    }

    pub fn release(&mut self) {
        self.run("COMMIT");
    }

    /// Waits until a statement that starts like this is blocked, and returns its backend's process id.
    pub fn wait_for_blocked(&mut self, start: &str) -> i64 {
        let find = format!(
            "SELECT coalesce(max(pid), 0) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '{start}%'"
        );
        let mut pid = 0;
        wait_until(start, || {
            self.run("SELECT pg_stat_clear_snapshot()");
            pid = self.number(&find);
            pid != 0
        });
        pid
    }
}
