//! Reads a list of tokens: one a line, perhaps with a selector, among blank lines and `#` comments.

use std::collections::HashMap;

use profiler_model::{Selector, selector::Matcher};

use super::Token;

/// Proxies refuse headers of about twice this.
const MAX_TOKEN_BYTES: usize = 4096;

/// A line that is no token.
#[derive(Debug, thiserror::Error)]
#[error("line {line} {problem}")]
pub struct ListError {
    line: usize,
    problem: String,
}

/// `had_selectors` says whether the list that it replaces has any.
pub(super) fn parse(
    bytes: &[u8],
    takes_selectors: bool,
    had_selectors: bool,
) -> Result<Vec<Token>, ListError> {
    // A byte order mark overrides the encoding.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split_inclusive(['\n', '\r']).map(str::trim_start));
    let (mut tokens, mut selectors, mut doubt) = (Vec::new(), HashMap::new(), None);
    for (line, text) in lines.filter(|(_, text)| !text.is_empty() && !text.starts_with('#')) {
        let refuse = |problem: String| ListError { line, problem };
        let token = parse_line(text.trim_end(), takes_selectors).map_err(refuse)?;
        // Its selector may have been cut off, or have been an empty variable.
        if token.selector.is_none() && !text[token.secret.len()..].starts_with(['\n', '\r']) {
            doubt = doubt.or(Some(line));
        }
        let own = token.selector_text();
        let (first, earlier) = selectors.entry(token.secret.clone()).or_insert((line, own.clone()));
        if *earlier != own {
            return Err(refuse(format!(
                "has the token of line {first} with another selector; give each selector a token of its own"
            )));
        }
        tokens.push(token);
    }
    match doubt {
        Some(line) if had_selectors || tokens.iter().any(|it| it.selector.is_some()) => Err(ListError {
            line,
            problem: "may have lost its selector; if the token is to allow everything, put a line break right after it".into(),
        }),
        _ => Ok(tokens),
    }
}

fn parse_line(text: &str, takes_selectors: bool) -> Result<Token, String> {
    if text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
        return Err(
            "is not UTF-8 text; save it as UTF-8, and encode a random token in hex or base64"
                .into(),
        );
    }
    let (secret, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    if let Some(problem) = problem(secret) {
        return Err(problem.into());
    }
    let selector = match rest.trim_start() {
        "" => None,
        rest if !rest.starts_with('{') => {
            return Err("has a space in it, and no selector after that; write one token a line, and start a \
                        comment's line with #"
                .into());
        }
        _ if !takes_selectors => {
            return Err("has a selector, which only read and admin tokens take".into());
        }
        rest => Some(
            rest.parse::<Selector>()
                .map_err(|error| format!("has a malformed selector: {error}"))?,
        ),
    };
    // A template with a missing value must not open everything.
    if selector.as_ref().is_some_and(|it| it.matchers().is_empty()) {
        return Err(
            "has an empty selector; give it a condition, or leave it out to allow everything"
                .into(),
        );
    }
    let is_unset = |it: &Matcher| it.value().is_empty() && it.accepts("");
    if selector.as_ref().is_some_and(|it| it.matchers().iter().any(is_unset)) {
        return Err(
            r#"has a selector with an empty value; for series without a label, write NAME!~".+""#
                .into(),
        );
    }
    Ok(Token { secret: secret.to_owned(), selector })
}

/// A selector that lost the space before it, or slipped to the next line, would leave a token that sees everything.
fn has_selector(text: &str) -> bool {
    let is_condition = |quote| {
        text.ends_with(quote) && ['=', '~'].iter().any(|it| text.contains(&format!("{it}{quote}")))
    };
    ['"', '\''].into_iter().any(is_condition)
        || text.split_once('{').is_some_and(|(before, after)| {
            before.is_empty()
                || (after.contains(['=', '~'])
                    && (after.ends_with('}') || after.contains(['"', '\''])))
        })
}

