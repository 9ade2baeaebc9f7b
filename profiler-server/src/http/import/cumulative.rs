//! Tells a file that counts from its program's start from one that holds only what is new.
//!
//! Go's runtime gives the former no duration, and `net/http/pprof` gives one to a difference. SDKs and collectors that
//! subtract for themselves may leave it out, and are known by what they send along.

use profiler_model::{
    Labels,
    import::{
        Cumulative,
        magnitude::MAX_TOTAL,
        pprof::{Pprof, Process},
    },
};
use uuid::Uuid;

use super::{Interval, identity};
use crate::{
    clock::{self, MAX_SKEW},
    storage::Origin,
};

const NAME: &str = "__name__";
/// Asks the server to subtract. Grafana Alloy, which has done that already, sends `false`.
const DELTA: &str = "__delta__";
/// How the names start under which Alloy passes on the differences that a program made itself.
const GODELTAPROF: &str = "godeltaprof_";

/// What an upload says of who sends it.
pub struct Sender<'a> {
    labels: &'a Labels,
    /// Labels that are not stored tell processes apart too.
    identity: Uuid,
    is_cumulative: Option<bool>,
}

impl<'a> Sender<'a> {
    /// `labels` are those of the `given` ones that are stored.
    pub fn new(labels: &'a Labels, given: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut hidden: Vec<_> = given.filter(|(name, _)| name.starts_with("__")).collect();
        hidden.sort_unstable();
        let value = |wanted| hidden.iter().find(|(name, _)| *name == wanted).map(|it| it.1);
        let is_cumulative = (value(DELTA).and_then(|it| it.parse().ok()))
            .or(value(NAME).is_some_and(|it| it.starts_with(GODELTAPROF)).then_some(false));
        hidden.retain(|(name, _)| ![NAME, DELTA].contains(name));
        let parts = labels.iter().chain(hidden).flat_map(<[&str; 2]>::from).map(str::as_bytes);
        Self { labels, identity: identity(&parts.collect::<Vec<_>>()), is_cumulative }
    }

    /// What the rest of the request says, which goes before the labels.
    pub fn stating(self, is_cumulative: Option<bool>) -> Self {
        Self { is_cumulative: is_cumulative.or(self.is_cumulative), ..self }
    }

    pub fn origin(&self, file: &Pprof, interval: Interval) -> Origin {
        let Process { build_id, vdso } = &file.process;
        let process =
            identity(&[self.identity.as_bytes(), build_id.as_bytes(), &vdso.to_be_bytes()]);
        Origin {
            is_import: true,
            process: Some(process),
            cumulative: self.cumulative(file, process, interval),
        }
    }

    fn cumulative(&self, file: &Pprof, sender: Uuid, interval: Interval) -> Option<Cumulative> {
        // A window in the request is taken for what the values cover, except with Go's files, which it only places.
        let covers_a_span =
            file.duration_nanos > 0 || (interval.stated_nanos() > 0 && !file.has_gos_types);
        if file.counters.is_empty() || !self.is_cumulative.unwrap_or(!covers_a_span) {
            return None;
        }
        let now = clock::now_unix_nanos();
        let taken = file.time_unix_nanos.or(interval.until).or(interval.from).unwrap_or(now);
        Some(Cumulative {
            sender,
            names_its_process: file.process.vdso != 0,
            labels: self.labels.clone(),
            types: file.counters.clone(),
            // One file from a wrong clock must not make all that follow look late for good.
            taken_unix_nanos: taken.min(now + clock::nanos(MAX_SKEW)),
            max_increase: MAX_TOTAL,
        })
    }
}
