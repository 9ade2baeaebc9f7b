//! Queries have threads of their own, at a lower priority, so that however much they compute, ingest goes first.

use std::io;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use tokio::{
    runtime::{Builder, Handle, Runtime},
    task::JoinSet,
};

use super::ApiError;

/// Even on one CPU, a long query must not hold up all short ones.
const LEAST_THREADS: usize = 4;

pub struct QueryThreads(Handle);

impl QueryThreads {
    /// The threads last as long as the runtime.
    pub fn start() -> io::Result<(Runtime, Self)> {
        let mut builder = Builder::new_multi_thread();
        let threads =
            std::thread::available_parallelism().map_or(0, usize::from).max(LEAST_THREADS);
        builder.enable_all().thread_name("query").worker_threads(threads);
        builder.on_thread_start(crate::priority::lowering());
        let runtime = builder.build()?;
        let threads = Self(runtime.handle().clone());
        Ok((runtime, threads))
    }

    /// Dropping this, as the server does when the client leaves, ends the handler too.
    pub(super) async fn run(
        &self,
        handler: impl Future<Output = Response> + Send + 'static,
    ) -> Response {
        let mut task = JoinSet::new();
        task.spawn_on(handler, &self.0);
        task.join_next().await.and_then(Result::ok).unwrap_or_else(|| {
            ApiError::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the query failed; the server's log says why",
            )
            .into_response()
        })
    }
}