fn problem(text: &str) -> Option<&'static str> {
    Some(if has_selector(text) {
        "has a selector in place of a token, or within one; write the token, a space and the selector on one line"
    } else if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        "has a character that a header cannot carry; use ASCII letters, digits and punctuation"
    } else if text.starts_with(['"', '\'']) {
        "starts with a quotation mark; write the token without"
    } else if text.len() > MAX_TOKEN_BYTES {
        "is longer than the 4096 characters that a token may have"
    } else {
        return None;
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        for saved in [
            b"new+/=\nold".to_vec(),
            b"new+/=\nold\n".to_vec(),
            b"new+/=\r\nold\r\n".to_vec(),
            b"new+/=\rold\r".to_vec(),
            b"\xef\xbb\xbfnew+/=\r\nold".to_vec(),
            b"\n# since M\xe4rz\n  new+/= \t\n\n#revoked\nold\n\n".to_vec(),
            utf16("\u{feff}new+/=\r\nold\r\n", u16::to_le_bytes),
            utf16("\u{feff}new+/=\nold", u16::to_be_bytes),
        ] {
            let tokens = parse(&saved, true, false).unwrap();
            assert_eq!(tokens.iter().map(Token::expose).collect::<Vec<_>>(), ["new+/=", "old"]);
            assert_eq!(format!("{tokens:?}"), "[[token], [token]]");
        }
    }

    #[test]
    fn a_selector_follows_its_token_where_selectors_are_taken() {
        let saved = "a{b\nshop\t { namespace = \"sh\u{f6}p #1\", job!~'x|y' } \r\n".as_bytes();
        let tokens = parse(saved, true, false).unwrap();
        let found: Vec<_> = tokens.iter().map(|it| (it.expose(), it.selector_text())).collect();
        let selector = "{job!~\"x|y\",namespace=\"sh\u{f6}p #1\"}".to_owned();
        assert_eq!(found, [("a{b", None), ("shop", Some(selector))]);
        assert!(
            parse(saved, false, false)
                .unwrap_err()
                .to_string()
                .starts_with("line 2 has a selector")
        );
    }

    #[test]
    fn a_line_that_is_no_token_is_named_by_its_number_alone() {
        for (saved, expected) in [
            (b"a\r\nBearer s3cret\r\n".to_vec(), "line 2 has a space"),
            (b"\"s3cret\"".to_vec(), "line 1 starts with a quotation mark"),
            ("\n\ns3cret\u{e9}".into(), "line 3 has a character"),
            (b"s3cret\xff".to_vec(), "line 1 is not UTF-8"),
            (utf16("s3cret", u16::to_le_bytes), "line 1 is not UTF-8"),
            (b"s3cret".repeat(1000), "line 1 is longer"),
            (br#"s3cret {team="a""#.to_vec(), "line 1 has a malformed selector: expected , or }"),
            (br"s3cret {team=a}".to_vec(), "line 1 has a malformed selector: expected a value"),
            ("s3cret {team=\u{201c}a\u{201d}}".into(), "line 1 has a malformed selector"),
            (br#"s3cret {team="a"} {job="b"}"#.to_vec(), "line 1 has a malformed selector"),
            (b"s3cret { }".to_vec(), "line 1 has an empty selector"),
            (br#"s3cret {team=""}"#.to_vec(), "line 1 has a selector with an empty value"),
            (b"s3cret\nteam=\"a\"\n".to_vec(), "line 2 has a selector in place"),
            (b"a {team=\"a\"}\ns3cret".to_vec(), "line 2 may have lost its selector"),
            (b"s3cret \r\na {team=\"a\"}\r\n".to_vec(), "line 1 may have lost its selector"),
            (br#"s3cret team="a""#.to_vec(), "line 1 has a space"),
            (br#"s3cret # {team="a"}"#.to_vec(), "line 1 has a space"),
            (br#"s3cret{team="a"}"#.to_vec(), "line 1 has a selector in place"),
            (br"s3cret{team=a}".to_vec(), "line 1 has a selector in place"),
            (b"s3cret\n  {team=\"a\"}".to_vec(), "line 2 has a selector in place"),
            (
                b"s3cret {team=\"a\"}\ns3cret".to_vec(),
                "line 2 has the token of line 1 with another",
            ),
        ] {
            let error = parse(&saved, true, false).unwrap_err();
            assert!(error.to_string().starts_with(expected), "{error}");
            assert!(!format!("{error} {error:?}").contains("s3cret"));
        }
    }
}
