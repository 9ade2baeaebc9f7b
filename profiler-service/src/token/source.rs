//! Takes tokens from a file or from the environment, and follows the file as it changes.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{ListError, Token, list};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The two ways to give one list of tokens. There is no flag for a token itself, as anyone can read a
/// command line.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The flag that names a file.
    pub flag: &'static str,
    /// The environment variable that holds tokens.
    pub variable: &'static str,
    /// Whether a selector may follow a token.
    pub takes_selectors: bool,
}

/// Why the tokens that were asked for cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    /// It is not clear which is meant.
    #[error("both {} and {} are set; give one of them", .0.flag, .0.variable)]
    Both(Setting),
    /// The name is not repeated, as it may be a token that was given in its place.
    #[error(
        "{} names no file that exists. It takes a file's path; a token itself goes in {}",
        .0.flag,
        .0.variable
    )]
    NoFile(Setting),
    /// The file exists.
    #[error("cannot read {0}: {1}")]
    Unreadable(String, io::Error),
    /// A line is no token.
    #[error("{0}: {1}")]
    Malformed(String, ListError),
    /// It has only blank lines and comments.
    #[error("{0} holds no token; write one a line, such as the output of `openssl rand -hex 32`")]
    Empty(String),
}

/// The tokens of one [`Setting`].
#[derive(Debug)]
pub struct TokenSource {
    setting: Setting,
    /// The file to follow. A pipe can be read only once.
    file: Option<PathBuf>,
    tokens: Vec<Token>,
    /// Why the file could not be read again, once that has been logged.
    failure: Option<String>,
}

impl TokenSource {
    /// Reads `file` or else the variable, and gives `None` if neither is set. An empty name or variable counts
    /// as unset, because that is how Compose files and Helm charts pass a value that nobody gave.
    pub fn open(setting: Setting, file: Option<&Path>) -> Result<Option<Self>, SourceError> {
        let file = file.filter(|file| !file.as_os_str().is_empty());
        let value = std::env::var_os(setting.variable).filter(|value| !value.is_empty());
        let (origin, bytes) = match (file, value) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => return Err(SourceError::Both(setting)),
            (Some(file), None) => (describe(setting, file), read(setting, file)?),
            (None, Some(value)) => (setting.variable.to_owned(), value.into_encoded_bytes()),
        };
        let tokens = list::parse(&bytes, setting.takes_selectors, false)
            .map_err(|error| SourceError::Malformed(origin.clone(), error))?;
        if tokens.is_empty() {
            return Err(SourceError::Empty(origin));
        }
        let file = file.filter(|file| file.is_file()).map(Path::to_owned);
        Ok(Some(Self { setting, file, tokens, failure: None }))
    }

    /// In the order of their lines. There are none once the file has been emptied.
    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    /// Whether the last [`refresh`](Self::refresh) failed.
    pub fn is_stale(&self) -> bool {
        self.failure.is_some()
    }

    /// Reads the file again, and logs a change. If it is missing or malformed, the tokens stay as they were.
    pub fn refresh(&mut self) {
        let Some(file) = &self.file else { return };
        let origin = describe(self.setting, file);
        let had_selectors = self.tokens.iter().any(|it| it.selector.is_some());
        let tokens = read(self.setting, file).and_then(|bytes| {
            let tokens = list::parse(&bytes, self.setting.takes_selectors, had_selectors);
            tokens.map_err(|error| SourceError::Malformed(origin.clone(), error))
        });
        match tokens {
            Ok(tokens) => {
                let line = |it: &Token| (it.secret.clone(), it.selector_text());
                let is_same = tokens.iter().map(line).eq(self.tokens.iter().map(line));
                if self.failure.take().is_some() || !is_same {
                    match tokens.len() {
                        0 => tracing::warn!("{origin} holds no token any more"),
                        count => tracing::info!("read {origin} again; tokens in it: {count}"),
                    }
                }
                self.tokens = tokens;
            }
            Err(error) => {
                let failure = Some(error.to_string());
                if failure != self.failure {
                    tracing::error!("{error}. The tokens that were read before stay in use");
                }
                self.failure = failure;
            }
        }
    }
}

fn describe(setting: Setting, file: &Path) -> String {
    format!("{} {}", setting.flag, file.display())
}

fn read(setting: Setting, file: &Path) -> Result<Vec<u8>, SourceError> {
    let mut bytes = Vec::new();
    let outcome = File::open(file)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::InvalidFilename => {
                SourceError::NoFile(setting)
            }
            _ => SourceError::Unreadable(describe(setting, file), error),
        });
    if outcome? as u64 > MAX_FILE_BYTES {
        let error = io::Error::other("it is larger than 1 MiB, so it is no list of tokens");
        return Err(SourceError::Unreadable(describe(setting, file), error));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const SETTING: Setting =
        Setting { flag: "--token-file", variable: "NOBODY_SETS_THIS", takes_selectors: true };

    #[test]
    fn a_file_is_followed_and_only_a_readable_one_revokes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "old\n").unwrap();
        let mut source = TokenSource::open(SETTING, Some(file.path())).unwrap().unwrap();
        let mut after = |change: io::Result<()>| {
            change.unwrap();
            source.refresh();
            let tokens: Vec<_> = source.tokens().iter().map(Token::expose).collect();
            (tokens.join(" "), source.is_stale())
        };
        assert_eq!(after(fs::write(&file, "new\nold\n")), ("new old".to_owned(), false));
        assert_eq!(after(fs::write(&file, "shop {team='a'}")), ("shop".to_owned(), false));
        assert_eq!(after(fs::write(&file, "sho")), ("shop".to_owned(), true));
        assert_eq!(after(fs::write(&file, "new\nold\n")), ("new old".to_owned(), false));
        assert_eq!(after(fs::write(&file, "two words\n")), ("new old".to_owned(), true));
        assert_eq!(after(fs::remove_file(&file)), ("new old".to_owned(), true));
        assert_eq!(after(fs::write(&file, "#new\n")), (String::new(), false));
    }

    #[test]
    fn a_file_that_is_no_list_of_tokens_is_refused() {
        let refusal =
            |path: &str| TokenSource::open(SETTING, Some(Path::new(path))).unwrap_err().to_string();
        assert!(refusal("/dev/null").starts_with("--token-file /dev/null holds no token"));
        assert!(refusal("/dev/zero").contains("larger than 1 MiB"));
        assert!(refusal("/").starts_with("cannot read --token-file /: Is a directory"));
        assert!(!refusal("s3cret").contains("s3cret"));
    }
}
