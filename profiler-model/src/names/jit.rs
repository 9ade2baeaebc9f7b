//! The names that JIT compilers write into a perf map.

const MAX_BYTES: usize = 1024;
/// V8 starts a function's name with one of these, and a sign for the tier that compiled it.
const V8_TAGS: [&str; 6] =
    ["JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:"];

/// A function has one name, whichever tier runs it, and whether its file is named by a path or a URL.
pub fn of_symbol(text: &str) -> String {
    let name = match V8_TAGS.iter().find_map(|tag| text.strip_prefix(tag)) {
        Some(rest) => rest.trim_start_matches(['~', '^', '+', '*', '\'']),
        None => text.trim_start(),
    };
    let name = name[..name.floor_char_boundary(MAX_BYTES)].replacen(" file:///", " /", 1);
    let name = name.replace(char::is_control, "\u{fffd}");
    if name.is_empty() || name.starts_with(' ') { format!("(anonymous){name}") } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tiers_of_a_javascript_function_have_one_name() {
        for text in ["JS:~f a.js:1:2", "JS:*'f a.js:1:2", "LazyCompile:^f a.js:1:2"] {
            assert_eq!(of_symbol(text), "f a.js:1:2");
        }
        assert_eq!(of_symbol("JS:~f file:///a.mjs:1:2"), "f /a.mjs:1:2");
        assert_eq!(of_symbol("JS:* a.js:3:4"), "(anonymous) a.js:3:4");
    }
}
