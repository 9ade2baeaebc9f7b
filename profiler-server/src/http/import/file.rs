//! `POST /ingest`: one profile, as pprof or as folded text.

use std::{
    collections::BTreeMap,
    num::NonZeroU64,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{
    Json,
    body::Body,
    extract::RawQuery,
    http::{HeaderMap, header},
};
use profiler_model::{
    Labels, Profile, Series,
    import::{
        Budget, ImportError, JFR_MAGIC,
        folded::{self, Layout},
        pprof, pushed_labels,
    },
    labels::SERVICE_NAME,
};

use super::{
    Imported, Interval,
    cumulative::Sender,
    import,
    multipart::Form,
    name::{self, Name},
    receipt::ImportReceipt,
};
use crate::{
    http::{ApiError, App, openapi::File, params::Params, time, upload::Upload},
    storage::Origin,
};

pub const ROUTE: &str = "/ingest";
/// From this rate on, a sample is no longer than a microsecond, so the rate names a unit.
const RATE_OF_A_UNIT: u64 = 1_000_000;
/// A window and a rate vouch for counts that this many threads could have made.
const LIKELY_THREADS: u64 = 256;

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
        ("sampleRate" = Option<u64>, Query, description = "Samples a second, for folded text and for a pprof file that counts CPU samples and has no period. Default: 100"),
        ("cumulative" = Option<bool>, Query, description = "For pprof, whether allocations and contentions count from the program's start, so that only their increase is stored. Default: true for the files of Go's runtime"),
        ("spyName" = Option<String>, Query, description = "Sent by SDKs, whose profiles are not cumulative"),
        ("aggregationType" = Option<String>, Query, description = "Sent by SDKs, and ignored"),
    ),
    request_body(
        description = "The file, or a form with the file as its part `profile`",
        content((File = "application/octet-stream"), (String = "text/plain"), ("multipart/form-data")),
    ),
    responses((status = 200, description = "The profile is committed", body = ImportReceipt)),
)]
pub async fn post(
    app: App,
    params: Params,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<ImportReceipt>, ApiError> {
    let upload = Upload::new(headers, body);
    let assumes_period = Arc::new(AtomicBool::new(false));
    let read = Request::new(params, query.unwrap_or_default(), &upload).map(|request| {
        let assumes_period = Arc::clone(&assumes_period);
        move |body: &[u8], budget: &mut Budget| {
            Ok(vec![request.read(body, budget, &assumes_period)?])
        }
    });
    let batches = import(&app, upload, read).await?;
    Ok(Json(ImportReceipt::new(&batches, assumes_period.load(Ordering::Relaxed))))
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
    /// With pprof, SDKs send fractions too.
    rate: Option<String>,
    is_cumulative: Option<bool>,
    is_from_an_sdk: bool,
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
            is_cumulative: params.parsed("cumulative", |text| {
                text.to_ascii_lowercase().parse().map_err(|_| "it must be true or false".to_owned())
            })?,
            is_from_an_sdk: params.parsed("spyName", owned)?.is_some(),
            query,
            multipart: (upload.is_of_type("multipart/form-data"))
                .then(|| upload.header(header::CONTENT_TYPE).to_owned()),
            is_plain_form: upload.is_of_type("application/x-www-form-urlencoded"),
        };
        params.parsed("aggregationType", owned)?;
        params.finish()?;
        Ok(request)
    }

    fn read(
        &self,
        body: &[u8],
        budget: &mut Budget,
        assumes_period: &AtomicBool,
    ) -> Result<Imported, ImportError> {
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
        let (profile, duration_nanos, origin) = match format {
            Format::Text(layout) => (self.read_text(&file, layout, budget)?, 0, Origin::default()),
            Format::Pprof => {
                let options = self.pprof_options(form.as_ref(), budget)?;
                let read = pprof::read(&file, &options, budget)?;
                assumes_period.store(read.assumes_period, Ordering::Relaxed);
                // SDKs subtract before they send, and not all of them give the difference a duration.
                let stated = (self.is_cumulative.or(form.as_ref().and_then(|it| it.is_cumulative)))
                    .or(self.is_from_an_sdk.then_some(false));
                let sender = Sender::new(&options.labels, self.given_labels()).stating(stated);
                let origin = sender.origin(&read, self.interval);
                (read.profile, read.duration_nanos, origin)
            }
        };
        let batch = self.interval.batch(profile, duration_nanos, &[self.query.as_bytes(), &file]);
        Ok(Imported { batch, origin })
    }

    fn pprof_options(
        &self,
        form: Option<&Form>,
        budget: &Budget,
    ) -> Result<pprof::Options, ImportError> {
        let (service, family) = self.name.service_and_family();
        let rate = self.rate.as_deref().and_then(|rate| rate.parse::<f64>().ok());
        let period = rate.and_then(|rate| Duration::try_from_secs_f64(rate.recip()).ok());
        Ok(pprof::Options {
            labels: self.labels(service, budget)?,
            family: family.map(str::to_owned),
            display_names: form.map_or_else(BTreeMap::new, |it| it.display_names.clone()),
            only: self.sample_types.clone(),
            period_nanos: period.and_then(|it| it.as_nanos().try_into().ok()).filter(|&it| it > 0),
        })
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
        if self.is_cumulative == Some(true) {
            return Err(mistake("cumulative", "it is for pprof, and this is text".to_owned()));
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
        let assumes_samples =
            layout == Layout::Counted && self.units.is_none() && name::is_sampled(&id);
        let (profile_type, scale) = name::measure(id, self.units.as_deref(), rate)
            .map_err(|problem| mistake("units", problem))?;
        let series = Series { profile_type, labels: self.labels(service, budget)? };
        let profile =
            folded::read(file, layout, scale, series, budget).map_err(|error| match error {
                ImportError::Malformed(problem)
                    if self.format.is_none() && !folded::may_be_text(file) =>
                {
                    ImportError::Malformed(format!(
                        "this is neither a whole pprof profile nor folded text: {problem}"
                    ))
                }
                other => other,
            })?;
        if assumes_samples
            && !rate.is_some_and(|rate| self.vouches_for(&profile, rate))
            && folded::looks_like_nanoseconds(&profile, scale)
        {
            let problem = format!(
                "it is missing, and the counts look like nanoseconds, as Cluster Profiler writes them; as samples \
                 they would be {}. Add units=nanoseconds, or else units=samples",
                humantime::format_duration(Duration::from_secs(profile.total() / 1_000_000_000))
            );
            return Err(mistake("units", problem));
        }
        Ok(profile)
    }

    /// Whether a `sampleRate` shows what the counts are. By itself it may have been copied from an example.
    fn vouches_for(&self, profile: &Profile, rate: NonZeroU64) -> bool {
        rate.get() >= RATE_OF_A_UNIT
            || profile.total() / LIKELY_THREADS < self.interval.stated_nanos().unsigned_abs()
    }

    fn given_labels(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.name.labels.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    fn labels(&self, service: &str, budget: &Budget) -> Result<Labels, ImportError> {
        let given = self.given_labels();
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
