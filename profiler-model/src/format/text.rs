//! Names, times and amounts as people read them.

use std::{
    fmt::{self, Write},
    time::{Duration, UNIX_EPOCH},
};

/// Characters that end a line for some reader, or that XML forbids.
pub(super) fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}')
}

/// Writes each of the character's UTF-8 bytes as `\xNN`.
pub(super) fn write_hex(out: &mut impl Write, c: char) -> fmt::Result {
    c.encode_utf8(&mut [0; 4]).bytes().try_for_each(|byte| write!(out, "\\x{byte:02x}"))
}

/// Displays any text so that it stays text in XML and HTML, within an element or a quoted attribute.
/// Control characters, which XML cannot hold, read `\xNN`.
pub struct Markup<'a>(pub &'a str);

impl fmt::Display for Markup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            c if is_unprintable(c) => write_hex(f, c),
            c => f.write_char(c),
        })
    }
}

/// Displays nanoseconds in the largest unit that they fill, such as `1.50 s`.
pub struct Nanoseconds(pub u64);

impl fmt::Display for Nanoseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(f64, &str); 5] =
            [(3.6e12, "h"), (6e10, "min"), (1e9, "s"), (1e6, "ms"), (1e3, "µs")];
        let nanos = self.0 as f64;
        match UNITS.into_iter().find(|&(size, _)| nanos >= size) {
            Some((size, unit)) => write!(f, "{:.2} {unit}", nanos / size),
            None => write!(f, "{} ns", self.0),
        }
    }
}

/// Displays a value with its unit. Nanoseconds and bytes take the largest multiple that they fill.
pub(super) struct Quantity<'a>(pub u64, pub &'a str);

impl fmt::Display for Quantity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BYTES: [(u64, &str); 4] =
            [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
        let Self(value, unit) = *self;
        match (unit, BYTES.into_iter().find(|&(size, _)| value >= size)) {
            ("nanoseconds", _) => Nanoseconds(value).fmt(f),
            ("bytes", Some((size, unit))) => write!(f, "{:.2} {unit}", value as f64 / size as f64),
            ("count", _) => value.fmt(f),
            _ => write!(f, "{value} {}", Markup(unit)),
        }
    }
}

/// Displays Unix nanoseconds in RFC 3339, to the second. Times before 1970 read as its start.
pub struct Utc(pub i64);

impl fmt::Display for Utc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let since_epoch = Duration::from_nanos(u64::try_from(self.0).unwrap_or(0));
        humantime::format_rfc3339_seconds(UNIX_EPOCH + since_epoch).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_take_the_largest_unit_that_they_fill() {
        let shown =
            [999, 1_500, 2_500_000_000, 90_000_000_000].map(|nanos| Nanoseconds(nanos).to_string());
        assert_eq!(shown, ["999 ns", "1.50 µs", "2.50 s", "1.50 min"]);
    }

    #[test]
    fn other_units_are_named_and_stay_text() {
        let shown = [(1536, "bytes"), (9, "bytes"), (1536, "count"), (2, "<b>")]
            .map(|(value, unit)| Quantity(value, unit).to_string());
        assert_eq!(shown, ["1.50 KiB", "9 bytes", "1536", "2 &lt;b&gt;"]);
    }

    #[test]
    fn times_read_as_rfc_3339() {
        assert_eq!(Utc(1_000_000_000_500_000_000).to_string(), "2001-09-09T01:46:40Z");
    }
}
