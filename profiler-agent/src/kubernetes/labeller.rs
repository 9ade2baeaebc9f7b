//! Gives a closed window its pods' labels, and takes out of it what must not be shipped.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use profiler_common::place::{ContainerKey, Place, PodKey};
use profiler_model::labels;
use rustc_hash::{FxHashMap, FxHashSet};

use super::hold::Hold;
use super::metrics::Missing;
use super::store::Store;
use super::{PodMetrics, Shared};
use crate::label::{ProcessNames, Task};
use crate::window::{ClosedWindow, Entry};

/// The program that holds a pod's namespaces. No status ever names its container.
const SANDBOX: &str = "pause";

type Names = (Arc<ProcessNames>, Arc<Task>);

/// Gives one thread the labels of its pod, as far as they are known now.
#[derive(Clone)]
pub struct PodNames(Arc<Shared>);

impl PodNames {
    pub fn apply(&self, place: Place, names: Names) -> Names {
        if place.pod == PodKey::NONE {
            names
        } else {
            names_in_pod(place, &names.0, &names.1, &self.0.lock())
        }
    }
}

pub struct Labeller {
    shared: Arc<Shared>,
    hold: Hold,
    /// The pods that ran in the last window, profiled or not, and were not known.
    unknown: FxHashSet<PodKey>,
    has_warned: bool,
    metrics: PodMetrics,
}

impl Labeller {
    pub(super) fn new(shared: Arc<Shared>, window: Duration, metrics: PodMetrics) -> Self {
        Self {
            shared,
            hold: Hold::new(window),
            unknown: FxHashSet::default(),
            has_warned: false,
            metrics,
        }
    }

    pub fn names(&self) -> PodNames {
        PodNames(Arc::clone(&self.shared))
    }

    /// Set it when someone is waiting for the agent to exit.
    pub fn stopper(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.hold.is_stopping)
    }

    /// The kernel may have sampled a pod before it was known to have opted out, so this decides again.
    pub fn label(&mut self, window: &mut ClosedWindow) {
        let (shared, places) = (Arc::clone(&self.shared), places(&window.entries));
        let pods = places.iter().map(|place| place.pod).chain(window.barred.iter().copied());
        let (store, withheld) = self.hold.wait(&shared, &places, window.closed);
        self.count_unknown(pods, &store);
        if !withheld.is_empty() {
            tracing::warn!("dropping a window of {} pods that may have opted out", withheld.len());
        }
        let permits = |pod| store.permits(pod) && !withheld.contains(&pod);
        window.entries.retain(|entry| permits(entry.place.pod));
        let mut labelled = FxHashMap::default();
        for entry in &mut window.entries {
            if let Some(cause) = &mut entry.cause {
                cause.waker.take_if(|waker| !permits(waker.pod));
            }
            if entry.place.pod != PodKey::NONE {
                if let Some(missing) = missing(entry, &store) {
                    self.metrics.count_unlabelled(missing, entry.nanoseconds);
                }
                let key = (entry.place, Arc::clone(&entry.process), Arc::clone(&entry.task));
                let names = labelled.entry(key).or_insert_with(|| {
                    names_in_pod(entry.place, &entry.process, &entry.task, &store)
                });
                (entry.process, entry.task) = names.clone();
            }
        }
    }

    fn count_unknown(&mut self, pods: impl Iterator<Item = PodKey>, store: &Store) {
        let unknown: FxHashSet<PodKey> = pods.filter(|&pod| store.get(pod).is_none()).collect();
        self.metrics.set_unknown(unknown.len());
        // No window waits for a pod that is kept out, so nothing else hurries the watch for it.
        if !store.policy.permits_unknown() && !unknown.is_subset(&self.unknown) {
            self.shared.doubt.notify_one();
        }
        let lasting = unknown.intersection(&self.unknown).count();
        let is_strange = lasting > 0 && store.has_listed();
        if is_strange && !self.has_warned {
            let fate =
                if store.policy.permits_unknown() { "have no labels" } else { "are not profiled" };
            tracing::warn!(
                "{lasting} pods run here that the API server has not told of, and {fate}. If that lasts, \
                 check that --node is this node's name in Kubernetes"
            );
        }
        (self.unknown, self.has_warned) = (unknown, is_strange);
    }
}

/// The place that the API server can be expected to name.
fn nameable_place(entry: &Entry) -> Place {
    let is_sandbox = entry.process.process == SANDBOX;
    Place {
        container: if is_sandbox { ContainerKey::NONE } else { entry.place.container },
        ..entry.place
    }
}

fn missing(entry: &Entry, store: &Store) -> Option<Missing> {
    let Place { pod, container } = nameable_place(entry);
    let Some(pod) = store.get(pod) else { return Some(Missing::Pod) };
    (container != ContainerKey::NONE && pod.container(container).is_none())
        .then_some(Missing::Container)
}

