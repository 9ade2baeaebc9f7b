//! Makes the shards that are missing, and brings each one's tables up to date.

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{Flavor, Result, Shard, Shards, StorageError, citus, locks};

/// A shard's version is the number of these that it has. A released one is never edited.
pub const MIGRATIONS: [&str; 2] = [
    include_str!("../../../migrations/0001_dictionary_and_chunks.sql"),
    include_str!("../../../migrations/shards/0002_pieces_imports_and_lines.sql"),
];
/// Each shard repeats the common stacks, and costs every query some statements. With two for each worker, the workers
/// can be doubled.
const SHARDS_PER_WORKER: u16 = 2;
/// A shard's tables, without their partitions.
const TABLES: &str = "owners|series|frames|stacks|sweeps|series_quotas|chunks|rollup_work|cumulative_profiles|dictionary_purges|deleted_tasks";
const PARTITIONED: &str = "batches|windows|rollups_5m|rollups_1h";

/// Each step is a transaction, so a start that is cut short goes on from there. The lock lasts as long as the connection.
pub async fn set_up(
    connection: &mut PgConnection,
    flavor: Flavor,
    wanted: Option<u16>,
) -> Result<()> {
    run(connection, format!("SELECT pg_advisory_lock({})", locks::SHARDS)).await?;
    let workers = if flavor == Flavor::Citus { citus::prepare(connection).await? } else { 0 };
    let shards = Shards::read(connection).await?;
    for shard in shards.iter() {
        let mut transaction = connection.begin().await?;
        migrate(&mut transaction, shard).await?;
        transaction.commit().await?;
    }
    if workers > 0 {
        if shards.at_home().is_some() {
            leave_home(connection, &shards[0]).await?;
        }
        for shard in Shards::read(connection).await?.iter() {
            if !citus::is_distributed(connection, shard).await? {
                tracing::info!("moving the shard {} to a worker of Citus", shard.schema);
                let mut transaction = connection.begin().await?;
                pause_writes(&mut transaction).await?;
                citus::distribute(&mut transaction, shard).await?;
                transaction.commit().await?;
            }
        }
    }
    let wanted = wanted.unwrap_or(workers.saturating_mul(SHARDS_PER_WORKER));
    if usize::from(wanted) > shards.len() {
        tracing::info!("spreading new samples over {wanted} shards");
        add(connection, wanted, workers > 0).await?;
    }
    Ok(())
}

async fn pause_writes(transaction: &mut PgConnection) -> Result<()> {
    run(transaction, format!("SELECT pg_advisory_xact_lock({})", locks::DICTIONARY)).await
}

async fn migrate(connection: &mut PgConnection, shard: &Shard) -> Result<()> {
    let pending = MIGRATIONS.get(usize::from(shard.version.unsigned_abs())..);
    let pending = pending
        .ok_or_else(|| StorageError::newer(format_args!("version {} of a shard", shard.version)))?;
    let (home, number): (String, _) =
        (sqlx::query_scalar("SHOW search_path").fetch_one(&mut *connection).await?, shard.number);
    shard.enter(connection).await?;
    for (version, statements) in (shard.version + 1..).zip(pending) {
        // Citus sends a statement's text on to the workers, and in a block each statement has its own.
        run(connection, format!("DO $migration$ BEGIN\n{statements}\nEND $migration$")).await?;
        if version == 1 {
            // All shards share those at home.
            run(connection, "DROP TABLE tiers; DROP SEQUENCE write_ids".to_owned()).await?;
        }
        run(connection, format!("UPDATE shards SET version = {version} WHERE number = {number}"))
            .await?;
    }
    sqlx::query("SELECT set_config('search_path', $1, true)")
        .bind(home)
        .execute(connection)
        .await?;
    Ok(())
}

/// The new shards take only batches that start after every one that is stored. Writes pause until they see them.
async fn add(connection: &mut PgConnection, wanted: u16, has_workers: bool) -> Result<()> {
    let mut transaction = connection.begin().await?;
    let shards = Shards::read(&mut transaction).await?;
    for number in shards.len()..wanted.into() {
        let (name, quoted) = new_schema(&mut transaction, number).await?;
        run(&mut transaction, format!("CREATE SCHEMA {quoted}")).await?;
        let insert = format!("INSERT INTO shards VALUES ({number}, $1, 0, 0)");
        sqlx::query(AssertSqlSafe(insert)).bind(name).execute(&mut *transaction).await?;
    }
    for shard in &Shards::read(&mut transaction).await?[shards.len()..] {
        migrate(&mut transaction, shard).await?;
        if has_workers {
            citus::distribute(&mut transaction, shard).await?;
        }
    }

    pause_writes(&mut transaction).await?;
    let mut since = 0;
    for Shard { schema, since_ns, .. } in shards.iter() {
        // Cumulative files stay with the shards that have been there from the start.
        let select = format!(
            "SELECT coalesce(max(start_ns) + 1, EXISTS (SELECT FROM {schema}.cumulative_profiles)::int) FROM {schema}.batches"
        );
        let unused: i64 =
            sqlx::query_scalar(AssertSqlSafe(select)).fetch_one(&mut *transaction).await?;
        since = unused.max(*since_ns).max(since);
    }
    run(
        &mut transaction,
        format!("UPDATE shards SET since_ns = {since} WHERE number >= {}", shards.len()),
    )
    .await?;
    Ok(transaction.commit().await?)
}

/// Citus moves a schema as a whole, so the first shard needs one too.
async fn leave_home(connection: &mut PgConnection, shard: &Shard) -> Result<()> {
    let mut transaction = connection.begin().await?;
    pause_writes(&mut transaction).await?;
    let (name, quoted) = new_schema(&mut transaction, 0).await?;
    run(&mut transaction, format!("CREATE SCHEMA {quoted}")).await?;
    let tables: Vec<String> = sqlx::query_scalar(
        "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = $1::regnamespace AND relkind IN ('r', 'p') AND relname ~ $2",
    )
    .bind(&shard.schema)
    .bind(format!("^({TABLES}|({PARTITIONED})(_[0-9]+)?)$"))
    .fetch_all(&mut *transaction)
    .await?;
    for table in tables {
        run(&mut transaction, format!("ALTER TABLE {table} SET SCHEMA {quoted}")).await?;
    }
    sqlx::query("UPDATE shards SET schema = $1 WHERE number = 0")
        .bind(name)
        .execute(&mut *transaction)
        .await?;
    Ok(transaction.commit().await?)
}

/// Its name, plain and quoted.
async fn new_schema(connection: &mut PgConnection, number: usize) -> Result<(String, String)> {
    let select = sqlx::query_as(
        "SELECT nspname || $1, quote_ident(nspname || $1) FROM pg_namespace
         WHERE oid = (SELECT relnamespace FROM pg_class WHERE oid = 'shards'::regclass)",
    );
    Ok(select.bind(format!("_shard_{number}")).fetch_one(connection).await?)
}

async fn run(connection: &mut PgConnection, statements: String) -> Result<()> {
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(connection).await?;
    Ok(())
}
