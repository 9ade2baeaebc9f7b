//! `POST /ingest`: one profile, as pprof or as folded text.

use std::{collections::BTreeMap, num::NonZeroU64, sync::Arc};

use axum::{
    Json,
    body::Body,
    extract::{RawQuery, State},
    http::{HeaderMap, header},
};
use profiler_model::{
    Batch, Labels, Profile, Series, TimeRange,
    import::{
        Budget, ImportError, JFR_MAGIC,
        folded::{self, Layout},
        pprof, pushed_labels,
    },
    labels::SERVICE_NAME,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Interval, import,
    multipart::Form,
    name::{self, Name},
};
use crate::http::{
    ApiError, App, batches::Status, openapi::File, params::Params, time, upload::Upload,
};

pub const ROUTE: &str = "/ingest";

/// What was read from the file.
#[derive(Serialize, ToSchema)]
pub struct ImportReceipt {
    status: Status,
    /// The start of the profile's window, in Unix milliseconds. A profile without samples has none.
    from: Option<i64>,
    /// The window's end.
    until: Option<i64>,
    /// The types that have samples.
    types: Vec<TypeTotal>,
}

#[derive(Serialize, ToSchema)]
struct TypeTotal {
    /// What a query takes as `type`.
    id: String,
    unit: String,
    total: u64,
}