/// The places in pods that the entries need to know of. A waker needs only its pod's permission.
fn places(entries: &[Entry]) -> FxHashSet<Place> {
    let places = entries.iter().flat_map(|entry| {
        let waker = entry.cause.as_ref().and_then(|cause| cause.waker.as_ref());
        let waker = waker.map(|waker| Place { pod: waker.pod, container: ContainerKey::NONE });
        [Some(nameable_place(entry)), waker]
    });
    places.flatten().filter(|place| place.pod != PodKey::NONE).collect()
}

fn names_in_pod(place: Place, process: &ProcessNames, task: &Task, store: &Store) -> Names {
    let (process, mut task) = (process.process.clone(), task.clone());
    let Some(pod) = store.get(place.pod) else {
        // Any systemd service that it has is the container runtime's.
        return (Arc::new(ProcessNames { service: process.clone(), process }), Arc::new(task));
    };
    task.labels.set(labels::NAMESPACE, &pod.namespace);
    task.labels.set(labels::POD, &pod.name);
    task.labels.set(labels::CONTAINER, pod.container(place.container).unwrap_or_default());
    for chosen in &store.policy.labels {
        if let Some(value) = pod.labels.get(&chosen.key) {
            task.labels.set(&chosen.name, labels::shorten_value(value));
        }
    }
    (Arc::new(ProcessNames { process, service: pod.workload.clone() }), Arc::new(task))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering;
    use std::thread;
    use std::time::Instant;

    use profiler_common::clock::State;
    use profiler_unwind::End;

    use super::super::store::tests::{key, object, place, store, wish};
    use super::*;
    use crate::kernel::records::Trace;
    use crate::window::{Cause, Stacks, Waker};

    fn labeller(store: Store) -> Labeller {
        Labeller::new(Shared::new(store), Duration::from_secs(10), PodMetrics::default())
    }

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
            cause: Some(Cause { stack, reason: None, waker }),
            nanoseconds: 1,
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

    /// Labels a window that closed this many seconds ago.
    fn label(labeller: &mut Labeller, age: u64, entries: Vec<Entry>) -> Vec<String> {
        let closed = Instant::now().checked_sub(Duration::from_secs(age)).unwrap();
        let mut window = ClosedWindow {
            start_unix_nanos: 0,
            duration_nanos: 1,
            closed,
            barred: Vec::new(),
            captures: Vec::new(),
            entries,
        };
        labeller.label(&mut window);
        describe(&window.entries)
    }

    /// Pod 2, and two of the node's own threads, which that pod and pod 1 wake.
    fn talk() -> Vec<Entry> {
        let host = |waker| entry("host", Place::default(), Some(key(waker)));
        vec![entry("app", place(2, 2), None), host(2), host(1)]
    }

    /// An earlier agent knew pod 1, and this one has had no answer.
    fn in_outage() -> Labeller {
        let earlier = store(vec![object(1, &[])]);
        labeller(Store::new(
            earlier.policy.clone(),
            earlier.worth_saving().into_iter().cloned().collect(),
        ))
    }

    #[test]
    fn what_a_new_list_does_not_have_is_left_out_of_the_labels() {
        let places = [place(1, 1), place(1, 2), place(2, 2), Place::default()];
        let entries = Vec::from(places.map(|place| entry("app", place, None)));
        let expected =
            ["pod-1 [main web shop pod-1]", "pod-1 [web shop pod-1]", "app []", "x.service []"];
        assert_eq!(label(&mut labeller(store(vec![object(1, &[])])), 6, entries), expected);
    }

    #[test]
    fn a_pod_that_turns_out_late_to_have_opted_out_is_neither_shipped_nor_named_as_a_waker() {
        let mut labeller = in_outage();
        let shared = Arc::clone(&labeller.shared);
        let sent = thread::scope(|scope| {
            let labelling = scope.spawn(|| label(&mut labeller, 20, talk()));
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            runtime.block_on(shared.doubt.notified());
            shared.lock().update(object(2, &[wish("false")]));
            labelling.join().unwrap()
        });
        assert_eq!(sent, ["x.service []", "x.service [] woken"]);
    }

    #[test]
    fn an_unknown_pod_is_shipped_after_a_minute_of_outage_and_not_sooner_if_the_agent_stops() {
        let mut labeller = in_outage();
        labeller.stopper().store(true, Ordering::Relaxed);
        for _ in 0..2 {
            assert_eq!(label(&mut labeller, 20, talk()), ["x.service []", "x.service [] woken"]);
        }
        // It has then had its time, which its later windows do not get again.
        for age in [61, 0] {
            assert_eq!(
                label(&mut labeller, age, talk()),
                ["app []", "x.service [] woken", "x.service [] woken"]
            );
        }
    }

    #[test]
    fn a_sandbox_has_no_container_to_wait_for_or_to_miss() {
        let (store, sandbox) = (store(vec![object(1, &[])]), [entry("pause", place(1, 9), None)]);
        assert!(missing(&sandbox[0], &store).is_none());
        assert!(places(&sandbox).into_iter().all(|place| !store.expects_news_of(place)));
    }
}
