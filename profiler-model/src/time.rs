//! Durations as users type them, and ranges of wall-clock time.

use std::time::Duration;

const NANOS_PER_MILLI: i64 = 1_000_000;
/// Short enough that adding it to any clock cannot overflow.
const LONGEST: Duration = Duration::from_hours(100 * 366 * 24);

/// The half-open interval `[from, until)` of wall-clock time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TimeRange {
    /// The first instant within the range.
    pub from_unix_nanos: i64,
    /// The first instant after the range.
    pub until_unix_nanos: i64,
}

impl TimeRange {
    /// The range between two instants.
    pub fn new(from_unix_nanos: i64, until_unix_nanos: i64) -> Self {
        Self { from_unix_nanos, until_unix_nanos }
    }

    /// The range's length, or 0 if it ends before it starts.
    pub fn duration_nanos(self) -> i64 {
        self.until_unix_nanos.saturating_sub(self.from_unix_nanos).max(0)
    }

    /// Whether the instant lies within the range.
    pub fn contains(self, unix_nanos: i64) -> bool {
        (self.from_unix_nanos..self.until_unix_nanos).contains(&unix_nanos)
    }

    /// The smallest range that holds both.
    #[must_use]
    pub fn hull(self, other: Self) -> Self {
        Self::new(
            self.from_unix_nanos.min(other.from_unix_nanos),
            self.until_unix_nanos.max(other.until_unix_nanos),
        )
    }

    /// The start, rounded down to Unix milliseconds.
    pub fn start_millis(self) -> i64 {
        self.from_unix_nanos.div_euclid(NANOS_PER_MILLI)
    }

    /// The end, rounded up to Unix milliseconds.
    pub fn end_millis(self) -> i64 {
        self.until_unix_nanos.saturating_add(NANOS_PER_MILLI - 1).div_euclid(NANOS_PER_MILLI)
    }
}

/// Why a text is not a duration.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    /// A bare number.
    #[error("durations need a unit: write {0}s for seconds, or use ms, m, h or d")]
    NoUnit(String),
    /// No time at all.
    #[error("the duration must be longer than zero, such as 10s")]
    Zero,
    /// More than a century.
    #[error("the duration must be at most 100 years")]
    TooLong,
    /// Anything else.
    #[error(
        "{0:?} is not a duration: write a number and a unit, such as 500ms, 10s, 15m, 2h or 30d"
    )]
    Malformed(String),
}

/// Parses a positive duration with units, such as `10s` or `1h 30m`. It serves as a clap `value_parser`.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let text = text.trim();
    if text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || c == '.')
    {
        return Err(DurationError::NoUnit(text.to_owned()));
    }
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err(DurationError::Zero),
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => Err(DurationError::TooLong),
        Err(_) => Err(DurationError::Malformed(text.to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_with_units_parse() {
        assert_eq!(parse_duration("250ms"), Ok(Duration::from_millis(250)));
        assert_eq!(parse_duration("1h 30m"), Ok(Duration::from_mins(90)));
        assert_eq!(parse_duration("30d"), Ok(Duration::from_hours(720)));
    }

    #[test]
    fn each_mistake_has_its_own_message() {
        assert_eq!(parse_duration("30"), Err(DurationError::NoUnit("30".into())));
        assert_eq!(parse_duration("0s"), Err(DurationError::Zero));
        assert_eq!(parse_duration("99999999999999999999d"), Err(DurationError::TooLong));
        assert_eq!(parse_duration("200y"), Err(DurationError::TooLong));
        for text in ["", "-5s", "soon", "5 parsecs"] {
            assert_eq!(parse_duration(text), Err(DurationError::Malformed(text.into())));
        }
    }

    #[test]
    fn milliseconds_round_outward() {
        let range = TimeRange::new(1_999_999, 2_000_001);
        assert_eq!((range.start_millis(), range.end_millis()), (1, 3));
    }
}
