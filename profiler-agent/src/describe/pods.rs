//! Gives a closed window its pods' labels, and takes out of it what must not be shipped, or not yet.

use std::sync::Arc;
use std::time::Instant;

use profiler_common::place::{ContainerKey, Place, PodKey};
use profiler_model::{Labels, Profile, Sample, TypeSelection, labels};
use rustc_hash::{FxHashMap, FxHashSet};

use super::relabel::relabel;
use crate::account::{Entry, ProcessNames, Waker};
use crate::facts::Task;
use crate::kubernetes::{Directory, Fate, Hold, Missing, Store, UnknownPods};

/// The program that holds a pod's namespaces.
const SANDBOX: &str = "pause";

type Names = (Arc<ProcessNames>, Arc<Task>);

/// Says of some time that it has to wait on the node.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub place: Place,
    pub missing: Missing,
    /// Whether its window's captures should wait for it.
    pub is_expected: bool,
}

/// Gives one thread the labels of its pod, as far as they are known now.
#[derive(Clone)]
pub struct PodNames(Arc<Directory>);

impl PodNames {
    /// There are none for a thread of which the server must not learn.
    pub fn apply(&self, place: Place, names: Names) -> Option<Names> {
        if place.pod == PodKey::NONE {
            return Some(names);
        }
        let store = self.0.lock();
        store.may_leave(place.pod).then(|| names_in_pod(place, &names.0, &names.1, &store))
    }
}

/// Decides on the time that was held, and gives it the labels that it lacked.
#[derive(Clone)]
pub struct Releaser(pub Arc<Directory>);

impl Releaser {
    /// For time that has been held since `since`.
    pub fn fate(&self, place: Place, since: Instant) -> Fate {
        self.0.decide(|store, hold| hold.fate(store, place, since))
    }

    /// Nothing is left if the pod has opted out since its fate was asked for.
    pub fn label(&self, place: Place, held: &Profile) -> Profile {
        let known = self.0.decide(|store, hold| {
            if let Some(missing) = missing(place, store, hold) {
                self.0.metrics.count_unlabelled(missing, time_of(held));
            }
            let workload = store.get(place.pod).map(|pod| pod.workload.clone());
            let mut labels = Labels::new();
            add_labels(place, store, &mut labels);
            store.may_leave(place.pod).then_some((labels, workload))
        });
        let Some((of_pod, workload)) = known else { return Profile::new() };
        relabel(held, |labels| {
            for (name, value) in of_pod.iter() {
                labels.set(name, value);
            }
            if labels.get(labels::SERVICE_NAME).is_none() {
                let service =
                    workload.as_deref().or(labels.get(labels::PROCESS)).unwrap_or_default();
                let service = labels::shorten_value(service).to_owned();
                labels.set(labels::SERVICE_NAME, &service);
            }
        })
    }
}

pub struct PodLabeller {
    directory: Arc<Directory>,
    /// The pods that ran in the last window, profiled or not, and were not known.
    unknown: FxHashSet<PodKey>,
    has_warned: bool,
}

impl PodLabeller {
    pub fn new(directory: Arc<Directory>) -> Self {
        Self { directory, unknown: FxHashSet::default(), has_warned: false }
    }

    pub fn names(&self) -> PodNames {
        PodNames(Arc::clone(&self.directory))
    }

