//! The accounts as a whole, on the events of a simulated kernel that loses, delays and reorders what it can.

use std::collections::BTreeMap;

use profiler_common::record::{Sample, Wait};
use proptest::prelude::*;

use super::ledger::timeline;
use super::*;
use crate::kernel::CALLS;

/// By the thread's number.
type Sums = BTreeMap<u32, Totals>;

/// What becomes of a record.
#[derive(Clone, Copy, Debug)]
struct Mishap {
    is_lost: bool,
    delay: u64,
}

fn mishaps() -> impl Strategy<Value = Vec<Mishap>> {
    let mishap = (prop::bool::weighted(0.3), prop_oneof![Just(0), 0..2 * WINDOW]);
    prop::collection::vec(mishap.prop_map(|(is_lost, delay)| Mishap { is_lost, delay }), 1..20)
}

struct Thread {
    subject: Subject,
    timeline: Vec<State>,
    clock: Clock,
}

impl Thread {
    fn read(&self, kind: u64, at: u64) -> Reading {
        Reading { kind, subject: self.subject, clock: self.clock, at, ..Reading::zeroed() }
    }

    /// Enters the state of the nanosecond that begins `now`, and gives the record that the kernel would send.
    fn step(&mut self, now: u64, boundary: u64) -> Option<Record> {
        let (before, next) = (self.state(now - 1)?, self.state(now));
        let Some(next) = next else {
            return Some(counted(&self.read(kind::DEPARTURE, now)));
        };
        let (start, woken, state) =
            (self.clock.since, self.clock.runnable_from(now), self.clock.state);
        if before.is_blocked() && next == State::Runnable {
            self.clock.woken = now;
        } else if before != next {
            self.clock.switch(now, next, boundary);
        }
        let mut sample =
            Sample { kind: kind::ON_CPU, subject: self.subject, at: now, ..Sample::zeroed() };
        if now.is_multiple_of(701) {
            let checkpoint = self.read(kind::CHECKPOINT, now);
            self.subject.renames += 1;
            return Some(counted(&checkpoint));
        } else if next == State::Running && before != next {
            let (blocked_weight, runnable_weight) = (woken - start, 3 * (now - woken));
            sample.wait = Wait {
                start,
                woken,
                end: now,
                state,
                blocked_weight,
                runnable_weight,
                ..Wait::zeroed()
            };
            sample.kind = kind::OFF_CPU;
        } else if next != State::Running || !now.is_multiple_of(50) {
            return None;
        }
        Some(Record::Sample(sample.into(), Trace::new(vec![now], Vec::new(), End::Root)))
    }

    fn state(&self, time: u64) -> Option<State> {
        self.timeline.get(usize::try_from(time).unwrap()).copied()
    }
}

fn counted(reading: &Reading) -> Record {
    Record::Reading(CountedReading { reading: *reading, ..CountedReading::zeroed() }.into())
}

/// Answers the samples' stacks alone, so every round stays open.
fn answer(accounts: &mut Accounts) {
    let stacks = accounts.inquiries().filter_map(|inquiry| match inquiry.question {
        Question::Stack(sample, trace) => {
            Some(Answer::Stack(sample, Stacks::default().intern(trace, |_| None, |_| None)))
        }
        _ => None,
    });
    for answer in stacks.collect::<Vec<_>>() {
        accounts.take(Event::Answer(answer));
    }
}

