//! Finds who held a lock while a thread waited for it, and where that holder was.
//!
//! A hold is known if the wait that it ended was sampled, or if one of its holder's samples fell into it. So long holds are
//! all known, and a short one that is stands for others like it.

use std::ops::Range;
use std::sync::Arc;

use profiler_common::identity::{Subject, ThreadId};
use profiler_common::lock::{Hold, LockKey, LockKind};
use rustc_hash::FxHashMap;

use super::share::Holder;
use super::timeline::{Blocked, Sighting, Timeline};
use crate::time::Moment;

/// A wait is looked at in one instant for so many nanoseconds of it, within these bounds.
const STEP: u64 = 2_000_000;
const INSTANTS: Range<u64> = 8..128;
/// A stretch without a known hold is taken for short holds only if it is no longer than so many samples stand for.
const LONGEST_GAP: u64 = 5;
/// The most samples that one choice is among.
const CHOICES: usize = 16;

/// A known hold, while anyone waited.
struct Stretch<'a> {
    holder: Option<Subject>,
    span: Range<Moment>,
    /// Before this the lock was free, and its next holder had yet to get a CPU.
    acquired: Moment,
    /// The holder's, in their order.
    sightings: Vec<&'a Sighting>,
}

/// One lock's.
#[derive(Default)]
struct History<'a> {
    /// In their order, and apart.
    stretches: Vec<Stretch<'a>>,
    /// The samples in short holds, in their order, each with the time that it stands for beyond its own hold.
    unseen: Vec<(&'a Sighting, u64)>,
    /// Whether a thread that is out of scope has held it. Any hold that is not known may then be that one's.
    has_stranger: bool,
}

pub struct Holders<'a>(FxHashMap<LockKey, History<'a>>);

enum Finding {
    Held(Holder<Subject>),
    /// The queue that a holder has left behind is draining.
    Passing,
    Unknown,
}

fn grouped<K: Eq + std::hash::Hash, T>(all: impl Iterator<Item = (K, T)>) -> FxHashMap<K, Vec<T>> {
    let mut groups = FxHashMap::<K, Vec<T>>::default();
    all.for_each(|(key, item)| groups.entry(key).or_default().push(item));
    groups
}

impl<'a> Holders<'a> {
    pub fn of(timeline: &'a Timeline) -> Self {
        let mut waits = grouped(timeline.waits.iter().filter_map(|it| Some((it.lock?, it))));
        waits.retain(|_, waits| waits.iter().any(|it| it.wanted.is_some() && it.weight > 0));
        let holds = timeline.holds.iter().filter(|(_, hold)| waits.contains_key(&hold.lock));
        let mut sightings: FxHashMap<ThreadId, Vec<&Sighting>> = holds
            .clone()
            .filter_map(|(holder, _)| Some((holder.as_ref()?.thread, Vec::new())))
            .collect();
        for sighting in &timeline.sightings {
            sightings
                .get_mut(&sighting.subject.thread)
                .into_iter()
                .for_each(|all| all.push(sighting));
        }
        for all in sightings.values_mut() {
            all.sort_unstable_by_key(|it| it.span.end);
        }

        let by_holds = grouped(holds.map(|it| (it.1.lock, it))).into_iter().map(|(lock, holds)| {
            (lock, stretches_of(holds, waits.remove(&lock).unwrap_or_default(), &sightings))
        });
        let holding = grouped(timeline.sightings.iter().filter_map(|it| Some((it.holds?, it))));
        let by_sight = holding.into_iter().map(|(lock, mut all)| {
            all.sort_unstable_by_key(|it| it.span.end);
            let stretch = |it: &'a Sighting| Stretch {
                holder: Some(it.subject),
                span: it.span.clone(),
                acquired: it.span.start,
                sightings: vec![it],
            };
            (lock, all.into_iter().map(stretch).collect())
        });
        Self(
            by_holds
                .chain(by_sight)
                .map(|(lock, stretches)| (lock, History::new(stretches)))
                .collect(),
        )
    }

    /// The holders during `span`, which is a part of the wait, each with its share of that. The rest is not known.
    pub fn during(&self, wait: &Blocked, span: &Range<Moment>) -> Vec<(Holder<Subject>, f64)> {
        let Some(history) =
            wait.lock.filter(|_| wait.wanted.is_some()).and_then(|it| self.0.get(&it))
        else {
            return Vec::new();
        };
        let length = span.end.nanos_since(span.start);
        let instants = (length / STEP).clamp(INSTANTS.start, INSTANTS.end);
        let mut chance = fastrand::Rng::with_seed(wait.span.start.0);
        let (mut found, mut counted) = (Vec::<(Holder<Subject>, f64)>::new(), 0.0);
        let phase = chance.u64(..=length / instants);
        for index in 0..instants {
            let at = Moment(span.start.0 + (index * length / instants + phase).min(length - 1));
            match history.find(wait, at, &mut chance) {
                Finding::Passing => continue,
                Finding::Unknown => {}
                Finding::Held(holder) => match found.iter_mut().find(|(known, _)| *known == holder)
                {
                    Some((_, count)) => *count += 1.0,
                    None => found.push((holder, 1.0)),
                },
            }
            counted += 1.0;
        }
        found.into_iter().map(|(holder, count)| (holder, count / counted)).collect()
    }
}

