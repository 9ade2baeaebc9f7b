//! The ways to write `from` and `until`.

use profiler_model::{DurationError, parse_duration};

use crate::clock::{self, NANOS_PER_MILLI, NANOS_PER_SECOND};

/// As seconds this is the year 5138, and as milliseconds 1973.
const FIRST_MILLIS: i128 = 100_000_000_000;
/// Larger numbers are microseconds or nanoseconds by mistake.
const END_OF_MILLIS: i128 = 1000 * FIRST_MILLIS;

/// Gives Unix nanoseconds. Times before 1970 or after 2262, where no sample can be, move to those years.
pub fn parse(text: &str, now_unix_nanos: i64) -> Result<i64, String> {
    if is_bare_date_or_clock(text) {
        return Err(format!(
            "{text:?} would be Unix time, far from what it seems to mean; write it like 2026-01-31T03:12:00Z"
        ));
    }
    let nanos = match text.strip_prefix("now") {
        Some(offset) => relative(offset)?.map(|offset| i128::from(now_unix_nanos) + offset),
        None => unix(text).or_else(|| rfc_3339(text)),
    };
    let nanos = nanos.ok_or_else(|| {
        format!(
            "{text:?} is not a time: use RFC 3339 (2026-01-31T03:12:00Z), Unix seconds or milliseconds, now, or now-15m"
        )
    })?;
    Ok(i64::try_from(nanos.max(0)).unwrap_or(i64::MAX))
}

/// Like [`parse`], but 16 digits are microseconds and 19 are nanoseconds, as Pyroscope's SDKs send them.
pub fn parse_any_precision(text: &str, now_unix_nanos: i64) -> Result<i64, String> {
    match (text.len(), text.parse::<i64>()) {
        (16, Ok(micros @ 0..)) => Ok(micros.saturating_mul(1000)),
        (19, Ok(nanos @ 0..)) => Ok(nanos),
        _ => parse(text, now_unix_nanos),
    }
}

/// `0312`, `20261229`, `202612290312` or `20261229031200`. No sample has any of these as its Unix time.
fn is_bare_date_or_clock(text: &str) -> bool {
    let is_clock = text.len() == 4 && text < "2400" && text.as_bytes()[2] < b'6';
    let is_date = matches!(text.len(), 8 | 12 | 14) && text.starts_with("20");
    (is_clock || is_date) && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A `+` that was not percent-encoded arrives as a space, here and in a time zone's offset.
fn relative(offset: &str) -> Result<Option<i128>, String> {
    let (sign, duration) = match offset.split_at_checked(1) {
        Some(("-", duration)) => (-1, duration),
        Some(("+" | " ", duration)) => (1, duration),
        _ => return Ok(offset.is_empty().then_some(0)),
    };
    match parse_duration(duration) {
        Ok(duration) => Ok(Some(sign * i128::from(clock::nanos(duration)))),
        Err(DurationError::Zero) => Ok(Some(0)),
        Err(error) => Err(error.to_string()),
    }
}

fn unix(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let whole = whole.parse().ok().filter(|&whole: &i128| whole < END_OF_MILLIS)?;
    let unit = i128::from(if whole < FIRST_MILLIS { NANOS_PER_SECOND } else { NANOS_PER_MILLI });
    let billionths: i128 = format!("{fraction:0<9.9}").parse().ok()?;
    Some(whole * unit + billionths * unit / i128::from(NANOS_PER_SECOND))
}

fn rfc_3339(text: &str) -> Option<i128> {
    let with_plus =
        || text.rsplit_once(' ').and_then(|(time, offset)| format!("{time}+{offset}").parse().ok());
    text.parse().ok().or_else(with_plus).map(jiff::Timestamp::as_nanosecond)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BILLENNIUM: i64 = 1_000_000_000_000_000_000;

    #[test]
    fn every_form_names_the_same_instant() {
        for text in [
            "1000000000",
            "1000000000000",
            "2001-09-09T01:46:40Z",
            "2001-09-09T03:46:40+02:00",
            "2001-09-09T03:46:40 02:00",
            "now-15m",
        ] {
            assert_eq!(parse(text, BILLENNIUM + 900_000_000_000), Ok(BILLENNIUM), "{text}");
        }
        assert_eq!(parse("1000000000.25", 0), Ok(BILLENNIUM + 250_000_000));
        assert_eq!(
            ["now", "now-0s", "now+1s", "now 1s"].map(|text| parse(text, 5).unwrap()),
            [5, 5, 1_000_000_005, 1_000_000_005]
        );
    }

    #[test]
    fn an_upload_may_give_its_time_in_any_precision() {
        for zeros in [9, 12, 15, 18] {
            assert_eq!(parse_any_precision(&format!("1{}", "0".repeat(zeros)), 0), Ok(BILLENNIUM));
        }
    }

    #[test]
    fn far_times_are_clamped() {
        assert_eq!(parse("1900-01-01T00:00:00Z", 0), Ok(0));
        assert_eq!(parse("9999999999", 0), Ok(i64::MAX));
    }

    #[test]
    fn mistakes_say_what_is_taken() {
        for text in [
            "yesterday",
            "nowé",
            "-5",
            "1e9",
            ".",
            "1000000000000000000",
            "2001-09-09",
            "2001-09-09T01:46:40",
        ] {
            assert!(parse(text, 0).unwrap_err().contains("RFC 3339"), "{text}");
        }
        for text in ["0312", "1530", "20261229", "202612290312", "20261229031200"] {
            assert!(parse(text, 0).unwrap_err().contains("would be Unix time"), "{text}");
        }
        assert!(parse("now-15", 0).unwrap_err().contains("need a unit"));
    }
}
