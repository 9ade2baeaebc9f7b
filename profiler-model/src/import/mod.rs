//! Reads other profilers' files from untrusted bytes. A file is read whole or refused whole.

mod budget;
pub mod cpuprofile;
mod cumulative;
pub mod folded;
mod format;
pub mod jfr;
mod labels;
pub mod magnitude;
pub mod otlp;
pub mod perf;
pub mod pprof;
pub mod protobuf;
mod recording;
mod text;
mod types;

use std::{borrow::Cow, fmt};

pub use self::{
    budget::{Budget, GZIP_MAGIC},
    cumulative::{Basis, Cumulative, Increase},
    format::Format,
    labels::{PUSH, is_pushed, is_request_id, pushed_labels},
    recording::{Recording, Settings},
};
use crate::{Frame, FrameKind, FrameView, Profile, batch::Limit};

/// The unpacked bytes that a frame of a sample counts as. It bounds the time that a file can take.
const FRAME_COST: usize = 8;

/// Why a file was not accepted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImportError {
    /// The bytes are not what the format says.
    #[error("{0}")]
    Malformed(String),
    /// The file exceeds a limit.
    #[error("{place} has more than {allowed} {limit}")]
    OverLimit {
        /// The upload, or the line or sample of it.
        place: String,
        /// Which limit.
        limit: Limit,
        /// Its value.
        allowed: usize,
    },
    /// Some of a profile's values are below zero.
    #[error(
        "{samples} samples have a negative value of {}, as in a difference of two profiles, and a flame graph \
         cannot show that",
        negative.join(" or ")
    )]
    Negative {
        /// How many samples have such a value.
        samples: usize,
        /// The sample types that have one.
        negative: Vec<String>,
        /// Those that have none.
        others: Vec<String>,
    },
    /// A format that is known, and not read.
    #[error("this is {what}, which cannot be imported; {remedy}")]
    Unsupported {
        /// The format.
        what: &'static str,
        /// How to get one that is read.
        remedy: &'static str,
    },
    /// What was given to [`Budget::asking`] said no.
    #[error("there is no memory for the upload")]
    NoMemory,
}

type Result<T> = std::result::Result<T, ImportError>;

impl ImportError {
    /// Says where in the upload a limit on one stack or one series was exceeded.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        match self {
            Self::OverLimit {
                limit: limit @ (Limit::StackDepth | Limit::Labels | Limit::LabelValueBytes),
                allowed,
                ..
            } => Self::OverLimit { place: place.to_string(), limit, allowed },
            other => other,
        }
    }
}

fn within(limit: Limit, found: usize, allowed: usize) -> Result<()> {
    if found <= allowed {
        Ok(())
    } else {
        Err(ImportError::OverLimit { place: "the upload".to_owned(), limit, allowed })
    }
}

/// The frame that displays as `name`, so that our own files read back as they were.
fn frame(name: &str) -> FrameView<'_> {
    match (name.strip_suffix(Frame::KERNEL_SUFFIX), name) {
        (Some(bare), _) => FrameView::new(bare, FrameKind::Kernel),
        (_, Frame::TRUNCATED | Frame::UNSAMPLED | Frame::OTHER | Frame::NO_STACK) => {
            FrameView::new(name, FrameKind::Synthetic)
        }
        _ => FrameView::new(name, FrameKind::Native),
    }
}

/// Code without a symbol reads `[file name]`, as it does in pprof and from an agent.
fn nameless(path: &str) -> Cow<'static, str> {
    match path.rsplit(['/', '\\']).next().unwrap_or_default() {
        "" => Cow::Borrowed("[unknown]"),
        file if file.starts_with('[') && file.ends_with(']') => Cow::Owned(file.to_owned()),
        file => Cow::Owned(format!("[{file}]")),
    }
}

/// Without a build id, a function that has moved counts as another build.
fn build_by_start(name: &str, start_line: u32) -> String {
    if start_line == 0 {
        return String::new();
    }
    let mut digest = flate2::Crc::new();
    digest.update(name.as_bytes());
    digest.update(&start_line.to_le_bytes());
    format!("{:08x}", digest.sum())
}

/// Queries, and pprof, count in signed 64 bits.
fn check_total(profile: &Profile) -> Result<()> {
    i64::try_from(profile.total())
        .map(drop)
        .map_err(|_| magnitude::impossible("they add up to more than 2^63"))
}