/// `sightings` are in their order.
fn stretches_of<'a>(
    mut holds: Vec<&(Option<Subject>, Hold)>,
    mut waits: Vec<&Blocked>,
    sightings: &FxHashMap<ThreadId, Vec<&'a Sighting>>,
) -> Vec<Stretch<'a>> {
    holds.sort_unstable_by_key(|(holder, hold)| (hold.until, holder.is_none(), hold.wanted));
    holds.dedup_by_key(|(_, hold)| hold.until);
    waits.sort_unstable_by_key(|it| it.span.end);
    // For each wait, the earliest that it or any that ended later was wanted.
    let mut wanted: Vec<Moment> =
        waits.iter().map(|it| it.wanted.unwrap_or(Moment::NEVER)).collect();
    for index in (1..wanted.len()).rev() {
        wanted[index - 1] = wanted[index - 1].min(wanted[index]);
    }
    let own_waits = grouped(waits.iter().map(|it| (it.subject.thread, *it)));

    let (mut stretches, mut last) = (Vec::new(), Moment::ZERO);
    for &(holder, hold) in holds {
        let until = Moment(hold.until);
        // A waiter that gave up earlier may have waited for another.
        let still_waiting = wanted.get(waits.partition_point(|it| it.span.end < until));
        let contended = Moment(hold.wanted).min(still_waiting.copied().unwrap_or(until));
        let mut start = Moment(hold.from).max(contended).max(std::mem::replace(&mut last, until));
        let mut acquired = Moment(hold.acquired);
        // It may have got the lock without being woken for it.
        let own = holder.and_then(|it| own_waits.get(&it.thread)).map_or(&[][..], Vec::as_slice);
        if let Some(wait) = own[..own.partition_point(|it| it.span.end < until)].last() {
            start = start.max(wait.span.end);
            acquired = acquired.max(wait.resumed.unwrap_or_default());
        }
        let acquired = acquired.max(start);
        let all = holder.and_then(|it| sightings.get(&it.thread)).map_or(&[][..], Vec::as_slice);
        let within = all[all.partition_point(|it| it.span.end <= acquired)..].iter().copied();
        let within = within.take_while(|it| it.span.start < until);
        let sightings = within.filter(|it| it.waits_for != Some(hold.lock)).collect();
        stretches.extend((start < until).then_some(Stretch {
            holder,
            span: start..until,
            acquired,
            sightings,
        }));
    }
    stretches
}

impl<'a> History<'a> {
    fn new(stretches: Vec<Stretch<'a>>) -> Self {
        let unseen = stretches.iter().flat_map(|stretch| {
            let length = stretch.span.end.nanos_since(stretch.acquired);
            let estimated = stretch.sightings.iter().filter(|it| !it.is_exact());
            estimated.filter_map(move |it| Some((*it, it.weight.checked_sub(length)?)))
        });
        Self {
            unseen: unseen.collect(),
            has_stranger: stretches.iter().any(|it| it.holder.is_none()),
            stretches,
        }
    }

