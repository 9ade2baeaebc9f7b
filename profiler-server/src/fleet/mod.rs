//! The agents and their captures. All state is in Postgres, so an agent and a user may each talk to any replica.

mod archive;
mod capture;
mod registry;
mod results;

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use clap::Args;
use profiler_model::{
    Selector,
    fleet::{Heartbeat, MAX_CAPTURES, MAX_HOLD, Order, Orders},
    parse_duration,
};
use profiler_service::flags::parse_size;
use tokio::sync::{Notify, watch};
use uuid::Uuid;

pub use self::{
    archive::pack,
    capture::{Capture, MemberStatus, Status},
    registry::{Agent, Presence},
    results::{Results, ResultsError},
};
use crate::{
    clock::{self, NANOS_PER_MILLI},
    fleet_storage::{FleetStorage, HEARING_PAUSE, NewCapture},
    postgres::StorageError,
    scope::Scope,
    stop::Stop,
};
use std::collections::BTreeSet;

/// How often a replica asks whether another has made or stopped a capture.
const POLL: Duration = Duration::from_millis(400);
/// How long a new capture's answer waits for a first agent to take it.
const FIRST_WORD: Duration = Duration::from_secs(3);
const FIRST_WORD_POLL: Duration = Duration::from_millis(100);
/// How long an agent stays listed after its last contact.
pub const AGENT_RETENTION: Duration = Duration::from_hours(24);

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Captures")]
pub struct CaptureFlags {
    /// How long a capture waits for an agent's answer, and after its end for an agent's data
    #[arg(long, env = "PROFILER_CAPTURE_TIMEOUT", value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = parse_duration)]
    capture_timeout: Duration,

    /// How long captures are kept
    #[arg(
        long,
        env = "PROFILER_CAPTURE_RETENTION",
        value_name = "DURATION",
        default_value = "30d"
    )]
    #[arg(value_parser = parse_duration)]
    capture_retention: Duration,

    /// The most that one capture takes up in the database
    #[arg(long, env = "PROFILER_MAX_CAPTURE_SIZE", value_name = "SIZE", default_value = "256MiB")]
    #[arg(value_parser = parse_size::<usize>)]
    max_capture_size: usize,
}

/// What a user asks to capture.
pub struct CaptureSpec {
    pub selector: Selector,
    pub duration: Duration,
    pub frequency: u16,
    pub depth: Option<u16>,
}

/// Why a capture did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("capture {0} of the same selector is running; wait for it, or stop it")]
    Duplicate(i64),
    #[error("{MAX_CAPTURES} captures are running, which is the limit; try again, or stop one")]
    Busy,
    #[error("{reason}")]
    Unserved { id: Option<i64>, reason: String },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

pub struct Fleet {
    storage: FleetStorage,
    flags: CaptureFlags,
    /// Rings when a capture is made or stopped, on any replica.
    bell: watch::Sender<(Option<i64>, i64)>,
    changed_here: Notify,
    stop: Stop,
}

impl Fleet {
    pub fn new(storage: FleetStorage, flags: CaptureFlags, stop: Stop) -> Self {
        Self { storage, flags, bell: watch::Sender::default(), changed_here: Notify::new(), stop }
    }

    pub fn storage(&self) -> &FleetStorage {
        &self.storage
    }

    /// Rings the bell, until it is dropped. One query serves all the heartbeats that wait.
    pub async fn watch(&self) -> Infallible {
        loop {
            let _ = tokio::time::timeout(POLL, self.changed_here.notified()).await;
            // Requests report an outage.
            if self.bell.receiver_count() > 0
                && let Ok(version) = self.storage.captures_version().await
            {
                self.bell.send_if_modified(|known| std::mem::replace(known, version) != version);
            }
        }
    }

    /// Keeps the record by which an outage is told from agents' silence, until it is dropped.
    pub async fn listen(&self) -> Infallible {
        loop {
            // A failure is the gap that it stands for.
            _ = tokio::time::timeout(4 * HEARING_PAUSE, self.storage.note_hearing()).await;
            tokio::time::sleep(HEARING_PAUSE).await;
        }
    }

    pub async fn tidy(&self) -> Result<(), StorageError> {
        self.storage.tidy_fleet(AGENT_RETENTION, self.flags.capture_retention).await
    }