fn sums(window: ClosedWindow, divider: &mut Divider) -> Sums {
    let names = |id: ProcessId| {
        Arc::new(ProcessNames { process: id.pid.to_string(), service: String::new() })
    };
    let task_of = |subject: &Subject| Arc::new(Task::named(&subject.renames.to_string()));
    let mut sums = Sums::new();
    for entry in divider.divide(window.timesheet, Duration::ZERO, names, task_of) {
        sums.entry(entry.process.process.parse().unwrap()).or_default()[entry.state as usize] +=
            entry.nanoseconds();
    }
    sums
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded_cases() })]

    #[test]
    fn totals_hold_under_lost_late_and_reordered_records_cuts_and_late_answers(
        timelines in prop::collection::vec(timeline(), 1..4),
        cuts in prop::collection::btree_set(1..60_u64, 0..8),
        mishaps in mishaps(),
        lateness in 0..99_u64,
        answer_every in 1..3 * WINDOW,
    ) {
        let mut threads: Vec<_> = (1..).zip(timelines).map(|(number, timeline)| {
            let mut subject = Subject::zeroed();
            (subject.thread.first_tid, subject.process.pid) = (number.into(), number);
            Thread { subject, timeline, clock: Clock::default() }
        }).collect();
        let (mut accounts, mut divider) = (Accounts::new(Moment::ZERO, 50, CALLS), Divider::new(2));
        let (mut mishaps, mut on_the_way) = (mishaps.into_iter().cycle(), Vec::<(u64, Record)>::new());
        let mut expected = BTreeMap::<u64, Sums>::new();
        // A regular end is known first, and a cut before it only when the window that it cuts is the oldest.
        let next_end = |accounts: &mut Accounts, after: u64| {
            let regular = (after + 1).next_multiple_of(WINDOW);
            let cut = cuts.iter().map(|it| it * 100).find(|it| (after + 1..regular).contains(it));
            for end in after.is_multiple_of(WINDOW).then_some(regular).into_iter().chain(cut) {
                accounts.take(Event::Boundary(Moment(end)));
            }
            cut.unwrap_or(regular)
        };
        let mut boundary = next_end(&mut accounts, 0);
        for now in 1..7 * WINDOW {
            for thread in &mut threads {
                if let Some(state) = thread.state(now - 1) {
                    // Time after the oldest window's end is the next one's.
                    let window = if now > boundary { u64::MAX } else { boundary };
                    expected.entry(window).or_default().entry(thread.subject.process.pid).or_default()[state as usize] += 1;
                }
                let Some(record) = thread.step(now, boundary) else { continue };
                let Mishap { is_lost, delay } = mishaps.next().unwrap();
                match &record {
                    // The ring keeps room for these, and is drained before a window ends.
                    Record::Reading(it) if it.reading.kind == kind::DEPARTURE => on_the_way.push(((now + delay).min(boundary + lateness), record)),
                    _ if is_lost => {}
                    _ => on_the_way.push((now + delay, record)),
                }
            }
            for (_, record) in on_the_way.extract_if(.., |(due, _)| *due <= now) {
                accounts.take(Event::Record(record));
            }
            if now.is_multiple_of(answer_every) {
                answer(&mut accounts);
            }
            if now == boundary + lateness {
                let living = threads.iter().filter(|it| it.state(now).is_some());
                let threads = living.map(|it| Listed { reading: it.read(kind::LISTED, now), counts: None, parked: None }).collect();
                let next = next_end(&mut accounts, boundary);
                accounts.take(Event::End { threads, deadline: Moment::ZERO });
                accounts.take(Event::Finish { deadline: Moment::ZERO });
                prop_assert_eq!(sums(accounts.close(), &mut divider), expected.remove(&boundary).unwrap_or_default());
                let so_far = expected.remove(&u64::MAX).unwrap_or_default();
                expected.insert(next, so_far);
                boundary = next;
            }
        }
    }
}

#[test]
fn samples_at_two_periods_in_one_window_each_stand_for_their_own() {
    let mut accounts = Accounts::new(Moment::ZERO, 20, CALLS);
    accounts.take(Event::Boundary(Moment(400)));
    // The thread runs in function 1 for 300 ns, and then, under a capture, in function 2 for 100.
    for (function, fine_period, samples) in [(1, 0, 15), (2, 1, 100)] {
        let stack = cause(function).stack;
        let sample =
            Sample { kind: kind::ON_CPU, subject: subject("a"), fine_period, ..Sample::zeroed() };
        (0..samples).for_each(|_| {
            accounts.take(Event::Answer(Answer::Stack(sample.into(), Arc::clone(&stack))));
        });
    }
    let threads = vec![Listed {
        reading: reading(kind::LISTED, "a", Clock::default(), 400),
        counts: None,
        parked: None,
    }];
    accounts.take(Event::End { threads, deadline: Moment::ZERO });
    let entries = divide(&mut Divider::new(1), accounts.close().timesheet, Duration::ZERO);
    assert_eq!(by_task_and_stack(entries), rows(&[("a", 1, 300), ("a", 2, 100)]));
}
