//! OpenTelemetry's profiles, over HTTP and gRPC.

use std::sync::{Arc, OnceLock};

use axum::{
    body::Body,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use profiler_model::{
    TimeRange,
    import::{
        Budget, ImportError,
        otlp::{self, Part},
    },
};
use profiler_proto::otlp::{ExportResponse, PartialSuccess, Status};
use prost::Message;

pub use super::grpc::refuse as refuse_grpc;
use super::{Imported, Interval, cumulative::Sender, grpc, identity, import};
use crate::{
    http::{ApiError, App, connect::Encoding, upload::Upload},
    ingest::Untimely,
    storage::Origin,
};

pub const ROUTE: &str = "/v1development/profiles";
pub const GRPC_ROUTE: &str =
    "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";
const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

pub async fn post(app: App, headers: HeaderMap, body: Body) -> Response {
    let upload = Upload::new(headers, body);
    let (encoding, given) = if upload.is_of_type(PROTOBUF) {
        (Encoding::Protobuf, Ok(otlp::Encoding::Protobuf))
    } else if upload.is_of_type(JSON) {
        (Encoding::Json, Ok(otlp::Encoding::Json))
    } else {
        let message = format!("the Content-Type must be {PROTOBUF} or {JSON}");
        (Encoding::Json, Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)))
    };
    match export(&app, upload, given, |body| Ok(body)).await {
        Ok(answer) => (content_type(encoding), encoding.write(&answer)).into_response(),
        Err(error) => refuse_in(encoding, error),
    }
}

pub async fn call(app: App, headers: HeaderMap, body: Body) -> Response {
    let upload = Upload::new(headers, body);
    let encoding = grpc::check(&upload).map(|()| otlp::Encoding::Protobuf);
    let answer = export(&app, upload, encoding, grpc::message).await;
    answer.map_or_else(grpc::refuse, |it| grpc::reply(&it.encode_to_vec()))
}

/// For a request whose encoding has not been looked at.
pub fn refuse(error: ApiError) -> Response {
    refuse_in(Encoding::Json, error)
}

fn refuse_in(encoding: Encoding, mut error: ApiError) -> Response {
    // Exporters send again on 429, 502, 503 and 504 alone.
    if error.status == StatusCode::REQUEST_TIMEOUT {
        error.status = StatusCode::SERVICE_UNAVAILABLE;
    }
    let code = grpc::code(&error);
    error.respond_as(|message| (content_type(encoding), encoding.write(&Status { code, message })))
}

fn content_type(encoding: Encoding) -> [(header::HeaderName, &'static str); 1] {
    [(header::CONTENT_TYPE, if encoding == Encoding::Json { JSON } else { PROTOBUF })]
}

/// What the reader knows of a request's profiles.
struct Tally {
    rejected: usize,
    cause: Option<String>,
    /// How many each batch holds, by its time.
    read: Vec<(TimeRange, usize)>,
}

async fn export(
    app: &App,
    upload: Upload,
    encoding: Result<otlp::Encoding, ApiError>,
    message: fn(&[u8]) -> Result<&[u8], ImportError>,
) -> Result<ExportResponse, ApiError> {
    let (tally, mut untimely) = (Arc::new(OnceLock::new()), Vec::new());
    let read = encoding.map(|encoding| {
        let tally = Arc::clone(&tally);
        move |body: &[u8], budget: &mut Budget| {
            let (batches, counted) = read(&budget.unpack(message(body)?)?, encoding, budget)?;
            tally.get_or_init(|| counted);
            Ok(batches)
        }
    });
    import(app, upload, read, Untimely::LeaveOut(&mut untimely)).await?;

    let Tally { rejected, cause, read } = tally.get().expect("the request was read");
    let late = read.iter().filter(|(range, _)| untimely.iter().any(|it| it.0 == *range));
    let rejected = rejected + late.map(|it| it.1).sum::<usize>();
    let cause = cause.clone().or(untimely.first().map(|it| it.1.to_string()));
    let partial_success = cause.map(|error_message| {
        tracing::warn!("rejected {rejected} of an import's profiles: {error_message}");
        PartialSuccess { rejected_profiles: rejected.try_into().unwrap_or(i64::MAX), error_message }
    });
    Ok(ExportResponse { partial_success })
}

fn read(
    request: &[u8],
    encoding: otlp::Encoding,
    budget: &mut Budget,
) -> Result<(Vec<Imported>, Tally), ImportError> {
    let export = otlp::read_request(request, encoding, budget)?;
    let cause = export.cause.map(|it| ApiError::from(it).message);
    let (whole, mut tally) =
        (identity(&[request]), Tally { rejected: export.rejected, cause, read: Vec::new() });
    let batches = (0_u32..).zip(export.parts).map(|(number, Part { read, profiles, process })| {
        let interval = Interval { from: read.time_unix_nanos, until: None };
        let origin =
            process.map_or_else(Origin::default, |otlp::Process { labels, attributes }| {
                Sender::new(&labels, [("__resource__", &*attributes)].into_iter())
                    .origin(&read, interval)
            });
        let batch = interval.batch(
            read.profile,
            read.duration_nanos,
            &[whole.as_bytes(), &number.to_be_bytes()],
        );
        tally.read.push((batch.range(), profiles));
        Imported { batch, origin }
    });
    Ok((batches.collect(), tally))
}
