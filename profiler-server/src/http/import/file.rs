//! `POST /ingest`: one profile, in any format.

use std::{
    collections::BTreeMap,
    num::NonZeroU64,
    sync::{Arc, OnceLock},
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
        Budget, Format, ImportError, Recording, Settings, cpuprofile,
        folded::{self, Layout},
        jfr, otlp, perf, pprof, pushed_labels,
    },
    labels::SERVICE_NAME,
};

use super::{
    Imported, Interval,
    cumulative::Sender,
    import,
    multipart::Form,
    name::{self, Name},
    receipt::{ImportReceipt, Remarks},
};
use crate::{
    http::{ApiError, App, openapi::File, params::Params, time, upload::Upload},
    ingest::Untimely,
    storage::Origin,
};

pub const ROUTE: &str = "/ingest";
/// From this rate on, a sample is no longer than a microsecond, so the rate names a unit.
const RATE_OF_A_UNIT: u64 = 1_000_000;
/// A window and a rate vouch for counts that this many threads could have made.
const LIKELY_THREADS: u64 = 256;
const ASSUMED_RATE: &str = "on_cpu: the file counts samples and has no period, so 100 a second are assumed; sampleRate gives another rate";

/// Imports one profile: pprof, OTLP, JFR, folded text, that of `perf script`, or a `.cpuprofile`. Any may be gzipped.
#[utoipa::path(
    post, path = ROUTE, operation_id = "import", tag = "Uploads",
    params(
        ("name" = String, Query, description = "The service and further labels: `checkout{env=prod}`. For folded text, an ending such as `.wall` or `.alloc_space` names the type"),
        ("from" = Option<String>, Query, description = "The profile's start: a time as in queries, or Unix microseconds or nanoseconds"),
        ("until" = Option<String>, Query, description = "The profile's end. Without either, the profile ends now"),
        ("format" = Option<String>, Query, description = "`pprof`, `otlp`, `jfr`, `perf_script`, `cpuprofile`, `folded`, or `lines` for stacks without counts. Without it, the bytes decide among all but the last"),
        ("sample_types" = Option<String>, Query, description = "For pprof, the sample types to import, with commas between. Default: all"),
        ("units" = Option<String>, Query, description = "For folded text, what the counts are: `samples` (the default for time), `milliseconds`, `microseconds`, `nanoseconds`, `bytes` or `count`"),
        ("sampleRate" = Option<u64>, Query, description = "Samples a second, for folded text and for another file that counts CPU samples and has no period. Default for folded text and pprof: 100"),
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
    let remarks = Arc::new(OnceLock::new());
    let read = Request::new(params, query.unwrap_or_default(), &upload).map(|request| {
        let remarks = Arc::clone(&remarks);
        move |body: &[u8], budget: &mut Budget| {
            let (imported, said) = request.read(body, budget)?;
            remarks.get_or_init(|| said);
            Ok(vec![imported])
        }
    });
    let batches = import(&app, upload, read, Untimely::Refuse).await?;
    Ok(Json(ImportReceipt::new(&batches, remarks.get().cloned().unwrap_or_default())))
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

    fn read(&self, body: &[u8], budget: &mut Budget) -> Result<(Imported, Remarks), ImportError> {
        let form =
            self.multipart.as_ref().map(|content_type| Form::read(body, content_type, budget));
        let form = form.transpose()?;
        let file = budget.unpack(form.as_ref().map_or(body, |form| &form.profile))?;
        let format = self.format.map_or_else(|| Format::of(&file), Ok)?;
        let labels = form.as_ref().and_then(|form| form.labels.as_deref());
        self.check_parameters(format, labels.is_some())?;
        let (labels, mut origin) = (budget.unpack(labels.unwrap_or_default())?, Origin::default());
        let settings = self.settings(budget)?;
        let service_name = settings.labels.get(SERVICE_NAME).unwrap_or_default().to_owned();
        let Recording { profile, duration_nanos, notes } = match format {
            Format::Folded(layout) => Recording {
                profile: self.read_text(&file, layout, budget)?,
                ..Recording::default()
            },
            Format::Jfr => jfr::read(&file, &labels, &settings, budget)?,
            Format::Otlp => otlp::read(&file, &settings, budget)?,
            Format::PerfScript => perf::read(&file, &settings, budget)?,
            Format::CpuProfile => cpuprofile::read(&file, &settings, budget)?,
            Format::Pprof => {
                let options = self.pprof_options(form.as_ref(), settings);
                let read = pprof::read(&file, &options, budget)?;
                // SDKs subtract before they send, and not all of them give the difference a duration.
                let stated = (self.is_cumulative.or(form.as_ref().and_then(|it| it.is_cumulative)))
                    .or(self.is_from_an_sdk.then_some(false));
                let sender = Sender::new(&options.labels, self.given_labels()).stating(stated);
                origin = sender.origin(&read, self.interval);
                let notes =
                    read.assumes_period.then(|| ASSUMED_RATE.to_owned()).into_iter().collect();
                Recording { profile: read.profile, duration_nanos: read.duration_nanos, notes }
            }
        };
        let content = [self.query.as_bytes(), &file];
        Ok((
            Imported { batch: self.interval.batch(profile, duration_nanos, &content), origin },
            Remarks { service_name, notes },
        ))
    }

    /// Refuses what would otherwise be passed over in silence.
    fn check_parameters(&self, format: Format, has_labels: bool) -> Result<(), ImportError> {
        let only = |given: bool, name, wanted, of| {
            if given && format != wanted {
                Err(mistake(name, format!("it is for {of}, and this file is none")))
            } else {
                Ok(())
            }
        };
        only(!self.sample_types.is_empty(), "sample_types", Format::Pprof, "pprof")?;
        only(self.is_cumulative == Some(true), "cumulative", Format::Pprof, "pprof")?;
        only(has_labels, "labels", Format::Jfr, "JFR")
    }

    fn settings(&self, budget: &Budget) -> Result<Settings, ImportError> {
        let rate = self.rate.as_deref().and_then(|rate| rate.parse::<f64>().ok());
        let period = rate.and_then(|rate| Duration::try_from_secs_f64(rate.recip()).ok());
        Ok(Settings {
            labels: self.labels(self.name.service_and_family().0, budget)?,
            period_nanos: period.and_then(|it| it.as_nanos().try_into().ok()).filter(|&it| it > 0),
        })
    }

    fn pprof_options(&self, form: Option<&Form>, settings: Settings) -> pprof::Options {
        let Settings { labels, period_nanos } = settings;
        pprof::Options {
            labels,
            family: self.name.service_and_family().1.map(str::to_owned),
            display_names: form.map_or_else(BTreeMap::new, |it| it.display_names.clone()),
            only: self.sample_types.clone(),
            period_nanos,
        }
    }

    fn read_text(
        &self,
        file: &[u8],
        layout: Layout,
        budget: &mut Budget,
    ) -> Result<Profile, ImportError> {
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

fn mistake(name: &str, problem: impl std::fmt::Display) -> ImportError {
    ImportError::Malformed(format!("parameter {name}: {problem}"))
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
        "otlp" => Ok(Format::Otlp),
        "jfr" => Ok(Format::Jfr),
        "perf_script" => Ok(Format::PerfScript),
        "cpuprofile" => Ok(Format::CpuProfile),
        "folded" | "collapsed" => Ok(Format::Folded(Layout::Counted)),
        "lines" => Ok(Format::Folded(Layout::Bare)),
        _ => Err(format!(
            "{text:?} cannot be imported; use jfr, perf_script, cpuprofile, pprof, otlp, folded or lines"
        )),
    }
}

/// SDKs send 0 with profiles that have no rate.
fn parse_rate(text: &str) -> Result<Option<NonZeroU64>, String> {
    let rate = text.parse().ok().filter(|&rate: &u64| rate <= 1_000_000_000);
    rate.map(NonZeroU64::new)
        .ok_or_else(|| format!("{text:?} is not a whole number of samples a second, such as 100"))
}
