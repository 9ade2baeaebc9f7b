//! The events are a kernel's, of the workload `states queueing`. profiler-e2e/README.md says how to record them anew.

use std::collections::BTreeMap;

use profiler_common::clock::{State, Totals};
use proptest::prelude::*;

use super::*;

type ByTask = BTreeMap<String, Totals>;

fn recording() -> Recording {
    Recording::unpack(include_bytes!("states.events")).unwrap()
}

/// `fate` says of each input whether it is lost if it is a sample, and whether the answers so far come after it.
fn play(mut fate: impl FnMut() -> (bool, bool)) -> Vec<(Window, ByTask)> {
    let recording = recording();
    let (mut player, mut windows) = (Player::new(recording.accounts()), Vec::new());
    for input in recording.inputs() {
        let (is_lost, is_answered) = fate();
        match input.event() {
            Some(Event::Record(Record::Sample(..))) if is_lost => {}
            Some(event) => player.take(event),
            None => {
                let (window, mut sums) = (player.close(), ByTask::new());
                for entry in &window.entries {
                    sums.entry(entry.task.name.clone()).or_default()[entry.state as usize] +=
                        entry.nanoseconds();
                }
                windows.push((window, sums));
            }
        }
        if is_answered {
            player.answer();
        }
    }
    // The threads came into scope in the course of the first.
    windows.split_off(1)
}

#[test]
fn recorded_threads_have_every_window_whole_and_together_one_cpu() {
    let windows = play(|| (false, true));
    assert!(windows.len() >= 4);
    let (mut elapsed, mut running, mut explained) = (0.0, 0.0, 0.0);
    for (window, sums) in windows {
        let length = crate::time::nanos(window.length);
        assert_eq!(sums.values().map(|it| it.iter().sum::<u64>()).collect::<Vec<_>>(), [length; 6]);
        assert_eq!(sums["never-waking"], [0, 0, length, 0]);
        assert_eq!(sums["burning"][State::Sleeping as usize], 0);
        elapsed += length as f64;
        running += sums.values().map(|it| it[State::Running as usize] as f64).sum::<f64>();
        explained += window
            .entries
            .iter()
            .filter(|it| it.cause.is_some())
            .map(|it| it.nanoseconds() as f64)
            .sum::<f64>();
    }
    assert!((0.9..=1.0).contains(&(running / elapsed)), "{running} of {elapsed}");
    // The two threads that never run have no samples, and their stacks would take an inspector.
    assert!((0.95..=1.0).contains(&(explained / elapsed / 4.0)), "{explained} of {elapsed}");
}

#[test]
fn copies_multiply_the_threads_and_their_time() {
    let [one, many] = [1, 7].map(|copies| measure(&recording(), copies));
    assert_eq!((one.threads, many.threads, many.on_cpu_samples), (6, 42, 7 * one.on_cpu_samples));
    assert!((many.accounted_seconds - 42.0 * many.recorded_seconds).abs() < 1e-6);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded_cases() })]

    #[test]
    fn lost_samples_and_late_answers_change_no_total(fates in prop::collection::vec((any::<bool>(), prop::bool::weighted(0.02)), 1..200)) {
        let totals = |windows: Vec<(Window, ByTask)>| windows.into_iter().map(|(_, sums)| sums).collect::<Vec<_>>();
        let mut fates = fates.into_iter().cycle();
        prop_assert_eq!(totals(play(|| fates.next().unwrap())), totals(play(|| (false, true))));
    }
}
