//! All turns, and their medians and spread.

use std::collections::BTreeMap;
use std::fmt;

use profiler_bench::timing::percentile;

use crate::pairs::Slowdown;
use crate::profiler::Profiler;
use crate::turn::{Cost, Turn};
use crate::workload::Kind;

#[derive(Default)]
pub struct Results {
    turns: BTreeMap<(Kind, Profiler), Vec<Turn>>,
    pub slowdowns: BTreeMap<(Kind, Profiler), Slowdown>,
}

/// The least, the median and the most.
#[derive(Clone, Copy)]
pub struct Spread(pub [f64; 3]);

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let values: Vec<f64> = values.collect();
        (!values.is_empty()).then(|| Self([1, 50, 100].map(|percent| percentile(&values, percent))))
    }

    pub fn median(self) -> f64 {
        self.0[1]
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([least, median, most], digits) = (self.0, f.precision().unwrap_or(0));
        write!(f, "{median:.digits$} ({least:.digits$} to {most:.digits$})")
    }
}

impl Results {
    pub fn add(&mut self, kind: Kind, profiler: Profiler, turn: Turn) {
        self.turns.entry((kind, profiler)).or_default().push(turn);
    }

    pub fn cost(
        &self,
        kind: Kind,
        profiler: Profiler,
        part: impl Fn(&Cost) -> f64,
    ) -> Option<Spread> {
        Spread::of(self.turns.get(&(kind, profiler))?.iter().map(|turn| part(&turn.cost)))
    }

    /// In percent.
    pub fn whole(&self, kind: Kind, profiler: Profiler) -> Option<Spread> {
        Spread::of(self.turns.get(&(kind, profiler))?.iter().map(|turn| 100.0 * turn.whole))
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Workload | Profiler | CPU, % of a core | In timers | In other hooks | Start and end, s | Memory, MB | Peak resident | Whole, % |"
        )?;
        writeln!(f, "|---|---|---|---|---|---|---|---|---|")?;
        for &(kind, profiler) in self.turns.keys() {
            let cost = |part: fn(&Cost) -> f64| self.cost(kind, profiler, part);
            let spread = |it: Option<Spread>, digits: usize| {
                it.map(|it| format!("{it:.digits$}")).unwrap_or_default()
            };
            let median = |it: Option<Spread>, digits: usize| {
                it.map(|it| format!("{:.digits$}", it.median())).unwrap_or_default()
            };
            let cells = [
                spread(cost(|it| 100.0 * it.cpus()), 2),
                median(cost(|it| 100.0 * it.timers), 2),
                median(cost(|it| 100.0 * it.kernel), 2),
                spread(cost(|it| it.fixed_seconds), 2),
                spread(cost(|it| it.megabytes), 0),
                median(cost(|it| it.peak_megabytes), 0),
                spread(self.whole(kind, profiler), 0),
            ];
            writeln!(f, "| {kind} | {profiler} | {} |", cells.join(" | "))?;
        }
        writeln!(f, "\n| Workload | Profiler | Slowdown |\n|---|---|---|")?;
        for ((kind, profiler), slowdown) in &self.slowdowns {
            writeln!(f, "| {kind} | {profiler} | {slowdown} |")?;
        }
        Ok(())
    }
}
