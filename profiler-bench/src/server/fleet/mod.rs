//! A seeded fleet of nodes that run Flink jobs. Any window of any node can be made alone, and is always the same.

mod stacks;

use std::sync::LazyLock;

use fastrand::Rng;
use profiler_model::{
    Batch, FlatProfile, Labels, ProfileType, Sample, StackId, TypeId, memory, waits,
};

use self::stacks::{Family, Stacks};

pub const WINDOW_SECONDS: u64 = 10;
pub const OPERATORS: [&str; 4] = ["Parse", "Enrich", "Aggregate", "Store"];
const NANOS: u64 = 1_000_000_000;
const CONTAINERS: u64 = 30;
const PODS_OF_A_SERVICE: u64 = 100;
/// After this a pod gives way to one of another name. Each begins at a time of its own.
const POD_SECONDS: u64 = 6 * 3600;
/// A sample at 49 Hz.
const PERIOD_NANOS: u64 = 20_408_163;

/// A state, a wait, the series' weight among its container's entries, and its type unless that is a thread's time.
type State = (&'static str, &'static str, u64, Option<&'static LazyLock<TypeId>>);
static OF_OPERATORS: [State; 7] = [
    ("running", "", 8, None),
    ("runnable", "cpu", 2, None),
    ("sleeping", "backpressure", 2, None),
    ("sleeping", "lock", 2, None),
    ("sleeping", "lock", 1, Some(&waits::COUNT)),
    ("sleeping", "lock", 1, Some(&waits::BLOCKER)),
    ("", "", 2, Some(&memory::ALLOC)),
];
static OF_OTHER_THREADS: [State; 2] = [("running", "", 3, None), ("sleeping", "idle", 2, None)];
const OTHER_THREADS: [(&str, &str); 2] = [("GC Thread", "gc"), ("Flink Netty Server", "helper")];

pub struct Fleet {
    seed: u64,
    pub nodes: u64,
    containers: u64,
    pub services: u64,
    /// Of [`CONTAINERS`] containers in a window.
    pub entries: u64,
}

/// What a node sends, and the same as plain numbers.
pub struct Window {
    pub batch: Batch<FlatProfile>,
    /// In Unix seconds.
    pub start: u64,
    pub entries: Vec<Entry>,
}

/// The series is a dense number and the stack a hash. Both are the same in every window.
pub struct Entry {
    pub service: u64,
    /// An index into [`OPERATORS`], or beyond them.
    pub thread: usize,
    /// Whether it is on-CPU or off-CPU time, which is what the queries ask for.
    pub is_time: bool,
    pub series: u64,
    pub stack: u64,
    pub value: u64,
}

struct Pod {
    node: u64,
    service: u64,
    subtask: u64,
    generation: u64,
}

pub fn mix(parts: &[u64]) -> u64 {
    parts.iter().fold(0, |hash: u64, part| Rng::with_seed(hash.rotate_left(23) ^ part).u64(..))
}

pub fn service_name(service: u64) -> String {
    format!("job-{service}")
}

impl Fleet {
    /// A node's containers are each of another service, with code of its own.
    pub fn of_many_services(seed: u64, nodes: u64, entries: u64) -> Self {
        Self {
            seed,
            nodes,
            containers: CONTAINERS,
            services: nodes * CONTAINERS / PODS_OF_A_SERVICE,
            entries,
        }
    }

    /// The pods are packed onto four nodes, so that a day of them takes few batches.
    pub fn of_one_service(seed: u64, entries: u64) -> Self {
        Self { seed, nodes: 4, containers: PODS_OF_A_SERVICE / 4, services: 1, entries }
    }

    /// The samples depend on the window's `number`, and not on the time at which window 0 starts.
    pub fn window(&self, node: u64, number: u64, origin: u64) -> Window {
        let mut random = Rng::with_seed(mix(&[self.seed, node, number]));
        let (mut stacks, mut entries) = (Stacks::default(), Vec::new());
        let of_operators =
            (0..OPERATORS.len()).flat_map(|thread| OF_OPERATORS.map(|state| (thread, state)));
        let of_others = (0..OTHER_THREADS.len())
            .flat_map(|it| OF_OTHER_THREADS.map(|state| (OPERATORS.len() + it, state)));
        let series: Vec<(usize, State)> = of_operators.chain(of_others).collect();
        let all_weights = CONTAINERS * series.iter().map(|(_, state)| state.2).sum::<u64>();

        let mut weights = 0;
        for place in node * self.containers..(node + 1) * self.containers {
            let generation =
                (number * WINDOW_SECONDS + mix(&[self.seed, place]) % POD_SECONDS) / POD_SECONDS;
            let pod = Pod {
                node,
                service: place % self.services,
                subtask: place / self.services,
                generation,
            };
            let threads: Vec<_> = (0..OPERATORS.len() + OTHER_THREADS.len())
                .map(|thread| pod.labels(thread))
                .collect();
            for (index, &(thread, (state, wait, weight, other_type))) in (0..).zip(&series) {
                let count = (weights + weight) * self.entries / all_weights
                    - weights * self.entries / all_weights;
                weights += weight;
                let profile_type = match other_type {
                    Some(id) => ProfileType::Imported(TypeId::clone(id)),
                    None if state == "running" => ProfileType::OnCpu,
                    None => ProfileType::OffCpu,
                };
                let mut labels: Vec<_> =
                    threads[thread].iter().chain([("state", state), ("wait", wait)]).collect();
                labels.sort_by_key(|&(name, _)| name);
                let id = stacks.profile.push_series(profile_type, labels);
                let family = Family {
                    seed: self.seed,
                    service: pod.service,
                    thread: thread as u64,
                    sleeps: state == "sleeping",
                };
                for (stack, value) in
                    draw(&mut stacks, family, count, state == "running", &mut random)
                {
                    stacks.profile.push_sample(Sample { series: id, stack, value });
                    let series = (generation * self.nodes * self.containers + place)
                        * series.len() as u64
                        + index;
                    entries.push(Entry {
                        service: pod.service,
                        thread,
                        is_time: other_type.is_none(),
                        series,
                        stack: stacks.hash(stack),
                        value,
                    });
                }
            }
        }
        let start = origin + number * WINDOW_SECONDS;
        let batch = Batch {
            instance: uuid::Uuid::from_u64_pair(self.seed, node),
            sequence: number,
            piece: profiler_model::batch::Piece::WHOLE,
            overlap_nanos: 0,
            start_unix_nanos: (start * NANOS).cast_signed(),
            duration_nanos: WINDOW_SECONDS * NANOS,
            profile: stacks.profile,
            captures: Vec::new(),
        };
        Window { batch, start, entries }
    }
}

/// Samples until there are `count` stacks. As an agent does, it divides a measured CPU time among the samples, and
/// gives each wait its own duration, here between 1 ms and 1 s.
fn draw(
    stacks: &mut Stacks,
    family: Family,
    count: u64,
    is_on_cpu: bool,
    random: &mut Rng,
) -> Vec<(StackId, u64)> {
    let mut drawn: Vec<(StackId, u64)> = Vec::new();
    while (drawn.len() as u64) < count {
        let scale = 1_000_000 << random.u32(..10);
        let (stack, weight) =
            (stacks.draw(family, random), if is_on_cpu { 1 } else { random.u64(scale..2 * scale) });
        match drawn.iter_mut().find(|known| stacks.hash(known.0) == stacks.hash(stack)) {
            Some(known) => known.1 += weight,
            None => drawn.push((stack, weight)),
        }
    }
    if is_on_cpu {
        let samples: u64 = drawn.iter().map(|&(_, samples)| samples).sum();
        let total = samples * PERIOD_NANOS + random.u64(..PERIOD_NANOS);
        let mut before = 0;
        for (_, value) in &mut drawn {
            let after = before + *value;
            (*value, before) = (total * after / samples - total * before / samples, after);
        }
    }
    drawn
}

impl Pod {
    fn labels(&self, thread: usize) -> Labels {
        let Self { node, service, subtask, generation } = *self;
        let name = service_name(service);
        let mut labels = Labels::from_iter([
            ("container", "taskmanager"),
            ("namespace", &format!("team-{}", service % 20)),
            ("node", &format!("node-{node}")),
            ("pod", &format!("{name}-taskmanager-{generation}-{subtask}")),
            ("process", "java"),
            ("service_name", &name),
            ("source", "agent"),
        ]);
        if let Some(operator) = OPERATORS.get(thread) {
            let vertex = OPERATORS[thread / 2 * 2..][..2].join(" -> ");
            let id = |parts: &[u64]| format!("{0:016x}{0:016x}", mix(parts));
            labels.set("job", &name);
            labels.set("job_id", id(&[service]));
            labels.set("operator", operator);
            labels.set("subtask", subtask.to_string());
            labels.set("task", format!("{vertex} ({}/{PODS_OF_A_SERVICE})", subtask + 1));
            labels.set("vertex", vertex);
            labels.set("vertex_id", id(&[service, thread as u64 / 2]));
        } else {
            let (task, role) = OTHER_THREADS[thread - OPERATORS.len()];
            labels.set("role", role);
            labels.set("task", task);
        }
        labels
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use profiler_model::{BatchLimits, Profile};

    use super::*;

    #[test]
    fn a_window_has_the_stated_shape_and_repeats_with_its_seed() {
        let window = |seed| Fleet::of_many_services(seed, 1000, 2000).window(7, 3, 0);
        let Window { batch, entries, .. } = window(1);
        let profile = Batch::decode(&batch.encode(), &BatchLimits::DEFAULT).unwrap().profile;
        let pods: BTreeSet<_> =
            profile.all_series().map(|(_, series)| series.labels.get("pod")).collect();
        assert_eq!((profile.samples().len(), entries.len(), pods.len()), (2000, 2000, 30));
        assert_eq!(profile.total(), entries.iter().map(|entry| entry.value).sum::<u64>());
        let frames: usize =
            profile.samples().map(|sample| profile.leaf_first(sample.stack).count()).sum();
        assert!((95..110).contains(&(frames / 2000)), "{frames}");
        assert_eq!(batch.encode(), window(1).batch.encode());
        assert_ne!(batch.profile.samples(), window(2).batch.profile.samples());
    }

    #[test]
    fn a_stack_has_one_hash_in_all_windows() {
        let mut hashes = BTreeMap::new();
        for number in 0..2 {
            let Window { batch: Batch { profile, .. }, entries, .. } =
                Fleet::of_one_service(1, 2000).window(0, number, 0);
            let profile = Profile::from(&profile);
            for (sample, entry) in profile.samples().zip(entries) {
                let frames: Vec<_> = profile.leaf_first(sample.stack).cloned().collect();
                assert_eq!(*hashes.entry(frames).or_insert(entry.stack), entry.stack);
            }
        }
        assert_eq!(hashes.values().collect::<BTreeSet<_>>().len(), hashes.len());
    }
}
