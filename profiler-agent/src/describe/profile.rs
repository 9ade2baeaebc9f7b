//! Turns a window's entries into a profile.

use std::rc::Rc;
use std::sync::Arc;

use profiler_common::clock::State;
use profiler_common::memory::MemoryUse;
use profiler_model::labels::{HELD_BY, ROLE, STATE, WAIT, role};
use profiler_model::waits::{self, WaitDurations};
use profiler_model::{FrameKind, Labels, Profile, ProfileType, StackId, TypeId, memory};
use rustc_hash::FxHashMap;

use super::futex::Purpose;
use super::labels;
use super::stacks::{self, Hints, NamedStack, StackWriter, UNSAMPLED};
use crate::account::{Cause, Entry, Holder, Measure, Waker, apportion};
use crate::facts::{Names, Stack, Task, Verdict, WaitReason};

const UNNAMED: &str = "[unnamed]";

fn type_of(entry: &Entry) -> ProfileType {
    if entry.state == State::Running { ProfileType::OnCpu } else { ProfileType::OffCpu }
}

/// The entries' totals without their stacks, which takes no file to be read. `fixed` are the labels of every series.
pub fn totals(fixed: &Labels, entries: &[Entry]) -> Profile {
    Writer::new(fixed, None).write(entries)
}

pub fn with_stacks(fixed: &Labels, entries: &[Entry], names: &Names) -> Profile {
    Writer::new(fixed, Some(names)).write(entries)
}

struct Writer<'a> {
    fixed: &'a Labels,
    names: Option<&'a Names>,
    profile: Profile,
    frames: StackWriter,
    stacks: FxHashMap<(*const Stack, Option<Hints>), NamedStack>,
    verdicts: FxHashMap<(*const Stack, *const Task), Rc<Verdict>>,
    durations: FxHashMap<Labels, WaitDurations>,
}

/// A share of an entry, with its labels but for the holder.
struct Part {
    labels: Labels,
    is_for_a_lock: bool,
}

impl<'a> Writer<'a> {
    fn new(fixed: &'a Labels, names: Option<&'a Names>) -> Self {
        let (profile, frames, stacks, verdicts, durations) = Default::default();
        Self { fixed, names, profile, frames, stacks, verdicts, durations }
    }

    fn write(mut self, entries: &[Entry]) -> Profile {
        for entry in entries {
            self.add(entry);
        }
        for (labels, durations) in self.durations {
            durations.add_to(&mut self.profile, labels);
        }
        self.profile
    }

    fn add(&mut self, entry: &Entry) {
        let of_thread = || labels::of_thread(self.fixed, &entry.process, &entry.task);
        match &entry.measure {
            Measure::Facts(facts) => {
                let labels = of_thread();
                for (fact, count) in facts {
                    fact.add_to(&mut self.profile, labels.clone(), *count);
                }
            }
            Measure::OomKill(kill) => kill.add_to(&mut self.profile, of_thread()),
            Measure::Bytes(usage, bytes) => self.add_bytes(entry, *usage, *bytes),
            Measure::Time(..) | Measure::Waits(..) | Measure::Deadlock(..) => self.add_timed(entry),
        }
    }

    fn add_bytes(&mut self, entry: &Entry, usage: MemoryUse, bytes: u64) {
        let site = entry.cause.as_ref().map(|it| &it.stack);
        let stack = match (usage, site, self.names) {
            (MemoryUse::Allocated, Some(site), Some(names)) => {
                self.frames.add_allocation(site, names, &mut self.profile)
            }
            _ => self.stack(site, None),
        };
        let mut labels = held_by(&self.parts(entry, stack)[0].0.labels, None);
        labels.set(STATE, "");
        let type_id = if usage == MemoryUse::Allocated { &memory::ALLOC } else { &memory::FAULTS };
        self.add_value(type_id, labels, stack.id, bytes);
    }

    fn add_timed(&mut self, entry: &Entry) {
        let cause = entry.cause.as_ref();
        let hints = cause.filter(|_| entry.state != State::Running).map(|it| (it.reason, it.lock));
        let stack = self.stack(cause.map(|it| &it.stack), hints);
        let parts = self.parts(entry, stack);
        let shares: Vec<_> = parts.iter().map(|(part, share)| (part, *share)).collect();
        match &entry.measure {
            Measure::Time(time, blame) => {
                for (part, time) in apportion(*time, &shares) {
                    let blame = if part.is_for_a_lock { &blame[..] } else { &[] };
                    self.add_time(entry, &part.labels, stack.id, time, blame);
                }
            }
            Measure::Waits(durations, holder) => {
                // One running sum for all, as each count may be 1.
                let counts = durations.iter().flat_map(|&(duration, count)| {
                    shares
                        .iter()
                        .enumerate()
                        .map(move |(index, (_, share))| ((index, duration), count * share))
                });
                let mut counts: Vec<_> = counts.collect();
                counts.sort_by_key(|((index, _), _)| *index);
                let counts = apportion(durations.iter().map(|it| it.1).sum(), &counts);
                for counts in counts.chunk_by(|one, next| one.0.0 == next.0.0) {
                    let part = shares[counts[0].0.0].0;
                    let labels =
                        held_by(&part.labels, holder.as_ref().filter(|_| part.is_for_a_lock));
                    let all = self.durations.entry(labels.clone()).or_default();
                    for &((_, duration), count) in counts {
                        all.add(duration, count);
                    }
                    self.add_value(
                        &waits::COUNT,
                        labels,
                        stack.id,
                        counts.iter().map(|it| it.1).sum(),
                    );
                }
            }
            Measure::Deadlock(link, holder) if self.names.is_some() => {
                let mut labels = held_by(&parts[0].0.labels, Some(holder));
                for name in &[STATE, WAIT] {
                    labels.set(name, "");
                }
                link.add_to(&mut self.profile, labels, stack.id);
            }
            _ => {}
        }
    }

