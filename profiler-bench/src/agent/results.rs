//! All turns, and their medians and spread.

use std::collections::BTreeMap;
use std::fmt;

use profiler_bench::timing::percentile;

use crate::profiler::Profiler;
use crate::turn::{Cost, Turn};
use crate::workload::Kind;

/// Each with the workload's rate just before it.
type Turns = Vec<(Turn, Option<f64>)>;

#[derive(Default)]
pub struct Results {
    turns: BTreeMap<(Kind, Profiler), Turns>,
    baselines: BTreeMap<Kind, Vec<f64>>,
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
    pub fn add_baseline(&mut self, kind: Kind, rate: Option<f64>) {
        self.baselines.entry(kind).or_default().extend(rate);
    }

    pub fn add(&mut self, kind: Kind, profiler: Profiler, turn: Turn) {
        let before = self.baselines.get(&kind).and_then(|rates| rates.last().copied());
        self.turns.entry((kind, profiler)).or_default().push((turn, before));
    }

    pub fn cost(
        &self,
        kind: Kind,
        profiler: Profiler,
        part: impl Fn(&Cost) -> f64,
    ) -> Option<Spread> {
        self.spread(kind, profiler, |turn, _| turn.cost.as_ref().map(&part))
    }

    /// In percent.
    pub fn whole(&self, kind: Kind, profiler: Profiler) -> Option<Spread> {
        self.spread(kind, profiler, |turn, _| Some(100.0 * turn.whole))
    }

    /// The throughput that is lost, in percent.
    pub fn slowdown(&self, kind: Kind, profiler: Profiler) -> Option<Spread> {
        self.spread(kind, profiler, |turn, before| Some(100.0 * (1.0 - turn.rate? / before?)))
    }

    /// What a round trip over the pipes gains, for each of its two switches.
    pub fn nanos_per_switch(&self, profiler: Profiler) -> Option<Spread> {
        self.spread(Kind::Pipes, profiler, |turn, before| {
            Some(0.5e9 * (1.0 / turn.rate? - 1.0 / before?))
        })
    }

    /// The median change from one rate without a profiler to the next, in percent.
    pub fn noise(&self, kind: Kind) -> Option<f64> {
        let changes = self
            .baselines
            .get(&kind)?
            .windows(2)
            .map(|pair| 100.0 * (1.0 - pair[1] / pair[0]).abs());
        Spread::of(changes).map(Spread::median)
    }

    fn spread(
        &self,
        kind: Kind,
        profiler: Profiler,
        value: impl Fn(&Turn, Option<f64>) -> Option<f64>,
    ) -> Option<Spread> {
        Spread::of(
            self.turns
                .get(&(kind, profiler))?
                .iter()
                .filter_map(|(turn, before)| value(turn, *before)),
        )
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Workload | Profiler | CPU, % of a core | In kernel programs | Start and end, s | Memory, MB | Peak resident | Slowdown, % | Whole, % |"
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
                median(cost(|it| 100.0 * it.kernel), 2),
                spread(cost(|it| it.fixed_seconds), 2),
                spread(cost(|it| it.megabytes), 0),
                median(cost(|it| it.peak_megabytes), 0),
                spread(self.slowdown(kind, profiler), 1),
                spread(self.whole(kind, profiler), 0),
            ];
            writeln!(f, "| {kind} | {profiler} | {} |", cells.join(" | "))?;
        }
        Ok(())
    }
}
