//! A profile in a form, as the Go and Java SDKs and `curl -F` send it.

use std::{collections::BTreeMap, convert::Infallible};

use axum::body::Bytes;
use futures_util::stream;
use profiler_model::{
    import::{Budget, ImportError},
    labels::shorten_value,
};
use serde::Deserialize;
use tokio::runtime::Handle;

const MAX_CONFIG_BYTES: usize = 64 << 10;

pub struct Form {
    pub profile: Bytes,
    /// Those of a JFR recording.
    pub labels: Option<Bytes>,
    /// By sample type.
    pub display_names: BTreeMap<String, String>,
    /// What the `sample_type_config` says, if there is one.
    pub is_cumulative: Option<bool>,
}

#[derive(Deserialize)]
struct SampleTypeConfig {
    #[serde(rename = "display-name")]
    display_name: Option<String>,
    cumulative: Option<bool>,
}

impl Form {
    /// It must run on a thread that may block.
    pub fn read(body: &[u8], content_type: &str, budget: &Budget) -> Result<Self, ImportError> {
        // The parser makes copies.
        budget.check_as_sent(body)?;
        let boundary = multer::parse_boundary(content_type).map_err(damaged)?;
        let body = stream::iter([Ok::<_, Infallible>(body.to_vec())]);
        Handle::current().block_on(Self::of(multer::Multipart::new(body, boundary)))
    }

    async fn of(mut parts: multer::Multipart<'_>) -> Result<Self, ImportError> {
        let (mut profile, mut config, mut labels) = (None, None, None);
        while let Some(part) = parts.next_field().await.map_err(damaged)? {
            let name = shorten_value(part.name().unwrap_or_default()).to_owned();
            let place = match name.as_str() {
                "profile" | "jfr" => &mut profile,
                "sample_type_config" => &mut config,
                "labels" => &mut labels,
                "prev_profile" => {
                    return Err(refusal(
                        "has a prev_profile to subtract, which is not supported; upgrade the SDK",
                    ));
                }
                _ => {
                    return Err(refusal(&format!(
                        "has a part named {name:?}; name the file's part profile"
                    )));
                }
            };
            if place.replace(part.bytes().await.map_err(damaged)?).is_some() {
                return Err(refusal(&format!(
                    "has two parts named {name}; send one profile at a time"
                )));
            }
        }
        let profile = profile.ok_or_else(|| refusal("has no part named profile"))?;
        let config = config.as_deref().map(read_config).transpose()?;
        let is_cumulative =
            config.as_ref().map(|it| it.values().any(|it| it.cumulative == Some(true)));
        let names =
            config.into_iter().flatten().filter_map(|(name, it)| Some((name, it.display_name?)));
        Ok(Self { profile, labels, display_names: names.collect(), is_cumulative })
    }
}

fn read_config(config: &[u8]) -> Result<BTreeMap<String, SampleTypeConfig>, ImportError> {
    if config.len() > MAX_CONFIG_BYTES {
        return Err(refusal(&format!(
            "has a sample_type_config of more than {MAX_CONFIG_BYTES} bytes"
        )));
    }
    let config: Option<BTreeMap<String, SampleTypeConfig>> = serde_json::from_slice(config)
        .map_err(|error| refusal(&format!("has a malformed sample_type_config: {error}")))?;
    Ok(config.unwrap_or_default())
}

fn refusal(problem: &str) -> ImportError {
    ImportError::Malformed(format!("the form {problem}"))
}

fn damaged(error: impl std::fmt::Display) -> ImportError {
    refusal(&format!("is damaged or cut short: {error}"))
}
