//! Works out the time that each snapshot stands for: from its start until its process sends the next.

use std::collections::{BTreeMap, BTreeSet};

use profiler_model::TimeRange;

use crate::{
    clock::{NANOS_PER_HOUR, NANOS_PER_MILLI, NANOS_PER_SECOND},
    query::intervals::Intervals,
    storage::{
        Span,
        snapshots::{Cluster, LONGEST_PAUSE_NANOS, by_process},
    },
};

/// Uploads that lie further apart show no rhythm.
pub const SLOWEST_RHYTHM_NANOS: i64 = 2 * NANOS_PER_HOUR;
/// A process that misses this many turns, and is silent for longer than [`LONGEST_PAUSE_NANOS`], has gone.
const MISSED_TURNS: i64 = 3;
/// Instants this close are of the same moment, however fast they are sent.
const MOMENT_NANOS: i64 = 10 * NANOS_PER_SECOND;

/// What becomes of a run's values.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    pub range: TimeRange,
    /// Multiplied by this, they are its part of the level throughout the range.
    pub level: f64,
    /// Multiplied by this, they are its part of the average over all of the time.
    pub weight: f64,
}

/// The rhythm of a process's uploads.
#[derive(Clone, Copy, Debug)]
pub struct Rhythm {
    pub window_nanos: i64,
    /// The usual time from the end of a window to the start of the next, if there was a next.
    pub pause_nanos: Option<i64>,
}

impl Rhythm {
    pub fn of(clusters: &[Cluster]) -> Self {
        let within =
            clusters.iter().filter(|it| it.sum.windows > 1).map(|Cluster { sum, .. }| {
                let idle = sum.range.duration_nanos().unsigned_abs().saturating_sub(sum.measured);
                (idle / (sum.windows - 1)).cast_signed()
            });
        let between = clusters.windows(2).map(|pair| gap(&pair[0], &pair[1]).max(0));
        Self {
            window_nanos: median(clusters.iter().map(|it| it.sum.window_nanos().cast_signed()))
                .unwrap_or(0),
            pause_nanos: median(within.chain(between).filter(|&it| it <= SLOWEST_RHYTHM_NANOS)),
        }
    }

    /// Whether the uploads name no duration.
    fn is_of_instants(self) -> bool {
        self.window_nanos <= NANOS_PER_MILLI
    }
}

struct Process<S> {
    source: S,
    holds: Vec<(Span, Hold)>,
    /// From one upload to the next.
    turn_nanos: i64,
}

/// The usual pause of each source that has shown one.
pub type Pauses<S> = BTreeMap<S, i64>;

/// Gives each span its hold, and the time in which any holds. The spans may be too few to show the `known` pauses.
/// Other processes may run throughout `busy`, and on as long as these do.
pub fn hold<S: Copy + Ord>(
    sources: &BTreeMap<S, BTreeSet<Span>>,
    known: &Pauses<S>,
    busy: Option<TimeRange>,
) -> (Vec<(S, Span, Hold)>, Intervals) {
    let found = sources.iter().flat_map(|(&source, spans)| {
        by_process(spans).into_iter().map(move |clusters| {
            let own = Rhythm::of(&clusters);
            let pause_nanos = own.pause_nanos.or(known.get(&source).copied());
            (source, Rhythm { pause_nanos, ..own }, clusters)
        })
    });
    let found: Vec<_> = found.collect();
    // A lone instant holds as long as the others do.
    let usual =
        median(found.iter().filter(|it| it.1.is_of_instants()).filter_map(|it| it.1.pause_nanos));
    let processes = found.into_iter().map(|(source, rhythm, clusters)| {
        let (unknown, shortest_turn) = if rhythm.is_of_instants() {
            (usual.unwrap_or(LONGEST_PAUSE_NANOS), MOMENT_NANOS)
        } else {
            (0, 0)
        };
        let pause = rhythm.pause_nanos.unwrap_or(unknown);
        let turn_nanos = rhythm.window_nanos.saturating_add(pause).max(shortest_turn);
        Process { source, holds: hold_process(&clusters, pause), turn_nanos }
    });
    let mut processes: Vec<_> = processes.collect();

    let ranges = |processes: &[Process<S>]| -> Intervals {
        let held = processes.iter().flat_map(|it| &it.holds).map(|(_, hold)| hold.range);
        let busy = busy.map(|busy| held.clone().fold(busy, TimeRange::hull));
        held.chain(busy).collect()
    };
    if let Some(whole) = ranges(&processes).hull() {
        for process in &mut processes {
            process.reach_the_ends(whole);
        }
    }
    let time = ranges(&processes);
    let nanos: f64 = time.ranges().map(|it| it.duration_nanos() as f64).sum();
    let holds = processes.into_iter().flat_map(|Process { source, holds, .. }| {
        holds
            .into_iter()
            .map(move |(span, hold)| (source, span, Hold { weight: hold.weight / nanos, ..hold }))
    });
    (holds.collect(), time)
}