    /// Leaves in `entries` what may be sent now, and gives what has to wait, for the [`Releaser`]. The kernel may
    /// have sampled a pod before it was known to have opted out, so this decides again.
    pub fn label(
        &mut self,
        entries: &mut Vec<Entry>,
        closed: Instant,
        barred: &[PodKey],
    ) -> Vec<(Held, Vec<Entry>)> {
        let directory = Arc::clone(&self.directory);
        directory.decide(|store, hold| {
            hold.tidy();
            for entry in entries.iter().filter(|entry| entry.process.process == SANDBOX) {
                hold.note_sandbox(entry.place, closed);
            }
            let (mut fates, mut labelled) = (FxHashMap::default(), FxHashMap::default());
            let mut held = FxHashMap::<Place, (Held, Vec<Entry>)>::default();
            for mut entry in std::mem::take(entries) {
                let place = entry.place;
                let mut fate =
                    |place| *fates.entry(place).or_insert_with(|| hold.fate(store, place, closed));
                // A waker's name is its pod's to give, and another pod's time does not wait for it.
                if let Some(cause) = &mut entry.cause {
                    cause.waker.take_if(|&mut Waker { pod, .. }| {
                        pod != place.pod
                            && fate(Place { pod, container: ContainerKey::NONE }) != Fate::Send
                    });
                }
                match fate(place) {
                    Fate::Drop => {}
                    Fate::Wait(missing) => {
                        let process = entry.process.process.clone();
                        entry.process = Arc::new(ProcessNames { process, service: String::new() });
                        let why =
                            || Held { place, missing, is_expected: hold.expects(store, place) };
                        held.entry(place).or_insert_with(|| (why(), Vec::new())).1.push(entry);
                    }
                    Fate::Send if place.pod == PodKey::NONE => entries.push(entry),
                    Fate::Send => {
                        if let Some(missing) = missing(place, store, hold) {
                            directory.metrics.count_unlabelled(missing, entry.nanoseconds());
                        }
                        let key = (place, Arc::clone(&entry.process), Arc::clone(&entry.task));
                        let name = || names_in_pod(place, &entry.process, &entry.task, store);
                        (entry.process, entry.task) =
                            labelled.entry(key).or_insert_with(name).clone();
                        entries.push(entry);
                    }
                }
            }
            let kept = fates.into_iter().filter(|(_, fate)| *fate != Fate::Drop);
            let pods = kept.map(|(place, _)| place.pod).chain(barred.iter().copied());
            self.count_unknown(pods, store, hold);
            held.into_values().collect()
        })
    }

    fn count_unknown(
        &mut self,
        pods: impl Iterator<Item = PodKey>,
        store: &Store,
        hold: &mut Hold,
    ) {
        let unknown: FxHashSet<PodKey> =
            pods.filter(|&pod| pod != PodKey::NONE && store.get(pod).is_none()).collect();
        self.directory.metrics.set_unknown(unknown.len());
        // No time is held for a pod that is kept out, so nothing else hurries the watch for it.
        hold.wants_list |= !store.policy.samples_unknown() && !unknown.is_subset(&self.unknown);
        let lasting = unknown.intersection(&self.unknown).count();
        let is_strange = lasting > 0 && store.has_listed();
        if is_strange && !self.has_warned {
            let fate = match store.policy.unknown {
                UnknownPods::Hold => "their time is held on the node",
                UnknownPods::Profile => "have no labels",
                UnknownPods::Skip => "are not profiled",
            };
            tracing::warn!(
                "{lasting} pods run here that the API server has not told of, and {fate}. If that lasts, \
                 check that --node is this node's name in Kubernetes"
            );
        }
        (self.unknown, self.has_warned) = (unknown, is_strange);
    }
}

fn time_of(profile: &Profile) -> u64 {
    let is_time =
        |it: &Sample| TypeSelection::Full.includes(&profile.get_series(it.series).profile_type);
    profile.samples().filter(is_time).map(|it| it.value).sum()
}

fn missing(place: Place, store: &Store, hold: &Hold) -> Option<Missing> {
    let Some(pod) = store.get(place.pod) else { return Some(Missing::Pod) };
    let has_name = place.container != ContainerKey::NONE && !hold.is_sandbox(place);
    (has_name && pod.container(place.container).is_none()).then_some(Missing::Container)
}

fn add_labels(place: Place, store: &Store, labels: &mut Labels) {
    let Some(pod) = store.get(place.pod) else { return };
    labels.set(labels::NAMESPACE, &pod.namespace);
    labels.set(labels::POD, &pod.name);
    labels.set(labels::CONTAINER, pod.container(place.container).unwrap_or_default());
    for chosen in &store.policy.labels {
        if let Some(value) = pod.labels.get(&chosen.key) {
            labels.set(&chosen.name, labels::shorten_value(value));
        }
    }
}

