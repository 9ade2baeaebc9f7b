//! Access tokens, and where they come from. No message of this module holds a part of one.

mod list;
mod source;

use std::fmt;

use profiler_model::Selector;

pub use self::list::ListError;
pub use self::source::{Setting, SourceError, TokenSource};

/// A secret of visible ASCII characters. It has no `Display` and no `==`, so that it is neither logged nor
/// compared in variable time by accident.
#[derive(Clone)]
pub struct Token {
    secret: String,
    selector: Option<Selector>,
}

impl Token {
    /// The secret itself.
    pub fn expose(&self) -> &str {
        &self.secret
    }

    /// The selector that follows it on its line. It has a condition.
    pub fn selector(&self) -> Option<&Selector> {
        self.selector.as_ref()
    }

    fn selector_text(&self) -> Option<String> {
        self.selector.clone().map(|it| it.sorted().to_string())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[token]")
    }
}
