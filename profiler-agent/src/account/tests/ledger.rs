//! The ledger fits whatever a clock says to the time that has passed, so a window's length proves nothing.
//! These tests compare each state, and the clock before it is fitted.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;

type ByTask = BTreeMap<String, Totals>;

fn by_task(entries: Vec<Entry>) -> ByTask {
    let mut sums = ByTask::new();
    for entry in entries {
        sums.entry(entry.task.name.clone()).or_default()[entry.state as usize] +=
            entry.nanoseconds();
    }
    sums
}

/// Closes a window with a clock that has these totals at `since`, and has run from then on.
fn close_with(rig: &mut Rig, since: u64, totals: Totals) -> Totals {
    by_task(rig.entries("a", Clock { since, totals, ..Clock::default() }))["a"]
}

/// The state of every nanosecond. A thread runs, may block, and is runnable before it runs again.
pub fn timeline() -> impl Strategy<Value = Vec<State>> {
    let blocked = prop::sample::select(&[State::Sleeping, State::Uninterruptible][..]);
    let round =
        (1..500_usize, prop::option::weighted(0.7, (blocked, 1..1_500_usize)), 1..300_usize);
    prop::collection::vec(round, 6..16).prop_map(|rounds| {
        let stretches = rounds.into_iter().flat_map(|(running, blocked, runnable)| {
            [Some((State::Running, running)), blocked, Some((State::Runnable, runnable))]
        });
        stretches.flatten().flat_map(|(state, length)| std::iter::repeat_n(state, length)).collect()
    })
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn each_name_gets_the_time_of_each_state_in_every_window_however_late_it_is_read(
        timeline in timeline(),
        renames in prop::collection::btree_set(1..6 * WINDOW, 0..6),
        lateness in 0..WINDOW - 1,
    ) {
        let (mut rig, mut boundary) = (Rig::new(10), WINDOW);
        let (mut clock, mut name) = (Clock::default(), String::from("a"));
        let (mut so_far, mut expected) = (Totals::default(), BTreeMap::<u64, ByTask>::new());
        for (now, pair) in (1..).zip(timeline.windows(2)) {
            so_far[pair[0] as usize] += 1;
            let window = expected.entry((now - 1) / WINDOW).or_default();
            window.entry(name.clone()).or_default()[pair[0] as usize] += 1;

            // As in the kernel's hooks, a wake-up is no switch.
            if pair[0].is_blocked() && pair[1] == State::Runnable {
                clock.woken = now;
            } else if pair[0] != pair[1] {
                clock.switch(now, pair[1], boundary);
            }
            prop_assert_eq!(clock.totals_at(now), Some(so_far));

            if renames.contains(&now) {
                let checkpoint = reading(kind::CHECKPOINT, &name, clock, now);
                rig.ledger.credit(&mut rig.windows, &checkpoint, None, Moment(now));
                name.push('a');
            }
            if now == boundary + lateness {
                let found = by_task(rig.entries(&name, clock));
                prop_assert_eq!(&found, &expected[&(boundary / WINDOW - 1)]);
                boundary += WINDOW;
            }
        }
    }

    #[test]
    fn garbage_in_a_clock_does_not_change_a_windows_length(totals: [u64; 4], since: u64, state in 0..4_u64) {
        let clock = Clock { since, state, totals, ..Clock::default() };
        let entries = Rig::new(10).entries("a", clock);
        prop_assert_eq!(entries.iter().map(Entry::nanoseconds).sum::<u64>(), WINDOW);
    }
}

#[test]
fn the_next_window_makes_up_for_a_clock_that_was_read_in_the_middle_of_a_switch() {
    let mut rig = Rig::new(10);
    // The thread slept until 400 and ran until 650. The reading has those 250 twice: its totals are new,
    // and its `since` is old.
    let torn = close_with(&mut rig, 400, [250, 0, 400, 0]);
    assert_eq!(torn, [680, 0, 320, 0]);
    let next = close_with(&mut rig, 2_000, [1_100, 0, 900, 0]);
    assert_eq!([0, 1, 2, 3].map(|state| torn[state] + next[state]), [1_100, 0, 900, 0]);
}

#[test]
fn a_forgotten_thread_is_not_credited_its_whole_life_again() {
    let mut rig = Rig::new(10);
    close_with(&mut rig, 1_000, [100, 200, 700, 0]);
    close_with(&mut rig, 2_000, [200, 400, 1_400, 0]);
    rig.ledger = Ledger::default();
    rig.ledger.forget_before(Moment(2 * WINDOW));
    assert_eq!(close_with(&mut rig, 3_000, [300, 600, 2_100, 0]), [100, 200, 700, 0]);
}
