//! Makes, reads and stops captures.

use foldhash::HashMap;
use profiler_model::batch::Piece;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use uuid::Uuid;

use super::FleetStorage;
use crate::postgres::{Result, locks};

/// What a user asked for.
#[derive(Clone)]
pub struct NewCapture {
    /// The selector, sorted.
    pub query: String,
    pub duration_nanos: i64,
    pub frequency: i32,
    pub depth: Option<i32>,
    /// How long an agent is waited for.
    pub timeout_nanos: i64,
}

pub struct CaptureRow {
    pub id: i64,
    pub asked: NewCapture,
    pub created_nanos: i64,
    pub stopped_nanos: Option<i64>,
    /// When the row was read.
    pub now_nanos: i64,
    /// The agents that have not declined, by node.
    pub members: Vec<Member>,
    pub declined: i64,
}

#[derive(Clone, Default)]
pub struct Member {
    pub instance: Uuid,
    pub node: String,
    pub answered_nanos: Option<i64>,
    pub threads: Option<i64>,
    /// Whether any batch has come, or any piece of one.
    pub has_data: bool,
    /// How many batches' worth has come.
    pub parts: i64,
    pub all_parts: Option<i64>,
    pub elapsed_nanos: i64,
    pub is_cut: bool,
}

impl FleetStorage {
    /// Gives the id, unless `admit` objects. That sees the captures which may be running, and no other is made meanwhile.
    pub async fn create_capture<E>(
        &self,
        new: &NewCapture,
        max_bytes: usize,
        agents: &[Uuid],
        admit: impl FnOnce(Vec<CaptureRow>) -> std::result::Result<(), E>,
    ) -> Result<std::result::Result<i64, E>> {
        let mut transaction = self
            .postgres
            .fleet
            .begin_with("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'")
            .await?;
        sqlx::query("SELECT pg_advisory_xact_lock($1)")
            .bind(locks::CAPTURES)
            .execute(&mut *transaction)
            .await?;
        let open = select(
            &mut transaction,
            "WHERE now_ns() < created_ns + duration_ns + timeout_ns AND id <> ALL($1)",
            &[],
        )
        .await?;
        if let Err(objection) = admit(open) {
            transaction.rollback().await?;
            return Ok(Err(objection));
        }
        let id = sqlx::query_scalar(
            "WITH capture AS (
                 INSERT INTO captures (created_ns, query, duration_ns, frequency, depth, timeout_ns, room_bytes)
                 VALUES (now_ns(), $1, $2, $3, $4, $5, $6) RETURNING id
             ), asked AS (
                 INSERT INTO capture_agents (capture_id, instance, node)
                 SELECT id, instance, node FROM capture, agents WHERE instance = ANY($7)
             )
             SELECT id FROM capture",
        )
        .bind(&new.query)
        .bind(new.duration_nanos)
        .bind(new.frequency)
        .bind(new.depth)
        .bind(new.timeout_nanos)
        .bind(i64::try_from(max_bytes).unwrap_or(i64::MAX))
        .bind(agents)
        .fetch_one(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(Ok(id))
    }

    pub async fn capture(&self, id: i64) -> Result<Option<CaptureRow>> {
        one(&mut *self.postgres.fleet.acquire().await?, id).await
    }

    /// The newest of those whose selector is `wanted`, in that order.
    pub async fn captures(
        &self,
        limit: usize,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<CaptureRow>> {
        let mut connection = self.postgres.fleet.acquire().await?;
        let all = sqlx::query_as("SELECT id, query FROM captures ORDER BY id DESC");
        let all: Vec<(i64, String)> = all.fetch_all(&mut *connection).await?;
        let ids: Vec<_> =
            all.iter().filter(|it| wanted(&it.1)).map(|it| it.0).take(limit).collect();
        select(&mut connection, "WHERE id = ANY($1) ORDER BY id DESC", &ids).await
    }

    /// The capture and the bodies of its parts, from one snapshot. It can take long, so it uses a query's connection.
    pub async fn capture_with_parts(&self, id: i64) -> Result<Option<(CaptureRow, Vec<Vec<u8>>)>> {
        let mut connection = self.postgres.reader().await?;
        let mut transaction =
            connection.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let capture = one(&mut transaction, id).await?;
        let parts = sqlx::query_scalar(
            "SELECT body FROM capture_parts WHERE capture_id = $1 AND length(body) > 0 ORDER BY instance, part, piece",
        );
        let parts = parts.bind(id).fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(capture.map(|capture| (capture, parts)))
    }

    pub async fn stop_capture(&self, id: i64) -> Result<()> {
        let stop = "UPDATE captures SET stopped_ns = now_ns()
                    WHERE id = $1 AND stopped_ns IS NULL AND now_ns() < created_ns + duration_ns";
        sqlx::query(stop).bind(id).execute(&mut *self.postgres.fleet.acquire().await?).await?;
        Ok(())
    }
}

async fn one(connection: &mut PgConnection, id: i64) -> Result<Option<CaptureRow>> {
    Ok(select(connection, "WHERE id = ANY($1)", &[id]).await?.pop())
}

/// The members are read after the time, so a capture never looks late for a part that had come.
async fn select(
    connection: &mut PgConnection,
    clause: &'static str,
    ids: &[i64],
) -> Result<Vec<CaptureRow>> {
    let statement = format!("SELECT *, now_ns() FROM captures {clause}");
    let rows = sqlx::query(AssertSqlSafe(statement)).bind(ids).fetch_all(&mut *connection).await?;
    let mut captures = Vec::new();
    for row in rows {
        captures.push(CaptureRow {
            id: row.try_get("id")?,
            asked: NewCapture {
                query: row.try_get("query")?,
                duration_nanos: row.try_get("duration_ns")?,
                frequency: row.try_get("frequency")?,
                depth: row.try_get("depth")?,
                timeout_nanos: row.try_get("timeout_ns")?,
            },
            created_nanos: row.try_get("created_ns")?,
            stopped_nanos: row.try_get("stopped_ns")?,
            now_nanos: row.try_get("now_ns")?,
            members: Vec::new(),
            declined: 0,
        });
    }

    let places: HashMap<i64, usize> =
        captures.iter().enumerate().map(|(index, it)| (it.id, index)).collect();
    let members = sqlx::query(
        "SELECT * FROM capture_agents WHERE capture_id = ANY($1) ORDER BY node, instance",
    );
    for row in
        members.bind(places.keys().copied().collect::<Vec<_>>()).fetch_all(connection).await?
    {
        let capture = &mut captures[places[&row.try_get("capture_id")?]];
        let (whole, shares): (i64, i64) = (row.try_get("parts")?, row.try_get("piece_shares")?);
        let member = Member {
            instance: row.try_get("instance")?,
            node: String::from_utf8_lossy(row.try_get("node")?).into_owned(),
            answered_nanos: row.try_get("answered_ns")?,
            threads: row.try_get("threads")?,
            has_data: whole > 0 || shares > 0,
            parts: whole + shares / Piece::ALL_SHARES,
            all_parts: row.try_get("all_parts")?,
            elapsed_nanos: row.try_get("elapsed_ns")?,
            is_cut: row.try_get("is_cut")?,
        };
        if member.threads == Some(0) && !member.has_data {
            capture.declined += 1;
        } else {
            capture.members.push(member);
        }
    }
    Ok(captures)
}
