//! Snapshots, such as those of memory in use: who sent them, which follow each other, and their rollups.
//!
//! A rollup's value is the number of its snapshots times their mean, in which each weighs its window's length.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use profiler_model::{FlatProfile, ProfileType};
use twox_hash::XxHash3_128;
use uuid::Uuid;

use super::{Entry, Span, StackKey, span::Sender};
use crate::{
    clock::NANOS_PER_SECOND,
    rounding::{Fraction, Rounding},
    storage::packing::pack_labels,
};

/// A sender that is silent for no longer than this has not gone.
pub const LONGEST_PAUSE_NANOS: i64 = 300 * NANOS_PER_SECOND;
/// A sender's clock may start a window this part of its length before it ends the last.
const JITTER: u64 = 50;

/// The sender of each series that holds snapshots. Each type has its own, as they may come at different moments. Where
/// the upload does not tell its `process`, that is known by the labels that all of its snapshots have.
pub fn senders(profile: &FlatProfile, process: Option<Uuid>) -> Vec<Option<Sender>> {
    let mut snapshots = profile.types().filter(|(_, it)| it.is_snapshot()).map(|(id, _)| id);
    let mut common: Vec<_> =
        snapshots.next().into_iter().flat_map(|it| profile.labels(it)).collect();
    for series in snapshots {
        common.retain(|&label| profile.labels(series).any(|it| it == label));
    }
    let process = process.map_or_else(|| pack_labels(common), Vec::from);
    let sender = |measured: &ProfileType| {
        let hash = XxHash3_128::oneshot(&[measured.id().as_bytes(), &process].concat());
        Sender::MIN | u64::try_from(hash >> 64).unwrap_or_default()
    };
    profile.types().map(|(_, it)| it.is_snapshot().then(|| sender(it))).collect()
}

/// Spans of one process that lie among each other, as a rollup's and a late one do. Mostly it is one.
#[derive(Debug)]
pub struct Cluster {
    pub spans: Vec<Span>,
    pub sum: Span,
}

/// Divides one sender's spans among as many processes as it takes: replicas may have the same labels, but a process
/// has one window at a time.
pub fn by_process(spans: &BTreeSet<Span>) -> Vec<Vec<Cluster>> {
    let mut processes: Vec<Vec<Cluster>> = Vec::new();
    'spans: for &span in spans {
        let alone = || Cluster { spans: vec![span], sum: span };
        for clusters in &mut processes {
            let Some(last) = clusters.last_mut() else { continue };
            let start = span.range.from_unix_nanos;
            if last.sum.range.until_unix_nanos
                <= start.saturating_add_unsigned(span.window_nanos() / JITTER)
            {
                clusters.push(alone());
                continue 'spans;
            }
            let joined = Span::sum([last.sum, span]);
            if let Some(sum) = joined.filter(|it| {
                it.measured - it.window_nanos() / JITTER <= it.range.duration_nanos().unsigned_abs()
            }) {
                last.spans.push(span);
                last.sum = sum;
                continue 'spans;
            }
        }
        processes.push(vec![alone()]);
    }
    processes
}

/// For each span of a chunk's snapshots, the sum that it goes into, and what its values are multiplied by.
pub(super) struct Sums(HashMap<Span, (Span, f64)>);

impl Sums {
    pub fn of(spans: impl Iterator<Item = Span>) -> Self {
        let mut senders = BTreeMap::<Sender, BTreeSet<Span>>::new();
        for (sender, span) in spans.filter_map(|span| Some((span.sender?, span))) {
            senders.entry(sender).or_default().insert(span);
        }
        let goes_on = |one: &Cluster, next: &Cluster| {
            next.sum.range.from_unix_nanos - one.sum.range.until_unix_nanos <= LONGEST_PAUSE_NANOS
        };
        let mean_length = |span: Span| span.measured as f64 / span.windows as f64;
        let mut sums = HashMap::default();
        for clusters in senders.values().flat_map(by_process) {
            for stretch in clusters.chunk_by(goes_on) {
                let Some(sum) = Span::sum(stretch.iter().map(|it| it.sum)) else { continue };
                // Jitter must not pass for a second process.
                let measured = sum.measured.min(sum.range.duration_nanos().unsigned_abs());
                for &span in stretch.iter().flat_map(|it| &it.spans) {
                    let factor = mean_length(span) / mean_length(sum);
                    sums.insert(span, (Span { measured, ..sum }, factor));
                }
            }
        }
        Self(sums)
    }

    /// The rollups of one series' snapshots.
    pub fn add_up<'a>(
        &self,
        snapshots: impl Iterator<Item = (Span, &'a [Entry])>,
    ) -> impl Iterator<Item = (Span, Vec<Entry>)> {
        let mut sums = BTreeMap::<Span, HashMap<StackKey, Fraction>>::new();
        for (span, entries) in snapshots {
            let (sum, factor) = self.0[&span];
            let values = sums.entry(sum).or_default();
            for &(stack, value) in entries {
                *values.entry(stack).or_default() += Fraction::scaled(value, factor);
            }
        }
        sums.into_iter().map(|(span, values)| {
            // Ids depend on what else a shard holds, so they only break ties.
            let mut values: Vec<_> =
                values.into_iter().map(|(stack, value)| (value, stack)).collect();
            values.sort_unstable();
            let mut rounding = Rounding::default();
            let entries = values.into_iter().map(|(value, stack)| (stack, rounding.next(value)));
            (span, entries.filter(|&(_, value)| value > 0).collect())
        })
    }
}