fn names_in_pod(place: Place, process: &ProcessNames, task: &Task, store: &Store) -> Names {
    let (process, mut task) = (process.process.clone(), task.clone());
    add_labels(place, store, &mut task.labels);
    // Any systemd service that an unknown pod has is the container runtime's.
    let service = store.get(place.pod).map_or(&process, |pod| &pod.workload).clone();
    (Arc::new(ProcessNames { process, service }), Arc::new(task))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use profiler_common::clock::State;
    use profiler_unwind::End;

    use super::*;
    use crate::account::{Cause, Measure};
    use crate::facts::Stacks;
    use crate::kernel::records::Trace;
    use crate::kubernetes::PodMetrics;
    use crate::kubernetes::store::tests::{annotation, key, object, place, store};

    fn entry(process: &str, place: Place, waker: Option<PodKey>) -> Entry {
        let trace = Trace::new(Vec::new(), Vec::new(), End::Root);
        let stack = Stacks::default().intern(trace, |_| None, |_| None);
        let waker = waker.map(|pod| Waker { name: "client".into(), pod });
        Entry {
            process: Arc::new(ProcessNames {
                process: process.into(),
                service: "x.service".into(),
            }),
            place,
            task: Arc::new(Task::named(process)),
            state: State::Sleeping,
            cause: Some(Cause { waker, ..Cause::new(stack, None) }),
            measure: Measure::Time(1, Vec::new()),
        }
    }

    fn describe(entries: &[Entry]) -> Vec<String> {
        let line = |entry: &Entry| {
            let labels: Vec<_> = entry.task.labels.iter().map(|(_, value)| value).collect();
            let waker = entry.cause.as_ref().and_then(|cause| cause.waker.as_ref());
            let woken = waker.map_or("", |_| " woken");
            format!("{} [{}]{woken}", entry.process.service, labels.join(" "))
        };
        entries.iter().map(line).collect()
    }

    /// What is sent and what is held, where pod 1 is known and pod 3 has opted out.
    fn label(mut entries: Vec<Entry>) -> (Vec<String>, Vec<String>) {
        let store = store(vec![object(1, &[]), object(3, &[annotation("false")])]);
        let directory = Directory::new(store, Duration::from_secs(10), PodMetrics::default());
        let held = PodLabeller::new(directory).label(&mut entries, Instant::now(), &[]);
        (describe(&entries), held.iter().flat_map(|(_, entries)| describe(entries)).collect())
    }

    #[test]
    fn only_what_is_known_in_full_is_sent_at_once() {
        let places = [place(1, 1), place(1, 2), place(2, 2), place(3, 3), Place::default()];
        let mut entries = Vec::from(places.map(|place| entry("app", place, None)));
        entries.extend([entry("runc", place(1, 9), None), entry("pause", place(1, 9), None)]);
        let (sent, held) = label(entries);
        let sandbox = "pod-1 [web shop pod-1]";
        assert_eq!(sent, ["pod-1 [main web shop pod-1]", "x.service []", sandbox, sandbox]);
        assert_eq!(held, [" []"; 2]);
    }

    #[test]
    fn time_that_was_held_keeps_its_lines() {
        let (mut profile, place) =
            (Profile::new(), profiler_model::Place { line: 7, ..Default::default() });
        let function = profiler_model::FrameView::new("f", profiler_model::FrameKind::Java);
        profile.frame_of(profiler_model::FrameView { place: Some(place), ..function });
        assert_eq!(relabel(&profile, |_| ()).frames().next().unwrap().1.place(), Some(place));
    }

    #[test]
    fn a_waker_is_named_only_if_its_pod_permits_that_or_shares_the_fate_of_the_time() {
        let host = |waker| entry("host", Place::default(), Some(key(waker)));
        let inside = |waker| entry("app", place(2, 2), Some(key(waker)));
        let (sent, held) = label(vec![host(1), host(2), host(3), inside(1), inside(2), inside(4)]);
        assert_eq!(sent, ["x.service [] woken", "x.service []", "x.service []"]);
        assert_eq!(held, [" [] woken", " [] woken", " []"]);
    }
}
