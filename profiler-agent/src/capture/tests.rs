use std::sync::Arc;

use bytemuck::Zeroable;
use profiler_model::fleet::{self, Progress};

use super::*;
use crate::label::Task;

const MS: u64 = 1_000_000;
const REGULAR: u64 = 20 * MS;
const TASKS: [&str; 2] = ["parser", "ledger"];

fn order(id: u64, query: &str, frequency: u32, duration: u64) -> fleet::Order {
    fleet::Order { id, query: query.to_owned(), frequency, duration, ..fleet::Order::default() }
}

fn subject(task: usize) -> Subject {
    let mut subject = Subject::zeroed();
    subject.thread.born = task as u64;
    subject
}

/// Posts the orders, and looks at one thread of each task. What starts does so 2 ms later.
fn look(captures: &mut Captures, orders: &[fleet::Order], now: u64) {
    captures.board.post(orders);
    captures.read_board(now);
    let subjects = [0, 1].map(subject);
    captures.search(subjects, &subjects.iter().map(|it| it.thread).collect(), |subject| {
        let name = TASKS[usize::try_from(subject.thread.born).unwrap()];
        let labels = [("task".to_owned(), name.to_owned())].into_iter().collect();
        Some(Candidate { labels, task: Arc::new(Task::named(name)) })
    });
    captures.decide(now, now + 2 * MS);
}

fn focus(captures: &Captures) -> [Option<(u64, u64)>; 2] {
    let all = captures.focus(REGULAR);
    [0, 1].map(|task| all.get(&subject(task).thread).map(|it| (it.period / MS, it.until / MS)))
}

#[test]
fn a_thread_in_two_captures_gets_the_finer_period_until_that_capture_ends() {
    let mut captures = Captures::new(Board::default());
    look(&mut captures, &[order(1, "{}", 100, 3000), order(2, r#"{task="parser"}"#, 500, 1000)], 0);
    assert_eq!(focus(&captures), [Some((2, 3002)), Some((10, 3002))]);
    assert_eq!(captures.first_deadline(), Some(1002 * MS));

    assert_eq!(captures.mark(0, 2 * MS), []);
    let marks = captures.mark(2 * MS, 1002 * MS);
    let marks: Vec<_> = marks.iter().map(|it| (it.id, it.elapsed_nanos, it.is_last)).collect();
    assert_eq!(marks, [(1, 1000 * MS, false), (2, 1000 * MS, true)]);
    assert_eq!(focus(&captures), [Some((10, 3002)); 2]);
}

#[test]
fn an_order_without_a_matching_thread_is_declined_after_a_search() {
    let mut captures = Captures::new(Board::default());
    let orders = [order(1, r#"{task="absent"}"#, 500, 1000), order(2, "{broken", 500, 1000)];
    let threads = |captures: &Captures| -> Vec<_> {
        captures.board.progress().iter().map(|it| it.threads).collect()
    };
    look(&mut captures, &orders, 0);
    assert_eq!(threads(&captures), [None, Some(0)]);
    look(&mut captures, &orders, SEARCH);
    assert_eq!(threads(&captures), [Some(0), Some(0)]);
    assert!(captures.is_empty());
}

#[test]
fn a_label_that_varies_by_sample_rules_no_thread_out() {
    let mut captures = Captures::new(Board::default());
    look(&mut captures, &[order(1, r#"{task="ledger",wait="disk"}"#, 500, 1000)], 0);
    assert_eq!(focus(&captures), [None, Some((2, 1002))]);
}

#[test]
fn an_order_runs_once_however_often_it_is_heard() {
    let mut captures = Captures::new(Board::default());
    let orders = [order(1, "{}", 500, 1000)];
    look(&mut captures, &orders, 0);
    look(&mut captures, &orders, 500 * MS);
    assert_eq!(captures.mark(2 * MS, 1002 * MS).len(), 1);
    look(&mut captures, &orders, 2000 * MS);
    assert!(captures.is_empty());
    assert_eq!(
        captures.board.progress(),
        [Progress { id: 1, threads: Some(2), is_stopped: false }]
    );
    look(&mut captures, &[], 3000 * MS);
    assert_eq!(captures.board.progress(), []);
}

#[test]
fn the_limits_hold_whatever_the_server_orders() {
    let mut captures = Captures::new(Board::default());
    let greedy = fleet::Order { depth: Some(u32::MAX), ..order(1, "{}", u32::MAX, u64::MAX) };
    look(&mut captures, &[greedy], 0);
    assert_eq!(captures.finest(), (Some(1_000_000_000 / 999), 1024));
    assert_eq!(captures.first_deadline(), Some(600_002 * MS));
}

#[test]
fn an_order_is_awaited_from_its_arrival_until_it_is_started_or_declined() {
    let mut captures = Captures::new(Board::default());
    let orders = [order(1, "{}", 500, 1000), order(2, r#"{task="absent"}"#, 500, 1000)];
    assert!(!captures.is_awaited());
    captures.board.post(&orders);
    assert!(captures.is_awaited());
    look(&mut captures, &orders, 0);
    assert!(captures.is_awaited());
    look(&mut captures, &orders, SEARCH);
    assert!(!captures.is_awaited());
}

#[test]
fn a_capture_that_ends_with_a_window_sets_no_deadline_for_the_next() {
    let mut captures = Captures::new(Board::default());
    look(&mut captures, &[order(1, "{}", 500, 1000), order(2, "{}", 500, 3000)], 0);
    let deadlines = [1001, 1002, 3002].map(|end| captures.first_deadline_after(end * MS));
    assert_eq!(deadlines, [Some(1002 * MS), Some(3002 * MS), None]);
}
