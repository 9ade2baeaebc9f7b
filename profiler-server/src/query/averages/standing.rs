//! A range may lie between two snapshots of a process. The earlier one then stands for it throughout.

use profiler_model::{Labels, TimeRange};

use super::{
    Hold, Runs, Source, Spans,
    holding::{self, Pauses, SLOWEST_RHYTHM_NANOS},
};
use crate::{
    query::{Query, Result},
    storage::{Run, Search, Selection, Snapshot, Span, Tier},
};

/// The runs from before a range that hold throughout it.
pub struct Standing {
    runs: Runs,
    range: TimeRange,
}

impl Standing {
    /// The run as if it had been taken over the range, if it is one of these.
    pub fn of(&self, run: &Run) -> Option<(Run, &Hold)> {
        let hold = self.runs.get(&(Source::of(run), run.span))?;
        Some((Run { span: Span::from(self.range), ..*run }, hold))
    }

    /// Each counts in full over the `time` of the average.
    pub(super) fn last_throughout(&mut self, time: TimeRange) {
        for hold in self.runs.values_mut() {
            *hold = Hold { range: time, level: hold.level, weight: hold.level };
        }
    }
}

impl Query {
    /// What the time around a short range shows: the pauses, and what stands for the sources with no span `within` it.
    pub(super) async fn look_around(
        &self,
        snapshot: &mut Snapshot,
        search: Search<'_>,
        keep: impl Fn(&Labels) -> bool,
        within: &Spans,
    ) -> Result<(Pauses<Source>, Option<(Selection, Standing)>)> {
        let TimeRange { from_unix_nanos: from, until_unix_nanos: until } = search.range;
        let length = search.range.duration_nanos();
        if !(1..SLOWEST_RHYTHM_NANOS).contains(&length) {
            return Ok((Pauses::new(), None));
        }
        let range = TimeRange::new(
            from.saturating_sub(SLOWEST_RHYTHM_NANOS),
            until.saturating_add(SLOWEST_RHYTHM_NANOS),
        );
        let coarsest = Tier::resolving(length).min(Tier::Minutes);
        let (mut selection, around) =
            self.spans(snapshot, Search { range, coarsest, ..search }, keep).await?;
        let (mut holds, pauses) = holding::hold_apart(&around.counted);
        holds.retain(|(source, span, hold)| {
            let last_start =
                span.range.until_unix_nanos.saturating_sub_unsigned(span.window_nanos());
            last_start < from
                && hold.range.until_unix_nanos >= until
                && !within.counted.contains_key(source)
        });
        let taken = holds.iter().map(|(_, span, _)| span.range).reduce(TimeRange::hull);
        let standing = taken.map(|taken| {
            selection.clip(taken);
            (selection, Standing { runs: around.as_stored(holds), range: search.range })
        });
        Ok((pauses, standing))
    }
}
