//! What an agent and the server tell each other beside batches, as JSON. Both ignore fields that they do not know, and
//! a missing one has its default, so either may be the newer.
//!
//! An agent `PUT`s a [`Heartbeat`] to its own address under [`ROUTE`], and `DELETE`s that address as it exits. Every
//! heartbeat describes the agent whole, so it also registers one that the server does not know.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

/// The list of agents. An agent's address is this, a slash, and its instance id.
pub const ROUTE: &str = "/api/v1/agents";
/// The list of captures. A capture's address is this, a slash, and its id.
pub const CAPTURES_ROUTE: &str = "/api/v1/captures";
/// The longest that the server holds back the answer to a heartbeat, for want of news.
pub const MAX_HOLD: Duration = Duration::from_secs(10);
/// The most captures that run at once.
pub const MAX_CAPTURES: usize = 16;
/// The longest capture.
pub const MAX_CAPTURE_DURATION: Duration = Duration::from_mins(10);
/// The most samples a second that a capture takes of a thread.
pub const MAX_CAPTURE_FREQUENCY: u32 = 999;
/// The most frames that a capture can ask for.
pub const MAX_CAPTURE_DEPTH: u32 = 1024;

/// What an agent sends whenever it has news, and as soon as the last one is answered.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Heartbeat {
    /// The agent, and how it fares.
    pub report: Report,
    /// The node's wall clock, in Unix milliseconds.
    pub now: i64,
    /// The milliseconds that the agent will wait for news.
    pub hold: u64,
    /// The instances that had its state folder before it.
    pub replaces: Vec<String>,
    /// The orders that it has taken.
    pub captures: Vec<Progress>,
}

/// An agent's account of itself.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Report {
    /// Its `node` label.
    pub node: String,
    /// Its version.
    pub version: String,
    /// The kernel's release.
    pub kernel: String,
    /// `x86_64` or `aarch64`.
    pub architecture: String,
    /// What it can do on this machine.
    pub features: Vec<String>,
    /// What it profiles, in words.
    pub scope: String,
    /// The labels that all of its series have.
    pub labels: BTreeMap<String, String>,
    /// When it started, in Unix milliseconds.
    pub started: i64,
    /// What it has lost since then, by reason.
    pub drops: BTreeMap<String, u64>,
    /// The share of the last five minutes' stacks that reach their root, if there were any.
    pub whole_stacks: Option<f64>,
    /// Batches that the server has yet to commit.
    pub unsent_batches: u64,
    /// What is wrong, with the remedy.
    pub problems: Vec<String>,
}

impl Report {
    /// The [`scope`](Self::scope) of an agent that was given none.
    pub const WHOLE_MACHINE: &str = "the whole machine";
    /// The [feature](Self::features) of an agent that takes [`Order`]s.
    pub const CAPTURES: &str = "captures";
}

/// How far an agent is with an [`Order`].
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Progress {
    /// The capture.
    pub id: u64,
    /// The threads that have matched so far. It is absent while the agent looks, and 0 if it takes no part.
    pub threads: Option<u32>,
    /// Whether it has heard that the capture was stopped.
    pub is_stopped: bool,
}

/// The answer to a heartbeat.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Orders {
    /// The database's clock as the answer leaves, in Unix milliseconds.
    pub now: i64,
    /// The milliseconds that the server took over the answer.
    pub held: u64,
    /// The captures in which the agent has a part still to play.
    pub captures: Vec<Order>,
}

/// A capture, as one agent is to run it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Order {
    /// The capture.
    pub id: u64,
    /// Its selector.
    pub query: String,
    /// Samples a second.
    pub frequency: u32,
    /// The frames that it needs of a stack.
    pub depth: Option<u32>,
    /// For how many milliseconds. It is no point in time, so the agent needs neither the server nor a right clock to end.
    pub duration: u64,
    /// Whether to end now.
    pub is_stopped: bool,
}