    /// Answers as soon as there is an order that the agent has not heard of, and else when its time is up.
    pub async fn hear(
        &self,
        instance: Uuid,
        heartbeat: &Heartbeat,
    ) -> Result<Orders, StorageError> {
        let arrived = Instant::now();
        let mut bell = self.bell.subscribe();
        let (then, is_current) = self.storage.note_heartbeat(instance, heartbeat).await?;
        let noted = Instant::now();
        self.storage.note_progress(instance, &heartbeat.captures).await?;

        let is_news = |order: &Order| {
            let known = heartbeat.captures.iter().find(|it| it.id == order.id);
            known.is_none_or(|known| order.is_stopped && !known.is_stopped)
        };
        let until = arrived + Duration::from_millis(heartbeat.hold).min(MAX_HOLD);
        let captures = loop {
            let orders = if is_current { self.storage.orders(instance).await? } else { Vec::new() };
            if orders.iter().any(is_news) {
                break orders;
            }
            tokio::select! {
                _ = bell.changed() => {}
                () = tokio::time::sleep_until(until.into()) => break orders,
                () = self.stop.clone().requested() => break orders,
            }
        };
        let now = (then + clock::nanos(noted.elapsed())) / NANOS_PER_MILLI;
        Ok(Orders {
            now,
            held: (clock::nanos(arrived.elapsed()) / NANOS_PER_MILLI).unsigned_abs(),
            captures,
        })
    }

    /// Those that serve the scope, which has series on these `nodes`.
    pub async fn agents(
        &self,
        scope: &Scope,
        nodes: &BTreeSet<String>,
    ) -> Result<Vec<Agent>, StorageError> {
        let mut rows = self.storage.agents().await?;
        rows.retain_mut(|row| registry::confine(&mut row.report, scope, nodes));
        Ok(registry::describe(rows))
    }

    /// The spec's selector must be within the scope.
    pub async fn start(&self, spec: CaptureSpec, scope: &Scope) -> Result<Capture, StartError> {
        let able = registry::able_to_serve(&self.storage.agents().await?, &spec.selector);
        let agents = able.map_err(|reason| StartError::Unserved { id: None, reason })?;
        let new = NewCapture {
            query: spec.selector.sorted().to_string(),
            duration_nanos: clock::nanos(spec.duration),
            frequency: spec.frequency.into(),
            depth: spec.depth.map(i32::from),
            timeout_nanos: clock::nanos(self.flags.capture_timeout),
        };
        let admit = |open: Vec<_>| {
            // A stopped one only waits for data, which a dead agent never sends.
            let running: Vec<_> = open
                .into_iter()
                .map(Capture::of)
                .filter(|it| it.status == Status::Running && it.stopped.is_none())
                .collect();
            match running.iter().find(|capture| capture.query == new.query) {
                Some(first) => Err(StartError::Duplicate(first.id)),
                None if running.len() >= MAX_CAPTURES => Err(StartError::Busy),
                None => Ok(()),
            }
        };
        let id = self
            .storage
            .create_capture(&new, self.flags.max_capture_size, &agents, admit)
            .await??;
        self.changed_here.notify_one();

        let started = Instant::now();
        loop {
            tokio::time::sleep(FIRST_WORD_POLL).await;
            let capture = self
                .capture(id, scope)
                .await?
                .ok_or(StorageError::Unavailable("the capture is gone".to_owned()))?;
            if capture.status == Status::Failed {
                return Err(StartError::Unserved {
                    id: Some(id),
                    reason: capture.error.unwrap_or_default(),
                });
            }
            if started.elapsed() > FIRST_WORD
                || capture.agents.iter().any(|it| it.status != MemberStatus::Asked)
            {
                return Ok(capture);
            }
        }
    }

    /// One that reaches beyond the scope does not exist for it, here and below.
    pub async fn capture(&self, id: i64, scope: &Scope) -> Result<Option<Capture>, StorageError> {
        Ok(self.storage.capture(id).await?.and_then(|row| Capture::within(row, scope)))
    }

    pub async fn captures(
        &self,
        limit: usize,
        scope: &Scope,
    ) -> Result<Vec<Capture>, StorageError> {
        let rows = self.storage.captures(limit, |query| capture::is_within(query, scope)).await?;
        Ok(rows.into_iter().filter_map(|row| Capture::within(row, scope)).collect())
    }

    /// Stopping one that has ended changes nothing.
    pub async fn stop(&self, id: i64, scope: &Scope) -> Result<Option<Capture>, StorageError> {
        if self.capture(id, scope).await?.is_some_and(|capture| capture.status == Status::Running) {
            self.storage.stop_capture(id).await?;
            self.changed_here.notify_one();
        }
        self.capture(id, scope).await
    }
}
