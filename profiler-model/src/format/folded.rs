//! Folded stacks: `root;...;leaf nanoseconds`, one line for each stack.

use std::fmt;

use super::text::{is_unprintable, write_hex};
use crate::FlameGraph;

pub(super) struct Folded<'a>(pub &'a FlameGraph);

impl fmt::Display for Folded<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self
            .0
            .frames()
            .iter()
            .map(|frame| escape(&frame.to_string()))
            .collect::<Result<Vec<_>, _>>()?;
        let mut line = String::new();
        // Where the line ends after each ancestor, the root included.
        let mut ends = vec![0];
        for node in &self.0.nodes()[1..] {
            ends.truncate(node.depth);
            line.truncate(ends[node.depth - 1]);
            if node.depth > 1 {
                line.push(';');
            }
            line.push_str(&names[node.frame]);
            ends.push(line.len());
            if node.self_time > 0 {
                writeln!(f, "{line} {}", node.self_time)?;
            }
        }
        Ok(())
    }
}

/// The format has no quoting, so whatever a reader would split at or trim becomes `\xNN`. So does a backslash
/// before an `x`, which keeps different names different.
fn escape(name: &str) -> Result<String, fmt::Error> {
    if name.is_empty() {
        return Ok("[unnamed]".to_owned());
    }
    let mut escaped = String::with_capacity(name.len());
    for (at, c) in name.char_indices() {
        let rest = &name[at + c.len_utf8()..];
        let trimmed = c.is_whitespace() && (at == 0 || rest.is_empty());
        if c == ';' || is_unprintable(c) || trimmed || (c == '\\' && rest.starts_with('x')) {
            write_hex(&mut escaped, c)?;
        } else {
            escaped.push(c);
        }
    }
    Ok(escaped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_would_break_a_line_is_escaped() {
        assert_eq!(escape("Map -> \"Sink\" (1/2) é\\n").unwrap(), "Map -> \"Sink\" (1/2) é\\n");
        assert_eq!(escape(" a;b\n\0\u{2028} ").unwrap(), r"\x20a\x3bb\x0a\x00\xe2\x80\xa8\x20");
        assert_eq!(escape(r"a\x3bb").unwrap(), r"a\x5cx3bb");
    }
}
