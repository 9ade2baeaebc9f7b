//! Parsers for the flags that both programs have.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

/// Parses a number of bytes above zero, with or without a unit.
pub fn parse_size<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|&size| size > 0)
        .and_then(|size| size.try_into().ok())
        .ok_or("write a size above zero, such as 4096, 8KiB or 32MiB")
}

/// Checks `--log`. `tracing` takes any bare word for a module's name, so a misspelt level would silence everything.
pub fn parse_filter(text: &str) -> Result<String, String> {
    let mut words = text.split(',').filter(|directive| !directive.contains('='));
    if let Some(word) = words.find(|word| word.parse::<LevelFilter>().is_err()) {
        return Err(format!(
            "{word:?} is no level; write error, warn, info or debug, or a filter such as info,sqlx=debug"
        ));
    }
    EnvFilter::try_new(text).map(|_| text.to_owned()).map_err(|error| error.to_string())
}