    /// `time` may be less than the entry's, of which `blame` is.
    fn add_time(
        &mut self,
        entry: &Entry,
        labels: &Labels,
        stack: StackId,
        time: u64,
        blame: &[(Holder, u64)],
    ) {
        let unknown = entry.nanoseconds() - blame.iter().map(|it| it.1).sum::<u64>();
        let holders = blame.iter().map(|(holder, time)| (Some(holder), *time));
        for (holder, time) in apportion(time, &holders.chain([(None, unknown)]).collect::<Vec<_>>())
        {
            let labels = held_by(labels, holder.map(|it| &it.thread));
            if let Some(holder) = holder {
                let hints =
                    holder.stack.as_ref().filter(|_| holder.was_waiting).map(|_| (None, None));
                let stack = self.stack(holder.stack.as_ref(), hints);
                self.add_value(&waits::BLOCKER, labels.clone(), stack.id, time);
            }
            let series = self.profile.series(type_of(entry), labels);
            self.profile.add(series, stack, time);
        }
    }

    fn add_value(&mut self, type_id: &TypeId, labels: Labels, stack: StackId, value: u64) {
        let series = self.profile.series(ProfileType::Imported(type_id.clone()), labels);
        self.profile.add(series, stack, value);
    }

    fn stack(&mut self, stack: Option<&Arc<Stack>>, hints: Option<Hints>) -> NamedStack {
        if let (Some(stack), Some(names)) = (stack, self.names) {
            let name = || self.frames.add(stack, hints, names, &mut self.profile);
            return *self.stacks.entry((Arc::as_ptr(stack), hints)).or_insert_with(name);
        }
        let name = if self.names.is_some() { UNSAMPLED } else { UNNAMED };
        let frame = self.profile.frame(name, FrameKind::Synthetic);
        NamedStack {
            id: self.profile.stack([frame]),
            reason: hints.and_then(|it| it.0),
            purpose: None,
        }
    }

    /// Each with its weight. There is one at least.
    fn parts(&mut self, entry: &Entry, stack: NamedStack) -> Vec<(Part, u64)> {
        let cause = entry.cause.as_ref().zip(self.names);
        let verdict =
            match cause.filter(|_| !entry.task.readers.is_empty()) {
                Some((Cause { stack, .. }, names)) => {
                    let known = self.verdicts.entry((Arc::as_ptr(stack), Arc::as_ptr(&entry.task)));
                    Rc::clone(known.or_insert_with(|| {
                        entry.task.read(&stacks::exact_names(stack, names)).into()
                    }))
                }
                None => Rc::default(),
            };
        // A runtime or a framework knows better than the kernel why its thread is blocked.
        let by_stack = verdict.reasons.iter().filter(|_| entry.state.is_blocked());
        #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a share")]
        let mut reasons: Vec<_> =
            by_stack.map(|&(reason, share)| (Some(reason), (share * 1e6) as u64 + 1)).collect();
        if reasons.is_empty() {
            let serves_jvm = matches!(entry.task.labels.get(ROLE), Some(role::GC | role::JIT));
            let is_idle = serves_jvm && stack.purpose == Some(Purpose::Condition);
            reasons.push((if is_idle { Some(WaitReason::Idle) } else { stack.reason }, 1));
        }
        let part = |(reason, weight)| {
            let mut labels = labels::of_series(self.fixed, entry, reason, &verdict.labels);
            let is_for_a_lock = matches!(entry.measure, Measure::Deadlock(..))
                || (stack.purpose == Some(Purpose::Lock)
                    && !matches!(reason, Some(WaitReason::Gc | WaitReason::Idle)));
            if let Some((cause, _)) = cause {
                labels::add_others(&mut labels, cause);
                if is_for_a_lock {
                    labels::add_lock(&mut labels, cause);
                }
            }
            (Part { labels, is_for_a_lock }, weight)
        };
        reasons.into_iter().map(part).collect()
    }
}

/// A series' last label.
fn held_by(labels: &Labels, holder: Option<&Waker>) -> Labels {
    let mut labels = labels.clone();
    if let Some(holder) = holder {
        labels.set(HELD_BY, holder);
    }
    labels::fit(&mut labels);
    labels
}
