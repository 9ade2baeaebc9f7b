//! Turns Pyroscope's way of naming samples, a type id with a selector and milliseconds, into a query.

use profiler_model::{
    Labels, Selector, TimeRange, TypeId, TypeSelection,
    selector::{Matcher, Operator},
};

use super::invalid;
use crate::{
    clock::NANOS_PER_MILLI,
    http::{ApiError, params::parse_selector},
    limits::Limits,
    query::{Helpers, Query},
};

/// Labels that no series stores, and that each has by its type: the id, and its first part.
pub const PROFILE_TYPE: &str = "__profile_type__";
const NAME: &str = "__name__";

/// The year 2116. Steps can be added to it without overflow.
const END_OF_TIME: i64 = i64::MAX / 2;
/// A selector bounds the cost of its regular expressions, so this bounds that of a request.
const MAX_SELECTORS: usize = 8;

/// The samples of one profile type.
pub struct Subject {
    pub query: Query,
    pub type_id: TypeId,
}

impl Subject {
    pub fn new(
        limits: &Limits,
        type_id: &str,
        selector: &str,
        range: TimeRange,
    ) -> Result<Self, ApiError> {
        let profile_type = parse_type(type_id).map_err(|it| invalid("profile_typeID", it))?;
        let selector =
            parse_selector(selector, limits).map_err(|it| invalid("label_selector", it))?;
        Ok(Self::of(profile_type, &selector, range))
    }

    /// From `type_id{selector}`.
    pub fn parse(limits: &Limits, text: &str, range: TimeRange) -> Result<Self, String> {
        let (type_id, selector) = split(text);
        Ok(Self::of(parse_type(type_id)?, &parse_selector(selector, limits)?, range))
    }

    fn of((types, type_id): (TypeSelection, TypeId), given: &Selector, range: TimeRange) -> Self {
        let (of_type, mut selector) = divide(given.matchers());
        if !of_type.matches(&type_labels(&type_id)) {
            // No stored series has this label, so nothing matches.
            selector.push(Matcher::equal(PROFILE_TYPE, type_id.as_str()));
        }
        Self { query: Query { selector, types, range, helpers: Helpers::All }, type_id }
    }
}

/// The series that a list is made of, which may be of many types.
pub struct Listing {
    pub query: Query,
    /// The conditions on the [type's labels](type_labels).
    pub of_type: Selector,
}

impl Listing {
    /// All of `texts` must hold. Each is a selector, perhaps after a type's id.
    pub fn new(limits: &Limits, texts: &[String], range: TimeRange) -> Result<Self, ApiError> {
        let refuse = |problem| invalid("matchers", problem);
        if texts.len() > MAX_SELECTORS {
            return Err(refuse(format!("there are more than {MAX_SELECTORS}; join them into one")));
        }
        let mut matchers = Vec::new();
        for text in texts {
            let (type_id, selector) = split(text);
            if !type_id.is_empty() {
                let (_, type_id) = parse_type(type_id).map_err(refuse)?;
                matchers.push(Matcher::equal(PROFILE_TYPE, type_id.as_str()));
            }
            // Grafana makes a variable's query by putting `{}` after its type, which may have a selector already.
            let selector = selector.strip_suffix("{}").unwrap_or(selector);
            matchers
                .extend_from_slice(parse_selector(selector, limits).map_err(refuse)?.matchers());
        }
        let (of_type, selector) = divide(&matchers);
        let named = (of_type.matchers().iter())
            .filter(|it| it.name() == PROFILE_TYPE && it.operator() == Operator::Equal)
            .find_map(|it| TypeSelection::from_id(it.value()).ok());
        let types = named.unwrap_or(TypeSelection::Any);
        Ok(Self { query: Query { selector, types, range, helpers: Helpers::All }, of_type })
    }
}

pub fn type_labels(type_id: &TypeId) -> Labels {
    Labels::from_iter([(PROFILE_TYPE, type_id.as_str()), (NAME, type_id.name())])
}

/// An end of 0 is no end.
pub fn range(start_millis: i64, end_millis: i64) -> Result<TimeRange, ApiError> {
    let nanos = |millis: i64| millis.saturating_mul(NANOS_PER_MILLI).clamp(0, END_OF_TIME);
    if end_millis == 0 {
        return Ok(TimeRange::new(nanos(start_millis), END_OF_TIME));
    }
    if start_millis > end_millis {
        let problem =
            format!("{start_millis} is after end, {end_millis}; both are Unix milliseconds");
        return Err(invalid("start", problem));
    }
    Ok(TimeRange::new(nanos(start_millis), nanos(end_millis)))
}

pub fn is_unbounded(range: TimeRange) -> bool {
    range == TimeRange::new(0, END_OF_TIME)
}

fn split(text: &str) -> (&str, &str) {
    let (type_id, selector) = text.split_at(text.find('{').unwrap_or(text.len()));
    (type_id.trim(), selector.trim())
}

fn parse_type(text: &str) -> Result<(TypeSelection, TypeId), String> {
    let types = TypeSelection::from_id(text).map_err(|error| error.to_string())?;
    let type_id = types.type_id().ok_or_else(|| format!("{text:?} is not one profile type"))?;
    Ok((types, type_id))
}

/// Gives the conditions on the type, and those on stored labels.
fn divide(matchers: &[Matcher]) -> (Selector, Selector) {
    let (mut of_type, mut stored) = (Selector::default(), Selector::default());
    for matcher in matchers {
        let is_of_type = [PROFILE_TYPE, NAME].contains(&matcher.name());
        (if is_of_type { &mut of_type } else { &mut stored }).push(matcher.clone());
    }
    (of_type, stored)
}
