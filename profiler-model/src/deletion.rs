//! A request to delete samples.

use crate::{Selector, Series, TimeRange, TypeSelection};

/// What is to be deleted.
pub struct Deletion {
    /// The series that lose samples.
    pub selector: Selector,
    /// Their types.
    pub types: TypeSelection,
    /// The windows that start in it go.
    pub range: TimeRange,
    /// Whether it is only counted.
    pub is_dry_run: bool,
}

impl Deletion {
    /// Whether the series loses its samples in the range.
    pub fn takes(&self, series: &Series) -> bool {
        self.types.includes(&series.profile_type) && self.selector.matches(&series.labels)
    }
}
