//! The selector grammar: `{` name operator string, ... `}`, with the strings of `PromQL`.

use std::str::FromStr;

use super::{MAX_REGEXES, Matcher, Operator, Selector};

/// Why a text is not a selector.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{problem} at character {position}; a selector looks like {{node=\"a\",task=~\"worker.*\"}}"
)]
pub struct ParseError {
    problem: String,
    /// Counted from 1.
    position: usize,
}

impl FromStr for Selector {
    type Err = ParseError;

    /// Blank text selects everything, like `{}`.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.trim().is_empty() {
            Ok(Self::default())
        } else {
            Parser { text, rest: text }.selector()
        }
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Parser<'_> {
    fn selector(mut self) -> Result<Selector, ParseError> {
        let mut selector = Selector::default();
        let mut regexes = 0;
        if !self.eat("{") {
            return Err(self.error("expected {"));
        }
        while !self.eat("}") {
            let matcher = self.matcher()?;
            regexes +=
                usize::from(matches!(matcher.operator, Operator::Matches | Operator::NotMatches));
            if regexes > MAX_REGEXES {
                return Err(self.error(format!("more than {MAX_REGEXES} regular expressions")));
            }
            selector.push(matcher);
            if !self.eat(",") && !self.rest.starts_with('}') {
                return Err(self.error("expected , or }"));
            }
        }
        if self.rest.trim().is_empty() {
            Ok(selector)
        } else {
            Err(self.error("expected nothing after }"))
        }
    }

    fn matcher(&mut self) -> Result<Matcher, ParseError> {
        let name = self.name()?;
        // `=~` must be tried before `=`.
        let operators =
            [Operator::Matches, Operator::NotMatches, Operator::NotEqual, Operator::Equal];
        let operator = operators.into_iter().find(|operator| self.eat(operator.as_str()));
        let operator = operator.ok_or_else(|| self.error("expected =, !=, =~ or !~"))?;
        let before_value = Parser { ..*self };
        let value = self.string()?.ok_or_else(|| self.error("expected a value in quotes"))?;
        Matcher::new(name, operator, value).map_err(|error| {
            // The last line holds the reason; those before it draw the pattern.
            let error = error.to_string();
            let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            before_value.error(format!("bad regular expression ({reason})"))
        })
    }

    fn name(&mut self) -> Result<String, ParseError> {
        let name = if let Some(quoted) = self.string()? {
            quoted
        } else if self.rest.starts_with(|c: char| c.is_ascii_digit()) {
            String::new()
        } else {
            let end = self
                .rest
                .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .unwrap_or(self.rest.len());
            let (name, rest) = self.rest.split_at(end);
            self.rest = rest;
            name.to_owned()
        };
        if name.is_empty() { Err(self.error("expected a label name or }")) } else { Ok(name) }
    }

    /// A quoted string, if one starts here. Backticks take no escapes.
    fn string(&mut self) -> Result<Option<String>, ParseError> {
        let Some(quote) = ["\"", "'", "`"].into_iter().find(|quote| self.eat(quote)) else {
            return Ok(None);
        };
        // Bytes, because `\xc3\xa9` is one character.
        let mut bytes = Vec::new();
        loop {
            if let Some(rest) = self.rest.strip_prefix(quote) {
                self.rest = rest;
                return String::from_utf8(bytes)
                    .map(Some)
                    .map_err(|_| self.error("the escapes are not UTF-8"));
            }
            match self
                .next_char()
                .ok_or_else(|| self.error(format!("expected the closing {quote}")))?
            {
                '\\' if quote != "`" => {
                    let unknown =
                        "bad escape (write \\\\ for a backslash, or quote with backticks)";
                    self.escape(&mut bytes).ok_or_else(|| self.error(unknown))?;
                }
                c => bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
    }

    fn escape(&mut self, bytes: &mut Vec<u8>) -> Option<()> {
        if self.rest.starts_with(|c: char| c.is_digit(8)) {
            bytes.push(self.number(3, 8)?.try_into().ok()?);
            return Some(());
        }
        let c = match self.next_char()? {
            'x' => {
                bytes.push(self.number(2, 16)?.try_into().ok()?);
                return Some(());
            }
            'u' => char::from_u32(self.number(4, 16)?)?,
            'U' => char::from_u32(self.number(8, 16)?)?,
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            c @ ('\\' | '"' | '\'') => c,
            _ => return None,
        };
        bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
        Some(())
    }

    fn number(&mut self, digits: usize, radix: u32) -> Option<u32> {
        (0..digits)
            .try_fold(0, |number, _| Some(number * radix + self.next_char()?.to_digit(radix)?))
    }

    fn next_char(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    /// Skips spaces, then takes `token` if it comes next.
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn error(&self, problem: impl Into<String>) -> ParseError {
        let read = &self.text[..self.text.len() - self.rest.len()];
        ParseError { problem: problem.into(), position: read.chars().count() + 1 }
    }
}
