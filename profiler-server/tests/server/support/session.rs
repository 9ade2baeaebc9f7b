//! A connection of the test's own, to look behind the API and to hold a server still at a chosen statement.

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::runtime::{Builder, Runtime};

use super::{T0, hour, wait_until};

const OF_SAMPLES: &str = "batches chunks rollup_work owners series series_quotas frames stacks sweeps windows \
                          rollups_5m rollups_1h cumulative_profiles";

fn tables_in(sql: &str) -> impl Iterator<Item = &'static str> {
    OF_SAMPLES
        .split(' ')
        .filter(|table| sql.split([' ', '\n', '(', ')', ';']).any(|word| word == *table))
}

pub struct Session {
    connection: PgConnection,
    runtime: Runtime,
}

impl Session {
    pub fn open(url: &str) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        Self { connection: runtime.block_on(PgConnection::connect(url)).unwrap(), runtime }
    }

    /// SQL that names a table of samples is run in each shard.
    pub fn run(&mut self, sql: &str) {
        let schemas = self.schemas_for(sql);
        for schema in &schemas {
            self.run_once(&format!("SET search_path = {schema}, public"));
            // Citus takes most statements only one at a time.
            let statements: Vec<_> =
                if sql.contains("FUNCTION") { vec![sql] } else { sql.split("; ").collect() };
            for statement in statements {
                self.run_once(statement);
            }
            self.run_once("RESET search_path");
        }
        if schemas.is_empty() {
            self.run_once(sql);
        }
    }

    /// A table of samples has the rows of all shards.
    #[track_caller]
    pub fn number(&mut self, sql: &str) -> i64 {
        let schemas = self.schemas_for(sql);
        let unions = tables_in(sql).filter(|_| !schemas.is_empty()).map(|table| {
            let parts: Vec<_> =
                schemas.iter().map(|it| format!("SELECT * FROM {it}.{table}")).collect();
            format!("{table} AS ({})", parts.join(" UNION ALL "))
        });
        let unions = unions.collect::<Vec<_>>().join(", ");
        let with = if unions.is_empty() { "" } else { "WITH" };
        let query =
            sqlx::query_scalar(AssertSqlSafe(format!("{with} {unions} SELECT ({sql})::bigint")));
        self.runtime.block_on(query.fetch_one(&mut self.connection)).unwrap()
    }

    fn run_once(&mut self, sql: &str) {
        self.runtime
            .block_on(sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.connection))
            .unwrap();
    }

    /// None if the SQL names no table of samples, or those are all in `public`.
    fn schemas_for(&mut self, sql: &str) -> Vec<String> {
        if tables_in(sql).next().is_none() {
            return Vec::new();
        }
        let select = "SELECT relnamespace::regnamespace::text FROM pg_class WHERE relname = 'rollup_work' ORDER BY 1";
        let select = sqlx::query_scalar::<_, String>(select).fetch_all(&mut self.connection);
        Some(self.runtime.block_on(select).unwrap())
            .filter(|all| all != &["public"])
            .unwrap_or_default()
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
        let on_workers = if self.number("SELECT count(to_regclass('citus_lock_waits'))") > 0 {
            "OR pid IN (SELECT citus_pid_for_gpid(waiting_gpid) FROM citus_lock_waits)"
        } else {
            ""
        };
        let find = format!(
            "SELECT coalesce(max(pid), 0) FROM pg_stat_activity WHERE (wait_event_type = 'Lock' {on_workers}) AND query LIKE '{start}%'"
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
