//! A table of targets, and what was measured for each.

use std::{collections::BTreeMap, fmt};

/// A line of the table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    position: u8,
    name: &'static str,
    target: &'static str,
}

impl Row {
    /// Rows are printed in the order of their positions.
    pub const fn new(position: u8, name: &'static str, target: &'static str) -> Self {
        Self { position, name, target }
    }
}

/// It prints as Markdown.
#[derive(Default)]
pub struct Report {
    rows: BTreeMap<Row, (String, bool)>,
    notes: Vec<String>,
}

impl Report {
    /// Fills a row in.
    pub fn row(&mut self, row: Row, measured: String, is_met: bool) {
        eprintln!("{}: {measured}", row.name);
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
        for (Row { name, target, .. }, (measured, is_met)) in &self.rows {
            writeln!(
                f,
                "| {name} | {target} | {measured} | {} |",
                if *is_met { "yes" } else { "no" }
            )?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n- {note}"))
    }
}
