//! Reads a request's parameters. One that no route asked for is a mistake, so a typo never widens a query.

use std::{convert::Infallible, fmt::Display, num::NonZeroUsize};

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, request::Parts},
};
use profiler_model::{
    Format, Reshaping, Selector, TimeRange, TypeSelection,
    format::Utc,
    labels::{
        CONTAINER, JOB, MAX_NAME_BYTES, NAMESPACE, NODE, OPERATOR, POD, SERVICE_NAME, SUBTASK, TASK,
    },
    selector::Matcher,
    waits,
};

use super::{ApiError, time};
use crate::{
    clock::{self, NANOS_PER_MILLI, NANOS_PER_SECOND},
    limits::Limits,
    memory::{self, costs},
    query::{Helpers, Query, Shape},
};

/// Labels that are also parameters.
pub const SHORTHANDS: [&str; 8] = [NAMESPACE, POD, CONTAINER, NODE, TASK, JOB, OPERATOR, SUBTASK];
const DEFAULT_SPAN_NANOS: i64 = 15 * 60 * NANOS_PER_SECOND;

pub struct Params {
    given: Vec<(String, String)>,
    asked_for: Vec<&'static str>,
    now: i64,
}

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let given = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect();
        // Whole milliseconds, as in answers.
        let now = clock::now_unix_nanos() / NANOS_PER_MILLI * NANOS_PER_MILLI;
        Ok(Self { given, asked_for: Vec::new(), now })
    }
}

impl Params {
    /// What `now` means in all of this request's parameters, in Unix nanoseconds.
    pub fn now(&self) -> i64 {
        self.now
    }

    /// The parameter as it was sent, or `""`. It does not count as asking for it.
    pub fn raw(&self, name: &str) -> &str {
        self.given.iter().find(|(given, _)| given == name).map_or("", |(_, value)| value)
    }

    fn text(&mut self, name: &'static str) -> Result<Option<&str>, ApiError> {
        self.asked_for.push(name);
        let mut values =
            self.given.iter().filter(|(given, _)| given == name).map(|(_, value)| value.as_str());
        match (values.next(), values.next()) {
            (first, None) => Ok(first),
            _ => Err(ApiError::parameter(name, "it is given more than once; give it once")),
        }
    }

    /// Parses a parameter. An empty one, as a form sends it, counts as absent.
    pub fn parsed<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ApiError> {
        let text = self.text(name)?.filter(|text| !text.is_empty());
        text.map(parse).transpose().map_err(|problem| ApiError::parameter(name, problem))
    }

    /// Parses a parameter that takes one of two words, in any letter case.
    pub fn choice<T>(
        &mut self,
        name: &'static str,
        choices: [(&str, T); 2],
    ) -> Result<Option<T>, ApiError> {
        let [first, second] = [choices[0].0, choices[1].0];
        self.parsed(name, |text| {
            let found = choices.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
            found
                .map(|(_, value)| value)
                .ok_or_else(|| format!("{text:?} is not a choice: use {first} or {second}"))
        })
    }

    /// The parameters that every query takes. The route gives the defaults that differ among routes.
    pub fn query(
        &mut self,
        limits: &Limits,
        types: TypeSelection,
        helpers: Helpers,
    ) -> Result<Query, ApiError> {
        let selector = self.selector(limits)?;
        self.query_of(selector, types, helpers)
    }

    /// The same, for a route that makes its own selector.
    pub fn query_of(
        &mut self,
        selector: Selector,
        types: TypeSelection,
        helpers: Helpers,
    ) -> Result<Query, ApiError> {
        Ok(Query {
            selector,
            types: self.parsed("type", TypeSelection::from_id)?.unwrap_or(types),
            range: self.range()?,
            helpers: self.parsed("helpers", str::parse)?.unwrap_or(helpers),
        })
    }

    /// The same, for a route that reads one type.
    pub fn query_for(&mut self, limits: &Limits, types: TypeSelection) -> Result<Query, ApiError> {
        let (selector, range) = (self.selector(limits)?, self.range()?);
        let helpers = self.parsed("helpers", str::parse)?.unwrap_or(Helpers::All);
        Ok(Query { selector, types, range, helpers })
    }

    pub fn range(&mut self) -> Result<TimeRange, ApiError> {
        let now = self.now;
        let from = self.parsed("from", |text| time::parse(text, now))?;
        let until = self.parsed("until", |text| time::parse(text, now))?.unwrap_or(now);
        let from = from.unwrap_or((until - DEFAULT_SPAN_NANOS).max(0));
        if from >= until {
            return Err(ApiError::parameter(
                "from",
                format_args!("{} must be before until, {}", Utc(from), Utc(until)),
            ));
        }
        Ok(TimeRange::new(from, until))
    }

    pub fn selector(&mut self, limits: &Limits) -> Result<Selector, ApiError> {
        let mut selector =
            self.parsed("query", |text| parse_selector(text, limits))?.unwrap_or_default();
        for name in SHORTHANDS {
            if let Some(value) = self.text(name)? {
                selector.push(Matcher::equal(name, value));
            }
        }
        Ok(selector)
    }

