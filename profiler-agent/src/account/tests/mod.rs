use std::sync::Arc;
use std::time::Duration;

use bytemuck::Zeroable;
use profiler_common::clock::{Clock, State, Totals};
use profiler_common::record::{Reading, kind};
use profiler_unwind::End;

use super::share::Evidence;
use super::*;
use crate::facts::{Stacks, Task};
use crate::kernel::records::Trace;

mod events;
mod ledger;
mod locks;

const WINDOW: u64 = 1_000;

fn subject(name: &str) -> Subject {
    let mut subject = Subject::zeroed();
    subject.comm.0[..name.len()].copy_from_slice(name.as_bytes());
    subject.renames = name.bytes().map(u64::from).sum();
    subject
}

fn reading(kind: u64, name: &str, clock: Clock, at: u64) -> Reading {
    Reading { kind, subject: subject(name), clock, at, ..Reading::zeroed() }
}

/// A cause whose stack is the one address `mark`.
fn cause(mark: u64) -> Cause<Subject> {
    let trace = Trace::new(vec![mark], Vec::new(), End::Root);
    Cause::new(Stacks::default().intern(trace, |_| None, |_| None), None)
}

fn asleep() -> Clock {
    Clock { state: State::Sleeping as u64, since: 1, totals: [0, 0, 1, 0], ..Clock::default() }
}

struct Rig {
    windows: Windows,
    ledger: Ledger,
    divider: Divider,
    end: u64,
}

impl Rig {
    fn new(max_tasks: usize) -> Self {
        let mut windows = Windows::new(Moment::ZERO);
        windows.split(Moment(WINDOW));
        Self { windows, ledger: Ledger::default(), divider: Divider::new(max_tasks), end: WINDOW }
    }

    /// For the borrowed stacks, each window counts as a minute.
    fn entries(&mut self, name: &str, clock: Clock) -> Vec<Entry> {
        let listed = reading(kind::LISTED, name, clock, clock.since.max(self.end));
        self.ledger.credit(&mut self.windows, &listed, None, Moment(self.end));
        self.end += WINDOW;
        self.windows.split(Moment(self.end));
        divide(&mut self.divider, self.windows.close(), Duration::from_mins(1))
    }

    fn close(&mut self, name: &str, clock: Clock) -> Vec<(String, u64, u64)> {
        by_task_and_stack(self.entries(name, clock))
    }
}

fn divide(divider: &mut Divider, timesheet: Timesheet, length: Duration) -> Vec<Entry> {
    let names = Arc::new(ProcessNames { process: "app".into(), service: "app".into() });
    divider.divide(timesheet, length, |_| Arc::clone(&names), |it| Task::of_comm(&it.comm).into())
}

/// Zero stands for no stack.
fn by_task_and_stack(entries: Vec<Entry>) -> Vec<(String, u64, u64)> {
    let mut sums = std::collections::BTreeMap::new();
    for entry in entries {
        let mark = entry.cause.as_ref().map_or(0, |cause| cause.stack.trace.kernel[0]);
        *sums.entry((entry.task.name.clone(), mark)).or_insert(0) += entry.nanoseconds();
    }
    sums.into_iter().map(|((task, mark), time)| (task, mark, time)).collect()
}

fn rows(rows: &[(&str, u64, u64)]) -> Vec<(String, u64, u64)> {
    rows.iter().map(|&(task, mark, time)| (task.to_owned(), mark, time)).collect()
}

#[test]
fn samples_divide_the_clocks_total_whatever_their_weights() {
    let mut rig = Rig::new(10);
    rig.windows.add_sample(&subject("a"), Moment(10), cause(1), 7);
    rig.windows.add_sample(&subject("a"), Moment(20), cause(2), 21);
    assert_eq!(rig.close("a", Clock::default()), rows(&[("a", 1, 250), ("a", 2, 750)]));
}

#[test]
fn time_without_a_sample_reuses_the_latest_stacks_or_is_unsampled() {
    let mut rig = Rig::new(10);
    assert_eq!(rig.close("a", Clock::default()), rows(&[("a", 0, 1_000)]));
    rig.windows.add_sample(&subject("a"), Moment(1_500), cause(1), 7);
    rig.close("a", Clock::default());
    assert_eq!(rig.close("a", Clock::default()), rows(&[("a", 1, 1_000)]));
}

