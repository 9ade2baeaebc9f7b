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
use profiler_proto::{json, push::Request, querier::Empty};
use prost::Message;

use super::{Imported, Interval, cumulative::Sender, import};
use crate::http::{
    App,
    connect::{self, Encoding},
    upload::Upload,
};
use crate::ingest::Untimely;

pub const ROUTE: &str = "/push.v1.PusherService/Push";
/// Each profile has a time of its own, and so a transaction of its own.
const MAX_PROFILES: usize = 4096;

pub async fn post(app: App, headers: HeaderMap, body: Body) -> Response {
    let encoding = Encoding::of(&headers);
    let reply = encoding.as_ref().map_or(Encoding::Protobuf, |encoding| *encoding);
    let read = encoding.map(|encoding| {
        move |body: &[u8], budget: &mut Budget| batches(&decode(body, encoding, budget)?, budget)
    });
    match import(&app, Upload::new(headers, body), read, Untimely::Refuse).await {
        Ok(_) => reply.reply(&Empty {}),
        Err(error) => connect::refuse(error),
    }
}

/// A message can take two bytes and fifty once decoded, so they are counted first.
fn decode(body: &[u8], encoding: Encoding, budget: &mut Budget) -> Result<Request, ImportError> {
    let malformed = |problem: &dyn std::fmt::Display| {
        ImportError::Malformed(format!("the body is not a push request: {problem}"))
    };
    match encoding {
        Encoding::Json if !body.is_empty() => {
            budget.count_json(body)?;
            json::read(body).map_err(|error| malformed(&error))
        }
        _ => {
            budget.count(
                count_messages(body).map_err(|_| malformed(&"it is damaged or cut short"))?,
            )?;
            Request::decode(body).map_err(|error| malformed(&error))
        }
    }
}

fn batches(request: &Request, budget: &mut Budget) -> Result<Vec<Imported>, ImportError> {
    if request.series.iter().map(|series| series.samples.len()).sum::<usize>() > MAX_PROFILES {
        let problem = format!("the push has more than {MAX_PROFILES} profiles; split it");
        return Err(ImportError::Malformed(problem));
    }
    let mut batches = Vec::new();
    for (number, series) in (1..).zip(&request.series) {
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

/// The series, their labels and their samples.
fn count_messages(request: &[u8]) -> Result<usize, Damaged> {
    fields(request).try_fold(0, |count, field| match field? {
        (1, series) => Ok(count + 1 + fields(series.bytes()?).count()),
        _ => Ok(count),
    })
}
