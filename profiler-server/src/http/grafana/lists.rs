//! The methods that say what there is: types, labels, series, and whether anything is stored at all.

use std::collections::{BTreeMap, BTreeSet};

use axum::{
    http::{HeaderMap, header},
    response::Response,
};
use profiler_model::{
    Labels, ProfileType, Series, TypeId, TypeSelection, import::is_pushed, labels::is_plain_name,
};

use super::{
    Answer, Unary, invalid, label,
    subject::{self, Listing},
};
use crate::{clock::NANOS_PER_MILLI, http::App, storage::Wanted};
use profiler_proto::querier::{self, Empty};

/// It is also the data source's health check, which asks about 1970. So even then it goes to the database.
pub async fn profile_types(
    app: App,
    Unary(encoding, request): Unary<querier::ProfileTypesRequest>,
) -> Answer {
    let stored = app.engine.stored_types(subject::range(request.start, request.end)?).await?;
    let full = stored.contains(&ProfileType::OffCpu).then_some(TypeSelection::Full);
    let types = stored.into_iter().map(TypeSelection::from).chain(full);
    let types = types.filter_map(|it| it.type_id()).map(|id| querier::ProfileType {
        id: id.to_string(),
        name: id.name().to_owned(),
        sample_type: id.sample_type().to_owned(),
        sample_unit: id.sample_unit().to_owned(),
        period_type: id.period_type().to_owned(),
        period_unit: id.period_unit().to_owned(),
    });
    Ok(encoding.reply(&querier::ProfileTypes { profile_types: types.collect() }))
}

pub async fn label_names(
    app: App,
    headers: HeaderMap,
    Unary(encoding, request): Unary<querier::LabelNamesRequest>,
) -> Answer {
    let any_name = takes_any_label_name(&headers);
    list(&app, &request.matchers, [request.start, request.end], Wanted::Names, move |found| {
        let names = found.iter().flat_map(Entry::labels).map(|(name, _)| name);
        encoding.reply(&sorted(names.filter(|name| any_name || is_plain_name(name))))
    })
    .await
}

pub async fn label_values(
    app: App,
    Unary(encoding, request): Unary<querier::LabelValuesRequest>,
) -> Answer {
    if request.name.is_empty() {
        return Err(invalid("name", "it takes a label's name, such as operator").into());
    }
    let (name, names) = (request.name.clone(), [request.name]);
    list(
        &app,
        &request.matchers,
        [request.start, request.end],
        Wanted::Only(&names),
        move |found| {
            let value = |entry: &Entry<'_>| {
                entry.stored.get(&name).or(entry.of_type.get(&name)).map(str::to_owned)
            };
            let values: BTreeSet<_> = found.iter().filter_map(value).collect();
            encoding.reply(&querier::Names { names: values.into_iter().collect() })
        },
    )
    .await
}

pub async fn series(
    app: App,
    headers: HeaderMap,
    Unary(encoding, request): Unary<querier::SeriesRequest>,
) -> Answer {
    let (wanted, most) = (request.label_names, app.limits.max_labels.get());
    if wanted.len() > most {
        return Err(invalid("label_names", format_args!("it takes up to {most} names")).into());
    }
    let any_name = takes_any_label_name(&headers);
    let names = wanted.clone();
    let labels = if names.is_empty() { Wanted::All } else { Wanted::Only(&names) };
    list(&app, &request.matchers, [request.start, request.end], labels, move |found| {
        let is_shown = |name: &str| {
            if wanted.is_empty() {
                any_name || is_plain_name(name)
            } else {
                wanted.iter().any(|it| it == name)
            }
        };
        // Drilldown offers a service each type that is paired with it here, and an SDK's CPU is not all of its time.
        let offered = found.iter().filter(|it| !(it.is_full && is_pushed(it.stored)));
        let sets: BTreeSet<BTreeSet<_>> = offered
            .map(|entry| entry.labels().filter(|(name, _)| is_shown(name)).collect())
            .collect();
        let sets = sets.into_iter().filter(|set| !set.is_empty());
        let sets =
            sets.map(|set| querier::LabelSet { labels: set.into_iter().map(label).collect() });
        encoding.reply(&querier::LabelSets { labels_set: sets.collect() })
    })
    .await
}

pub async fn stats(app: App, Unary(encoding, _): Unary<Empty>) -> Answer {
    let starts = app.engine.first_and_last_window().await?;
    let [oldest_profile_time, newest_profile_time] =
        starts.unwrap_or_default().map(|start| start / NANOS_PER_MILLI);
    let data_ingested = starts.is_some();
    Ok(encoding.reply(&querier::Stats { data_ingested, oldest_profile_time, newest_profile_time }))
}

/// A series under one of the types that count it.
struct Entry<'a> {
    stored: &'a Labels,
    of_type: &'a Labels,
    is_full: bool,
}

impl Entry<'_> {
    fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.stored.iter().chain(self.of_type.iter())
    }
}

async fn list(
    app: &App,
    matchers: &[String],
    [start, end]: [i64; 2],
    wanted: Wanted<'_>,
    view: impl FnOnce(&[Entry]) -> Response + Send + 'static,
) -> Answer {
    let Listing { query, of_type } =
        Listing::new(&app.limits, matchers, subject::range(start, end)?)?;
    let view = move |found: Vec<Series>| {
        let mut types = BTreeMap::new();
        for series in &found {
            types.entry(&series.profile_type).or_insert_with(|| {
                let all = types_that_count(series.profile_type.clone());
                let all = all.map(|(type_id, is_full)| (subject::type_labels(&type_id), is_full));
                all.filter(|(labels, _)| of_type.matches(labels)).collect::<Vec<_>>()
            });
        }
        let entries = found.iter().flat_map(|series| {
            let types = types[&series.profile_type].iter();
            types.map(|(of_type, is_full)| Entry {
                stored: &series.labels,
                of_type,
                is_full: *is_full,
            })
        });
        view(&entries.collect::<Vec<_>>())
    };
    Ok(app.engine.list_series(&query, wanted, !subject::is_unbounded(query.range), view).await?)
}

fn types_that_count(stored: ProfileType) -> impl Iterator<Item = (TypeId, bool)> {
    let full = TypeSelection::Full.includes(&stored).then_some((TypeSelection::Full, true));
    let types = std::iter::once((TypeSelection::from(stored), false)).chain(full);
    types.filter_map(|(types, is_full)| Some((types.type_id()?, is_full)))
}

/// Clients that do not say so would put a name such as `otel.scope.name` in a selector without quotes.
fn takes_any_label_name(headers: &HeaderMap) -> bool {
    let values = headers.get_all(header::ACCEPT).into_iter().filter_map(|it| it.to_str().ok());
    values.flat_map(|it| it.split([';', ','])).any(|it| it.trim() == "allow-utf8-labelnames=true")
}

fn sorted<'a>(names: impl Iterator<Item = &'a str>) -> querier::Names {
    let names: BTreeSet<_> = names.collect();
    querier::Names { names: names.into_iter().map(str::to_owned).collect() }
}
