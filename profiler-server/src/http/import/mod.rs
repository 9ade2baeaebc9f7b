//! The routes by which SDKs, collectors and people upload profiles. All turn them into batches.

mod cumulative;
pub mod file;
mod grpc;
mod multipart;
mod name;
pub mod otlp;
pub mod push;
mod receipt;

use profiler_model::{
    Batch, Profile,
    import::{Budget, Cumulative, ImportError, magnitude},
};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{ApiError, App, batches, body, upload::Upload};
use crate::{
    clock::{self, NANOS_PER_MILLI},
    ingest::{Decoded, Ingested, Untimely},
    memory,
    storage::Origin,
};

/// Imports that are read at once. Each may unpack to the limit, and agents keep the other workers.
pub const WORKERS: usize = 3;

/// Stores what `read` makes of the body, unless `read` is a refusal already. It runs off the threads that serve
/// requests.
async fn import<F>(
    app: &App,
    mut upload: Upload,
    read: Result<F, ApiError>,
    untimely: Untimely<'_>,
) -> Result<Vec<Ingested>, ApiError>
where
    F: FnOnce(&[u8], &mut Budget) -> Result<Vec<Imported>, ImportError> + Send + 'static,
{
    let result = async {
        let read = read?;
        body::refuse_other_origins(&upload.headers)?;
        body::is_gzipped(&upload.headers)?;
        let (body, _place) = upload.receive(app).await?;
        let _turn = app.imports.acquire().await;
        let ingested = app.ingest.ingest(body, untimely, |body, limits| {
            let mut budget = Budget::new(limits).asking(memory::has_room);
            // Not every SDK marks what it compresses, so the bytes decide.
            let profiles = read(&budget.unpack(&body)?, &mut budget)?;
            memory::reserve(2 * memory::used())?;
            Ok(prepare(profiles)?)
        });
        Ok(ingested.await?)
    };
    let result = result.await;
    app.metrics.count_import(batches::outcome(&result, "an import"));
    if result.is_err() {
        upload.discard().await;
    }
    result
}

/// One profile of an upload.
struct Imported {
    batch: Batch,
    origin: Origin,
}

fn prepare(mut profiles: Vec<Imported>) -> Result<Vec<Decoded>, ImportError> {
    profiles.retain(|it| !it.batch.profile.is_empty());
    magnitude::check_upload(profiles.iter().map(|it| (&it.batch, it.origin.cumulative.as_ref())))?;
    // Cumulative files follow each other, and a profile that is too old to store is found before any other is stored.
    profiles.sort_by_key(|it| it.batch.start_unix_nanos);
    let shares = profiles.iter().filter(|it| it.origin.cumulative.is_some()).count() as u64;
    let share = |it: Cumulative| Cumulative { max_increase: it.max_increase / shares, ..it };
    let prepare = |Imported { batch, origin }| {
        (
            batch.convert(),
            Origin { is_import: true, cumulative: origin.cumulative.map(share), ..origin },
        )
    };
    Ok(profiles.into_iter().map(prepare).collect())
}

/// What an upload says of its time, in Unix nanoseconds.
#[derive(Clone, Copy)]
struct Interval {
    from: Option<i64>,
    until: Option<i64>,
}

impl Interval {
    /// 0 unless both ends are given.
    fn stated_nanos(self) -> i64 {
        self.from.zip(self.until).map_or(0, |(from, until)| until - from)
    }

    /// A missing end lies `duration_nanos` from the other, and with both missing the batch ends now. A snapshot
    /// takes no time, and is given the shortest that a query can name.
    ///
    /// A profile that names its time is known by its `content`, so sending it twice is harmless. Without a time,
    /// nothing tells a second delivery from a second profile.
    fn batch(self, profile: Profile, duration_nanos: i64, content: &[&[u8]]) -> Batch {
        let duration = match (self.from, self.until) {
            (Some(from), Some(until)) => until - from,
            _ => duration_nanos,
        };
        let duration = duration.max(NANOS_PER_MILLI);
        let now = || clock::now_unix_nanos() / NANOS_PER_MILLI * NANOS_PER_MILLI;
        let start = self.from.unwrap_or_else(|| self.until.unwrap_or_else(now) - duration);
        Batch {
            instance: self.from.or(self.until).map_or_else(Uuid::new_v4, |_| identity(content)),
            sequence: 0,
            piece: profiler_model::batch::Piece::WHOLE,
            overlap_nanos: 0,
            start_unix_nanos: start,
            duration_nanos: duration.unsigned_abs(),
            profile,
            captures: Vec::new(),
        }
    }
}

fn identity(content: &[&[u8]]) -> Uuid {
    let hash = content.iter().fold(Sha256::new(), |hash, part| {
        hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    });
    let hash = hash.finalize();
    Uuid::from_bytes(std::array::from_fn(|index| hash[index]))
}
