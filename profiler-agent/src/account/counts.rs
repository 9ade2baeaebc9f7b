//! Divides a pool's exact counts of waits, class by class, among its samples of about that length.

use std::time::Duration;

use profiler_common::clock::State;
use profiler_common::counts::{CLASSES, class_of, durations_of};
use rustc_hash::FxHashMap;

use super::share::{Cause, LATEST_AGE, Waker, apportion};

/// Waits without a sample of their own class may take those that are up to sixteen times as long or as short.
const REACH: usize = 8;

/// What waits were for.
#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Kind<W = Waker> {
    pub state: State,
    pub cause: Cause<W>,
    /// Who held the lock for most of the time.
    pub holder: Option<W>,
}

/// A sampled wait that has ended.
#[derive(Clone)]
pub struct Ended<W = Waker> {
    pub kind: Kind<W>,
    pub duration: u64,
    /// The time that it stands for.
    pub weight: u64,
}

impl Ended {
    fn is_exact(&self) -> bool {
        self.weight == self.duration
    }
}

/// Nanoseconds, each with a number of waits.
pub type Durations = Vec<(u64, u64)>;

/// A pool's latest sample in each class that it has few of, with its age.
#[derive(Default)]
pub struct Remembered(FxHashMap<usize, (Ended, Duration)>);

impl Remembered {
    /// The counts add up to those given. There is no kind where there is no sample.
    #[allow(clippy::mutable_key_type, reason = "a stack compares by its address")]
    pub fn divide(
        &mut self,
        counts: &[u64; CLASSES],
        ended: &[Ended],
    ) -> FxHashMap<Option<Kind>, Durations> {
        let [mut exact, mut estimated] = [(); 2].map(|()| [const { Vec::new() }; CLASSES]);
        for wait in ended {
            let all = if wait.is_exact() { &mut exact } else { &mut estimated };
            all[class_of(wait.duration)].push((wait, (wait.weight << 8) / wait.duration.max(1)));
        }
        for (&class, (wait, _)) in
            self.0.iter().filter(|(class, _)| estimated[**class].is_empty()).collect::<Vec<_>>()
        {
            estimated[class].push((wait, 1));
        }
        let mut found = FxHashMap::<Option<Kind>, Durations>::default();
        for (class, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            let measured = count.min(exact[class].len() as u64);
            let near =
                (0..=REACH).flat_map(|distance| [class + distance, class.wrapping_sub(distance)]);
            let others = [&estimated, &exact].into_iter().find_map(|all| {
                near.clone().find_map(|class| all.get(class).filter(|it| !it.is_empty()))
            });
            let usual = durations_of(class).start.midpoint(durations_of(class).end);
            let rest = apportion(count - measured, others.map_or(&[], Vec::as_slice));
            for (wait, count) in apportion(measured, &exact[class]).into_iter().chain(rest) {
                let duration = if class_of(wait.duration) == class { wait.duration } else { usual };
                found.entry(Some(wait.kind.clone())).or_default().push((duration, count));
            }
            if others.is_none() {
                found.entry(None).or_default().push((usual, count));
            }
        }
        let latest = ended.iter().filter(|it| !it.is_exact());
        self.0.extend(latest.map(|it| (class_of(it.duration), (it.clone(), Duration::ZERO))));
        found
    }

    /// Says whether any is left.
    pub fn grow_older(&mut self, time: Duration) -> bool {
        self.0.retain(|_, (_, age)| {
            *age += time;
            *age <= LATEST_AGE
        });
        !self.0.is_empty()
    }
}