/// Imports one profile, as pprof or as folded text. Either may be gzipped.
#[utoipa::path(
    post, path = ROUTE, operation_id = "import", tag = "Uploads",
    params(
        ("name" = String, Query, description = "The service and further labels: `checkout{env=prod}`. For folded text, an ending such as `.wall` or `.alloc_space` names the type"),
        ("from" = Option<String>, Query, description = "The profile's start: a time as in queries, or Unix microseconds or nanoseconds"),
        ("until" = Option<String>, Query, description = "The profile's end. Without either, the profile ends now"),
        ("format" = Option<String>, Query, description = "`pprof`, `folded`, or `lines` for stacks without counts. Without it, the bytes decide between the first two"),
        ("sample_types" = Option<String>, Query, description = "For pprof, the sample types to import, with commas between. Default: all"),
        ("units" = Option<String>, Query, description = "For folded text, what the counts are: `samples` (the default for time), `milliseconds`, `microseconds`, `nanoseconds`, `bytes` or `count`"),
        ("sampleRate" = Option<u64>, Query, description = "For folded text, samples a second. Default: 100"),
        ("spyName" = Option<String>, Query, description = "Sent by SDKs, and ignored"),
        ("aggregationType" = Option<String>, Query, description = "Sent by SDKs, and ignored"),
    ),
    request_body(
        description = "The file, or a form with the file as its part `profile`",
        content((File = "application/octet-stream"), (String = "text/plain"), ("multipart/form-data")),
    ),
    responses((status = 200, description = "The profile is committed", body = ImportReceipt)),
)]
pub async fn post(
    State(app): State<Arc<App>>,
    params: Params,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<ImportReceipt>, ApiError> {
    let upload = Upload::new(headers, body);
    let read = Request::new(params, query.unwrap_or_default(), &upload).map(|request| {
        move |body: &[u8], budget: &mut Budget| Ok(vec![request.read(body, budget)?])
    });
    let batches = import(&app, upload, read).await?;
    let totals = batches.iter().flat_map(|batch| &batch.totals).map(|(measured, &total)| {
        TypeTotal { id: measured.id().to_owned(), unit: measured.unit().to_owned(), total }
    });
    let range = batches.first().map(|batch| batch.range);
    Ok(Json(ImportReceipt {
        status: Status::of(&batches),
        from: range.map(TimeRange::start_millis),
        until: range.map(TimeRange::end_millis),
        types: totals.collect(),
    }))
}

#[derive(Clone, Copy)]
enum Format {
    Pprof,
    Text(Layout),
}

/// All of a request but its body.
struct Request {
    name: Name,
    interval: Interval,
    format: Option<Format>,
    sample_types: Vec<String>,
    units: Option<String>,
    /// It is parsed only for text. With pprof, SDKs send fractions too.
    rate: Option<String>,
    /// The parameters as they were sent.
    query: String,
    /// The content type, if the body is a multipart form.
    multipart: Option<String>,
    /// What curl calls a body unless it is told otherwise.
    is_plain_form: bool,
}

impl Request {
    fn new(mut params: Params, query: String, upload: &Upload) -> Result<Self, ApiError> {
        // Whatever else is wrong with it, mending that would not help.
        if params.raw("format").eq_ignore_ascii_case("jfr") {
            return Err(ImportError::Jfr.into());
        }
        let name = params.parsed("name", Name::parse)?.ok_or_else(|| {
            ApiError::parameter(
                "name",
                "it is missing; name the service, as in /ingest?name=checkout",
            )
        })?;
        let now = params.now();
        let from = params.parsed("from", |text| time::parse_any_precision(text, now))?;
        let until = params.parsed("until", |text| time::parse_any_precision(text, now))?;
        if from.zip(until).is_some_and(|(from, until)| from > until) {
            return Err(ApiError::parameter("from", "it must not be after until"));
        }
        let owned = |text: &str| Ok::<_, String>(text.to_owned());
        let request = Self {
            name,
            interval: Interval { from, until },
            format: params.parsed("format", parse_format)?,
            sample_types: (params.parsed("sample_types", owned)?.iter())
                .flat_map(|list| list.split(',').map(|name| name.trim().to_owned()))
                .collect(),
            units: params.parsed("units", owned)?,
            rate: params.parsed("sampleRate", owned)?,
            query,
            multipart: (upload.is_of_type("multipart/form-data"))
                .then(|| upload.header(header::CONTENT_TYPE).to_owned()),
            is_plain_form: upload.is_of_type("application/x-www-form-urlencoded"),
        };
        params.parsed("spyName", owned)?;
        params.parsed("aggregationType", owned)?;
        params.finish()?;
        Ok(request)
    }

    fn read(&self, body: &[u8], budget: &mut Budget) -> Result<Batch, ImportError> {
        let form =
            self.multipart.as_ref().map(|content_type| Form::read(body, content_type, budget));
        let form = form.transpose()?;
        let sent = form.as_ref().map_or(body, |form| &form.profile);
        let file = budget.unpack(sent)?;
        if file.starts_with(JFR_MAGIC) {
            return Err(ImportError::Jfr);
        }
        let format = self.format.unwrap_or_else(|| {
            let is_pprof = !folded::may_be_text(&file) && pprof::may_be_pprof(&file);
            if is_pprof { Format::Pprof } else { Format::Text(Layout::Counted) }
        });
        let (profile, duration_nanos) = match format {
            Format::Text(layout) => (self.read_text(&file, layout, budget)?, 0),
            Format::Pprof => {
                let (service, family) = self.name.service_and_family();
                let options = pprof::Options {
                    labels: self.labels(service, budget)?,
                    family: family.map(str::to_owned),
                    display_names: form
                        .as_ref()
                        .map_or_else(BTreeMap::new, |it| it.display_names.clone()),
                    only: self.sample_types.clone(),
                };
                let read = pprof::read(&file, &options, budget)?;
                (read.profile, read.duration_nanos)
            }
        };
        Ok(self.interval.batch(profile, duration_nanos, &[self.query.as_bytes(), &file]))
    }

    fn read_text(
        &self,
        file: &[u8],
        layout: Layout,
        budget: &mut Budget,
    ) -> Result<Profile, ImportError> {
        let mistake =
            |name, problem| ImportError::Malformed(format!("parameter {name}: {problem}"));
        if !self.sample_types.is_empty() {
            return Err(mistake("sample_types", "it is for pprof, and this is text".to_owned()));
        }
        if self.is_plain_form && layout == Layout::Counted && has_lost_its_line_breaks(file) {
            return Err(ImportError::Malformed(
                "the text has no line break, and a count in the middle; with curl, send a file by --data-binary, \
                 because -d joins its lines. If it is one stack, end it with a line break"
                    .to_owned(),
            ));
        }
        let (service, id) =
            self.name.service_and_type().map_err(|problem| mistake("name", problem))?;
        let rate = self.rate.as_deref().map(parse_rate).transpose();
        let rate = rate.map_err(|problem| mistake("sampleRate", problem))?.flatten();
        let (profile_type, scale) = name::measure(id, self.units.as_deref(), rate)
            .map_err(|problem| mistake("units", problem))?;
        let series = Series { profile_type, labels: self.labels(service, budget)? };
        folded::read(file, layout, scale, series, budget).map_err(|error| match error {
            ImportError::Malformed(problem)
                if self.format.is_none() && !folded::may_be_text(file) =>
            {
                ImportError::Malformed(format!(
                    "this is neither a whole pprof profile nor folded text: {problem}"
                ))
            }
            other => other,
        })
    }

    fn labels(&self, service: &str, budget: &Budget) -> Result<Labels, ImportError> {
        let given = self.name.labels.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        pushed_labels(Labels::new(), [(SERVICE_NAME, service)].into_iter().chain(given), budget)
    }
}

/// Joined lines would pass for one stack, with the last line's count.
fn has_lost_its_line_breaks(text: &[u8]) -> bool {
    let starts_with_a_count = |word: &[u8]| {
        let digits = word.iter().take_while(|byte| byte.is_ascii_digit()).count();
        digits > 0 && word.get(digits) != Some(&b';')
    };
    let mut words = text.trim_ascii().split(u8::is_ascii_whitespace);
    let _first_and_last = (words.next(), words.next_back());
    !text.iter().any(|byte| matches!(byte, b'\n' | b'\r')) && words.any(starts_with_a_count)
}

fn parse_format(text: &str) -> Result<Format, String> {
    match text.to_ascii_lowercase().as_str() {
        "pprof" => Ok(Format::Pprof),
        "folded" | "collapsed" => Ok(Format::Text(Layout::Counted)),
        "lines" => Ok(Format::Text(Layout::Bare)),
        _ => Err(format!("{text:?} cannot be imported; use pprof, folded or lines")),
    }
}

/// SDKs send 0 with profiles that have no rate.
fn parse_rate(text: &str) -> Result<Option<NonZeroU64>, String> {
    let rate = text.parse().ok().filter(|&rate: &u64| rate <= 1_000_000_000);
    rate.map(NonZeroU64::new)
        .ok_or_else(|| format!("{text:?} is not a whole number of samples a second, such as 100"))
}
