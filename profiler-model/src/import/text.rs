//! What the formats of text share.

use std::{borrow::Cow, fmt};

use super::{Budget, ImportError, Result};

/// As much of a bad line as an error quotes.
const QUOTED_BYTES: usize = 80;

/// UTF-8, unless a byte order mark says otherwise, and whether any bytes had to be replaced.
pub fn decode<'a>(bytes: &'a [u8], budget: &Budget) -> Result<(Cow<'a, str>, bool)> {
    budget.ask(if str::from_utf8(bytes).is_ok() { 0 } else { 3 * bytes.len() })?;
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    Ok((text, is_damaged))
}

/// A line ends with LF, CR and LF, or CR.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r'))
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub fn ends_in_a_count(line: &str) -> bool {
    line.rsplit_once(char::is_whitespace).is_some_and(|(_, last)| is_digits(last))
}

/// A long line shows its end, where a count would be.
pub fn bad(number: usize, line: &str, why: impl fmt::Display) -> ImportError {
    let start = line.ceil_char_boundary(line.len().saturating_sub(QUOTED_BYTES));
    let cut = if start > 0 { "..." } else { "" };
    ImportError::Malformed(format!("line {number} ({cut}{:?}) {why}", &line[start..]))
}