    /// The selector of a diff's base, if one is given. Shorthands narrow it too, except by a label that it names.
    pub fn base_selector(&mut self, limits: &Limits) -> Result<Option<Selector>, ApiError> {
        let Some(mut selector) = self.parsed("base_query", |text| parse_selector(text, limits))?
        else {
            return Ok(None);
        };
        for (name, value) in
            self.given.iter().filter(|(name, _)| SHORTHANDS.contains(&name.as_str()))
        {
            if selector.matchers().iter().all(|matcher| matcher.name() != name) {
                selector.push(Matcher::equal(name, value));
            }
        }
        Ok(Some(selector))
    }

    pub fn group_by(&mut self, limits: &Limits) -> Result<Vec<String>, ApiError> {
        let most = limits.max_labels.get();
        let parse = |text: &str| {
            let names: Vec<String> = text.split(',').map(|name| name.trim().to_owned()).collect();
            let is_bad = |(index, name): (usize, &String)| {
                name.is_empty() || name.len() > MAX_NAME_BYTES || names[..index].contains(name)
            };
            if names.len() > most || names.iter().enumerate().any(is_bad) {
                return Err(format!(
                    "it takes up to {most} different label names with commas between, such as node,task"
                ));
            }
            Ok(names)
        };
        Ok(self.parsed("group_by", parse)?.unwrap_or_default())
    }

    pub fn max_nodes(&mut self) -> Result<Option<NonZeroUsize>, ApiError> {
        self.parsed("max_nodes", parse_count)
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>, ApiError> {
        self.choice(name, [("true", true), ("false", false)])
    }

    pub fn string(&mut self, name: &'static str) -> Result<Option<String>, ApiError> {
        self.parsed(name, str::parse::<String>)
    }

    /// What `lines` and `build` ask of a graph in this format.
    pub fn lines(&mut self, format: Format) -> Result<Shape, ApiError> {
        let detail = format.detail(self.flag("lines")?);
        Ok(Shape { detail, build: self.string("build")?, ..Shape::default() })
    }

    /// What `focus` and `hide` ask of a graph's stacks.
    pub fn filters(&mut self) -> Result<Reshaping, ApiError> {
        let [focus, hide] = ["focus", "hide"].map(|name| {
            self.parsed(name, |text| {
                Some(text.trim()).filter(|it| !it.is_empty()).map(str::parse).transpose()
            })
        });
        Ok(Reshaping { focus: focus?.flatten(), hide: hide?.flatten(), is_inverted: false })
    }

    /// The same with `inverted`.
    pub fn reshaping(&mut self) -> Result<Reshaping, ApiError> {
        Ok(Reshaping { is_inverted: self.flag("inverted")?.unwrap_or(false), ..self.filters()? })
    }

    /// Every resource of OTLP names its service.
    pub fn format_and_groups(
        &mut self,
        limits: &Limits,
    ) -> Result<(Format, Vec<String>), ApiError> {
        let mut group_by = self.group_by(limits)?;
        let format = self.parsed("format", str::parse)?.unwrap_or_default();
        if format == Format::Otlp && !group_by.iter().any(|name| name == SERVICE_NAME) {
            group_by.insert(0, SERVICE_NAME.to_owned());
        }
        Ok((format, group_by))
    }

    /// For a route on which a default could do harm.
    pub fn refuse_empty_values(&self) -> Result<(), ApiError> {
        match self.given.iter().find(|(_, value)| value.is_empty()) {
            Some((name, _)) => {
                Err(ApiError::parameter(name, "it is empty; give it a value, or leave it out"))
            }
            None => Ok(()),
        }
    }

    /// Refuses any parameter that was not asked for.
    pub fn finish(self) -> Result<(), ApiError> {
        let Some((unknown, _)) =
            self.given.iter().find(|(name, _)| !self.asked_for.contains(&name.as_str()))
        else {
            return Ok(());
        };
        let known =
            if self.asked_for.is_empty() { "none".to_owned() } else { self.asked_for.join(", ") };
        let hint = if self.asked_for.contains(&"query") {
            ". Other labels go in query={name=\"value\"}"
        } else {
            ""
        };
        let message = format!("unknown parameter {unknown:?}; this route takes {known}{hint}");
        Err(ApiError::new(StatusCode::BAD_REQUEST, message))
    }
}

pub fn parse_selector(text: &str, limits: &Limits) -> Result<Selector, String> {
    let max_bytes = limits.max_selector_size;
    if text.len() > max_bytes {
        return Err(format!(
            "the selector has more than {max_bytes} bytes (--max-selector-size); shorten it"
        ));
    }
    memory::keep_room(costs::parsing(text)).map_err(|shortage| shortage.to_string())?;
    text.parse::<Selector>().map_err(|error| error.to_string())
}

pub fn parse_count(text: &str) -> Result<NonZeroUsize, String> {
    text.parse().map_err(|_| format!("{text:?} is not a whole number above zero, such as 8192"))
}

/// For the routes that know only the time of threads.
pub fn require_thread_time(query: &Query) -> Result<(), ApiError> {
    if TypeSelection::ALL.contains(&query.types)
        || query.types.type_id().as_ref() == Some(&waits::BLOCKER)
    {
        Ok(())
    } else {
        Err(ApiError::parameter("type", "this route takes only on_cpu, off_cpu, full or blocker"))
    }
}
