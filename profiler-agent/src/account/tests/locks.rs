//! Holders and counts, on samples such as the kernel sends of a mutex. The sampling period is 20.

use std::collections::BTreeMap;

use profiler_common::counts::WaitCounts;
use profiler_common::lock::{Hold, LockKey};
use profiler_common::place::PodKey;
use profiler_common::record::{Release, Sample, Wait};

use super::*;
use crate::kernel::CALLS;

const LOCK: LockKey = LockKey(4);

fn thread(name: &str) -> Subject {
    let mut subject = subject(name);
    (subject.thread.first_tid, subject.tid) = (subject.renames, 1);
    subject
}

fn hold(from: u64, wanted: u64, until: u64) -> Hold {
    Hold { lock: LOCK, from, acquired: 0, wanted, until }
}

struct Scene(Accounts);

impl Scene {
    fn new() -> Self {
        let mut accounts = Accounts::new(Moment::ZERO, 20, CALLS);
        accounts.take(Event::Boundary(Moment(WINDOW)));
        Self(accounts)
    }

    fn take(&mut self, sample: &Sample, mark: u64) {
        self.0.take(Event::Answer(Answer::Stack(Box::new(*sample), cause(mark).stack)));
    }

    fn runs(&mut self, name: &str, at: u64, mark: u64) {
        self.take(
            &Sample { kind: kind::ON_CPU, subject: thread(name), at, ..Sample::zeroed() },
            mark,
        );
    }

    /// It is woken at the end of the hold, whose `wanted` is the start of the wait.
    fn waits(&mut self, name: &str, waker: Subject, hold: Hold, resumed: u64) {
        let (start, woken, state) = (hold.wanted, hold.until, State::Sleeping as u64);
        let wait = Wait {
            start,
            woken,
            end: resumed,
            state,
            blocked_weight: woken - start,
            waker,
            first_try: start,
            hold,
            ..Wait::zeroed()
        };
        self.take(
            &Sample {
                kind: kind::OFF_CPU,
                subject: thread(name),
                wait,
                lock: LOCK,
                ..Sample::zeroed()
            },
            0,
        );
    }

    /// For a thread that slept for this long in these waits.
    fn close(mut self, name: &str, asleep: u64, waits: &[u64]) -> Vec<Entry> {
        let mut counts = Box::new(WaitCounts::zeroed());
        for &duration in waits {
            counts.add(duration, 0, WINDOW);
        }
        let clock =
            Clock { since: WINDOW, totals: [WINDOW - asleep, 0, asleep, 0], ..Clock::default() };
        let reading =
            Reading { subject: thread(name), ..reading(kind::LISTED, name, clock, WINDOW) };
        let threads = vec![Listed { reading, counts: Some(counts), parked: None }];
        self.0.take(Event::End { threads, deadline: Moment::ZERO });
        divide(&mut Divider::new(10), self.0.close().timesheet, Duration::ZERO)
    }

    /// By the holder and its stack's mark.
    fn blame(self, name: &str, asleep: u64) -> Vec<(String, u64, u64)> {
        let mut sums = BTreeMap::new();
        for entry in self.close(name, asleep, &[]) {
            let Measure::Time(_, blame) = entry.measure else { continue };
            for (Holder { thread, stack, .. }, time) in blame {
                *sums
                    .entry((thread.name.to_string(), stack.map_or(0, |it| it.trace.kernel[0])))
                    .or_default() += time;
            }
        }
        sums.into_iter().map(|((name, mark), time)| (name, mark, time)).collect()
    }
}

#[test]
fn the_last_in_a_convoy_blames_the_holder_even_while_the_queue_drains() {
    let mut scene = Scene::new();
    scene.runs("holder", 50, 8);
    scene.runs("holder", 300, 7);
    scene.waits("first", thread("holder"), hold(0, 100, 500), 900);
    scene.waits("last", thread("first"), Hold { acquired: 900, ..hold(500, 100, 900) }, 900);
    assert_eq!(scene.blame("last", 800), rows(&[("holder", 7, 800)]));
}

#[test]
fn a_hold_that_only_its_holders_sample_tells_of_counts_and_one_that_is_not_known_is_left_out() {
    let mut scene = Scene::new();
    scene.runs("other", 200, 7);
    let release =
        Release { kind: kind::RELEASE, subject: thread("other"), hold: hold(0, 100, 300) };
    scene.0.take(Event::Record(Record::Release(release.into())));
    scene.waits("last", thread("holder"), hold(700, 100, 900), 900);
    assert_eq!(scene.blame("last", 800), rows(&[("holder", 0, 200), ("other", 7, 200)]));
}

#[test]
fn a_holder_that_is_out_of_scope_or_in_another_pod_is_not_named_and_nor_is_its_victim() {
    let mut foreign = thread("holder");
    foreign.place.pod = PodKey(9);
    for holder in [Subject::zeroed(), foreign] {
        let mut scene = Scene::new();
        scene.waits("first", holder, hold(0, 100, 899), 899);
        scene.runs("first", 900, 7);
        scene.waits("last", thread("first"), Hold { acquired: 899, ..hold(899, 100, 901) }, 901);
        assert_eq!(
            scene.blame("last", 801).iter().filter(|it| it.0 == "holder" || it.2 > 101).count(),
            0
        );
    }
}

#[test]
fn a_wait_that_timed_out_does_not_blame_a_later_holder() {
    let mut scene = Scene::new();
    scene.waits("early", Subject::zeroed(), Hold { lock: LockKey::NONE, ..hold(0, 100, 400) }, 400);
    scene.runs("holder", 200, 7);
    scene.waits("late", thread("holder"), hold(0, 600, 900), 900);
    assert_eq!(scene.blame("early", 300), []);
}

#[test]
fn counts_are_the_kernels_and_those_far_from_any_sample_have_no_stack() {
    let mut scene = Scene::new();
    scene.waits("waiter", thread("holder"), hold(0, 100, 500), 500);
    let mut found = Vec::new();
    for entry in scene.close("waiter", 400, &[400, 400, 9000, 50_000_000]) {
        if let Measure::Waits(durations, holder) = entry.measure {
            found.push((
                durations.iter().map(|it| it.1).sum::<u64>(),
                entry.cause.is_some(),
                holder.is_some(),
            ));
        }
    }
    found.sort_unstable();
    assert_eq!(found, [(1, false, false), (3, true, true)]);
}