    fn find(&self, wait: &Blocked, at: Moment, chance: &mut fastrand::Rng) -> Finding {
        let waiter = &wait.subject;
        // Another pod may not permit its threads to be shown.
        let may_be_named =
            |it: &Subject| it.thread != waiter.thread && it.place.pod == waiter.place.pod;
        let held = |subject, seen: Option<&Sighting>| {
            let (stack, was_waiting) =
                seen.map(|it| (Arc::clone(&it.stack), !it.span.is_empty())).unzip();
            Finding::Held(Holder { thread: subject, stack, was_waiting: was_waiting == Some(true) })
        };
        let index = self.stretches.partition_point(|it| it.span.end <= at);
        let next = self.stretches.get(index);
        if let Some(stretch) = next.filter(|it| it.span.start <= at) {
            if at < stretch.acquired {
                return Finding::Passing;
            }
            let Some(holder) = stretch.holder.filter(may_be_named) else { return Finding::Unknown };
            let seen = stretch.sighting(at, &wait.span, chance);
            let seen =
                seen.or_else(|| self.like_others(at, |it| it.thread == holder.thread, chance));
            return held(holder, seen.or(stretch.sightings.first().copied()));
        }
        let is_gil = wait.lock.is_some_and(|it| it.kind() == LockKind::Gil);
        if self.has_stranger || (next.is_none() && wait.resumed.is_none() && !is_gil) {
            return Finding::Unknown;
        }
        let before = self.stretches[..index].last().map_or(Moment::ZERO, |it| it.span.end);
        let after = next.map_or(Moment::NEVER, |it| it.span.start);
        let gap = after.min(wait.span.end).nanos_since(before.max(wait.wanted.unwrap_or_default()));
        let seen =
            self.like_others(at, may_be_named, chance).filter(|it| gap <= LONGEST_GAP * it.weight);
        seen.map_or(Finding::Unknown, |it| held(it.subject, Some(it)))
    }

    /// One of the nearest samples in short holds.
    fn like_others(
        &self,
        at: Moment,
        is_wanted: impl Fn(&Subject) -> bool,
        chance: &mut fastrand::Rng,
    ) -> Option<&'a Sighting> {
        let (before, after) =
            self.unseen.split_at(self.unseen.partition_point(|(it, _)| it.span.end < at));
        let is_wanted = |it: &&(&Sighting, u64)| is_wanted(&it.0.subject);
        let before = before.iter().rev().take(8 * CHOICES).filter(is_wanted).take(CHOICES / 4);
        let after = after.iter().take(8 * CHOICES).filter(is_wanted).take(CHOICES / 4);
        choose(before.chain(after).copied(), chance)
    }
}

impl<'a> Stretch<'a> {
    /// Where the holder was at that instant, or else about then.
    fn sighting(
        &self,
        at: Moment,
        wait: &Range<Moment>,
        chance: &mut fastrand::Rng,
    ) -> Option<&'a Sighting> {
        let all = &self.sightings[..];
        let then = all.get(all.partition_point(|it| it.span.end <= at));
        if let Some(exact) = then.filter(|it| it.span.start <= at && it.is_exact()) {
            return Some(exact);
        }
        let during = &all[all.partition_point(|it| it.span.end < wait.start)..];
        let during = &during[..during.partition_point(|it| it.span.start <= wait.end)];
        [during, all].into_iter().find_map(|some| {
            let stride = some.len().div_ceil(CHOICES).max(1);
            let spread = some.iter().skip(chance.usize(..stride)).step_by(stride);
            choose(spread.filter(|it| !it.is_exact()).map(|it| (*it, it.weight)), chance)
        })
    }
}

/// Each has a chance in proportion to its weight.
fn choose<T>(all: impl Iterator<Item = (T, u64)>, chance: &mut fastrand::Rng) -> Option<T> {
    let mut so_far = 0;
    let replacing = all.filter(|&(_, weight)| {
        so_far += weight;
        weight > 0 && chance.u64(..so_far) < weight
    });
    replacing.last().map(|(item, _)| item)
}
