//! The table of targets, and what was measured for each.

use std::{collections::BTreeMap, fmt};

/// In the order of the table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Row {
    Ingest,
    Disk,
    Operator,
    Service,
    MillionStacks,
    TenTimes,
}

impl Row {
    fn name_and_target(self) -> [&'static str; 2] {
        match self {
            Self::Ingest => ["Ingest", "100 batches/s with rollups running, server under 1 GB"],
            Self::Disk => {
                ["Disk, with dictionary, indexes and rollups", "A tenth of the baseline's"]
            }
            Self::Operator => ["One operator, 1 hour", "100 ms at p95"],
            Self::Service => [
                "One service of 100 pods, 24 hours",
                "500 ms, and 20 times faster than the baseline",
            ],
            Self::MillionStacks => ["A million distinct stacks in range", "1 s warm, 5 s cold"],
            Self::TenTimes => ["Ten times the stored data", "At most 1.5 times as long"],
        }
    }
}

#[derive(Default)]
pub struct Report {
    rows: BTreeMap<Row, (String, bool)>,
    notes: Vec<String>,
}

impl Report {
    pub fn row(&mut self, row: Row, measured: String, is_met: bool) {
        eprintln!("{}: {measured}", row.name_and_target()[0]);
        self.rows.insert(row, (measured, is_met));
    }

    /// What the data was, or where time and space went.
    pub fn note(&mut self, note: String) {
        eprintln!("{note}");
        self.notes.push(note);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| | Target | Measured | Met |\n|---|---|---|---|")?;
        for (row, (measured, is_met)) in &self.rows {
            let [name, target] = row.name_and_target();
            writeln!(
                f,
                "| {name} | {target} | {measured} | {} |",
                if *is_met { "yes" } else { "no" }
            )?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n- {note}"))
    }
}