#[test]
fn borrowed_stacks_expire_and_let_go_of_their_binaries_though_the_task_goes_on() {
    let (mut rig, sampled) = (Rig::new(10), cause(1));
    let stack = Arc::downgrade(&sampled.stack);
    rig.windows.add_sample(&subject("a"), Moment(10), sampled, 7);
    let marks: Vec<_> = (0..8).map(|_| rig.close("a", Clock::default())[0].1).collect();
    assert_eq!(marks, [1, 1, 1, 1, 1, 1, 0, 0]);
    assert!(stack.upgrade().is_none());
}

#[test]
fn measured_waits_keep_their_duration_and_estimates_share_the_rest() {
    let mut rig = Rig::new(10);
    rig.windows.add_wait(
        &subject("a"),
        State::Sleeping,
        Moment(0)..Moment(600),
        &cause(1),
        (Evidence::Exact, 1.0),
    );
    rig.windows.add_wait(
        &subject("a"),
        State::Sleeping,
        Moment(700)..Moment(710),
        &cause(2),
        (Evidence::Estimated, 90.0),
    );
    assert_eq!(rig.close("a", asleep()), rows(&[("a", 1, 600), ("a", 2, 400)]));
}

#[test]
fn a_wait_that_ends_late_counts_only_in_windows_that_are_still_open() {
    let mut rig = Rig::new(10);
    rig.close("a", asleep());
    rig.windows.add_wait(
        &subject("a"),
        State::Sleeping,
        Moment(0)..Moment(1_300),
        &cause(1),
        (Evidence::Exact, 1.0),
    );
    rig.windows.add_wait(
        &subject("a"),
        State::Sleeping,
        Moment(1_300)..Moment(2_400),
        &cause(2),
        (Evidence::Exact, 1.0),
    );
    assert_eq!(rig.close("a", asleep()), rows(&[("a", 1, 300), ("a", 2, 700)]));
}

#[test]
fn a_rename_splits_a_threads_time_even_past_the_boundary() {
    let mut rig = Rig::new(10);
    rig.ledger.credit(
        &mut rig.windows,
        &reading(kind::CHECKPOINT, "old", asleep(), 1_200),
        None,
        Moment(1_200),
    );
    assert_eq!(rig.close("new", asleep()), rows(&[("old", 0, 1_000)]));
    assert_eq!(rig.close("new", asleep()), rows(&[("new", 0, 800), ("old", 0, 200)]));
}

#[test]
fn tasks_beyond_the_limit_are_summed_as_other() {
    let mut rig = Rig::new(1);
    for (name, at) in [("a", 100), ("b", 300)] {
        rig.ledger.credit(
            &mut rig.windows,
            &reading(kind::CHECKPOINT, name, asleep(), at),
            None,
            Moment(at),
        );
    }
    assert_eq!(rig.close("c", asleep()), rows(&[("[other]", 0, 900), ("a", 0, 100)]));
}

#[test]
fn a_cut_makes_two_windows_that_share_the_time_and_keep_the_regular_end() {
    let mut rig = Rig::new(10);
    rig.windows.split(Moment(970));
    rig.windows.add_sample(&subject("a"), Moment(10), cause(1), 7);
    rig.windows.add_sample(&subject("a"), Moment(980), cause(2), 7);
    // The agent comes to the cut only after the regular end.
    let listed = reading(kind::LISTED, "a", Clock::default(), 1_020);
    rig.ledger.credit(&mut rig.windows, &listed, None, Moment(970));
    let first = divide(&mut rig.divider, rig.windows.close(), Duration::ZERO);
    assert_eq!(first.iter().map(Entry::nanoseconds).collect::<Vec<_>>(), [970]);
    assert_eq!(rig.close("a", Clock::default()), rows(&[("a", 2, 30)]));
}

#[test]
fn the_next_window_can_be_cut_while_the_oldest_closes() {
    let mut windows = Rig::new(10).windows;
    windows.split(Moment(2 * WINDOW));
    windows.split(Moment(1_300));
    assert_eq!(windows.starts().collect::<Vec<_>>(), [0, 1_000, 1_300, 2_000].map(Moment));
}
