//! `POST /push.v1.PusherService/Push`: pprof profiles with their labels, over Connect.

use axum::{body::Body, http::HeaderMap, response::Response};
use profiler_model::{
    Labels,
    import::{
        Budget, ImportError, pprof,
        protobuf::{Damaged, fields},
        pushed_labels,
    },
};
use prost::Message;
use serde::Deserialize;

use super::{Imported, Interval, cumulative::Sender, import};
use crate::http::{
    App,
    connect::{self, Encoding, json},
    upload::Upload,
};

pub const ROUTE: &str = "/push.v1.PusherService/Push";
/// Each profile has a time of its own, and so a transaction of its own.
const MAX_PROFILES: usize = 4096;

#[derive(Message, Deserialize)]
#[serde(default)]
struct Request {
    #[prost(message, repeated, tag = "1")]
    #[serde(deserialize_with = "json::or_default")]
    series: Vec<Series>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    #[serde(deserialize_with = "json::or_default")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    #[serde(deserialize_with = "json::or_default")]
    samples: Vec<Sample>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Label {
    #[prost(string, tag = "1")]
    #[serde(deserialize_with = "json::or_default")]
    name: String,
    #[prost(string, tag = "2")]
    #[serde(deserialize_with = "json::or_default")]
    value: String,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Sample {
    #[prost(bytes = "vec", tag = "1")]
    #[serde(alias = "raw_profile", deserialize_with = "json::bytes")]
    raw_profile: Vec<u8>,
    #[prost(string, tag = "2")]
    #[serde(rename = "ID", deserialize_with = "json::or_default")]
    id: String,
}

pub async fn post(app: App, headers: HeaderMap, body: Body) -> Response {
    let encoding = Encoding::of(&headers);
    let reply = encoding.as_ref().map_or(Encoding::Protobuf, |encoding| *encoding);
    let read = encoding.map(|encoding| {
        move |body: &[u8], budget: &mut Budget| {
            Request::read(body, encoding, budget)?.batches(budget)
        }
    });
    match import(&app, Upload::new(headers, body), read).await {
        Ok(_) => reply.reply(&connect::Empty {}),
        Err(error) => connect::refuse(error),
    }
}

impl Request {
    /// A message can take two bytes and fifty once decoded, so they are counted first.
    fn read(body: &[u8], encoding: Encoding, budget: &mut Budget) -> Result<Self, ImportError> {
        let malformed = |problem: &dyn std::fmt::Display| {
            ImportError::Malformed(format!("the body is not a push request: {problem}"))
        };
        match encoding {
            Encoding::Json if !body.is_empty() => {
                budget.count(body.iter().filter(|byte| matches!(byte, b'{' | b'[')).count())?;
                serde_json::from_slice(body).map_err(|error| malformed(&error))
            }
            _ => {
                budget.count(
                    count_messages(body).map_err(|_| malformed(&"it is damaged or cut short"))?,
                )?;
                Self::decode(body).map_err(|error| malformed(&error))
            }
        }
    }

    fn batches(self, budget: &mut Budget) -> Result<Vec<Imported>, ImportError> {
        if self.series.iter().map(|series| series.samples.len()).sum::<usize>() > MAX_PROFILES {
            let problem = format!("the push has more than {MAX_PROFILES} profiles; split it");
            return Err(ImportError::Malformed(problem));
        }
        let mut batches = Vec::new();
        for (number, series) in (1..).zip(&self.series) {
            let pairs = || series.labels.iter().map(|label| (&*label.name, &*label.value));
            let family = pairs().find(|&(name, value)| name == "__name__" && !value.is_empty());
            let options = pprof::Options {
                labels: pushed_labels(Labels::new(), pairs(), budget)
                    .map_err(|error| error.at(format_args!("series {number}")))?,
                family: family.map(|(_, value)| value.to_owned()),
                ..pprof::Options::default()
            };
            // Labels that are not stored tell senders apart too.
            let labels: Vec<_> = pairs().flat_map(<[&str; 2]>::from).map(str::as_bytes).collect();
            let sender = super::identity(&labels);
            let pusher = Sender::new(&options.labels, pairs());
            for sample in &series.samples {
                let read = pprof::read(&budget.unpack(&sample.raw_profile)?, &options, budget)?;
                let content = [sender.as_bytes(), sample.id.as_bytes(), &sample.raw_profile];
                let interval = Interval { from: read.time_unix_nanos, until: None };
                let origin = pusher.origin(&read, interval);
                let batch = interval.batch(read.profile, read.duration_nanos, &content);
                batches.push(Imported { batch, origin });
            }
        }
        Ok(batches)
    }
}

/// The series, their labels and their samples.
fn count_messages(request: &[u8]) -> Result<usize, Damaged> {
    fields(request).try_fold(0, |count, field| match field? {
        (1, series) => Ok(count + 1 + fields(series.bytes()?).count()),
        _ => Ok(count),
    })
}