/// The holds that each process's own uploads show, whatever the others do, and its pause. A lone instant has neither.
pub fn hold_apart<S: Copy + Ord>(
    sources: &BTreeMap<S, BTreeSet<Span>>,
) -> (Vec<(S, Span, Hold)>, Pauses<S>) {
    let (mut holds, mut pauses) = (Vec::new(), Pauses::new());
    for (&source, spans) in sources {
        for clusters in by_process(spans) {
            let pause = Rhythm::of(&clusters).pause_nanos;
            pauses.extend(pause.map(|pause| (source, pause)));
            let own = hold_process(&clusters, pause.unwrap_or(0));
            holds.extend(own.into_iter().map(|(span, hold)| (source, span, hold)));
        }
    }
    (holds, pauses)
}

/// The weights are still in nanoseconds.
fn hold_process(clusters: &[Cluster], pause: i64) -> Vec<(Span, Hold)> {
    let mut holds = Vec::new();
    for (index, cluster @ Cluster { spans, sum }) in clusters.iter().enumerate() {
        let gap = clusters.get(index + 1).map(|next| gap(cluster, next));
        let longest = LONGEST_PAUSE_NANOS.max(MISSED_TURNS * pause);
        let more = gap.filter(|&gap| gap <= longest).unwrap_or(pause);
        let length = sum.range.duration_nanos();
        // Only a sum without a sender can have measured more than its length, as that of several processes.
        let stretch =
            (length + more).max(1) as f64 / sum.measured.min(length.unsigned_abs()).max(1) as f64;
        for &span in spans {
            let until = span.range.until_unix_nanos.saturating_add(more);
            let range = TimeRange::new(
                span.range.from_unix_nanos,
                until.max(span.range.from_unix_nanos + 1),
            );
            let weight = span.measured as f64 * stretch / span.windows as f64;
            holds.push((
                span,
                Hold { range, level: weight / range.duration_nanos() as f64, weight },
            ));
        }
    }
    holds
}

impl<S> Process<S> {
    /// Processes take their turns at different moments. One whose first comes less than a turn after the first of all
    /// was there from the start, and likewise at the end.
    fn reach_the_ends(&mut self, whole: TimeRange) {
        let held: Intervals = self.holds.iter().map(|(_, hold)| hold.range).collect();
        let Some(own) = held.hull() else { return };
        let [before, after] = [
            own.from_unix_nanos - whole.from_unix_nanos,
            whole.until_unix_nanos - own.until_unix_nanos,
        ]
        .map(|lack| if lack < self.turn_nanos { lack } else { 0 });
        let growth = 1.0 + (before + after) as f64 / held.nanos_of(own) as f64;
        for (_, Hold { range, weight, .. }) in &mut self.holds {
            range.from_unix_nanos -=
                if range.from_unix_nanos == own.from_unix_nanos { before } else { 0 };
            range.until_unix_nanos +=
                if range.until_unix_nanos == own.until_unix_nanos { after } else { 0 };
            *weight *= growth;
        }
    }
}

fn gap(one: &Cluster, next: &Cluster) -> i64 {
    next.sum.range.from_unix_nanos - one.sum.range.until_unix_nanos
}

fn median(values: impl Iterator<Item = i64>) -> Option<i64> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.get(values.len().checked_sub(1)? / 2).copied()
}
