//! The series that match a query, and where and when to look for their samples.

use std::collections::BTreeSet;

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;
use profiler_model::{Series, TimeRange};

use crate::storage::{
    chunk::SeriesKey,
    tier::{Piece, Tier},
};

/// Stored series that differ only in labels that the reader does not want count as one.
#[derive(Default)]
pub struct Selection {
    /// In order. Scans name a series by its position here. Some may have no sample in the range.
    pub series: IndexSet<Series, RandomState>,
    /// For each shard that was searched.
    pub(super) members: Vec<HashMap<SeriesKey, Member>>,
    pub(super) range: TimeRange,
    pub(super) pieces: Vec<Piece>,
    /// Whether the rollups of services serve it, in place of their containers'.
    pub(super) by_service: bool,
    /// The latest mark of any of its series.
    pub(super) last_used_day: i32,
}

/// A stored series.
pub(super) struct Member {
    pub position: usize,
    /// Half of its digest, which is the same in every shard.
    pub identity: u64,
    pub owner: i64,
    pub is_service: bool,
    /// Whether its stacks are of a task outside the scope, so that only its totals show.
    pub hides_stacks: bool,
}

impl Selection {
    /// Scans skip the series at the other positions.
    pub fn retain(&mut self, keep: impl Fn(usize, &Series) -> bool) {
        for members in &mut self.members {
            members.retain(|_, member| keep(member.position, &self.series[member.position]));
        }
    }

    /// Scans skip the slots outside of the range.
    pub fn clip(&mut self, range: TimeRange) {
        self.pieces.retain_mut(|piece| {
            let (slots, own) = (piece.tier.whole_slots(range), &mut piece.range);
            own.from_unix_nanos = own.from_unix_nanos.max(slots.from_unix_nanos);
            own.until_unix_nanos = own.until_unix_nanos.min(slots.until_unix_nanos);
            own.from_unix_nanos < own.until_unix_nanos
        });
    }

    /// So that no answer depends on the order in which rows came.
    pub(super) fn sort(&mut self) {
        let mut sorted: Vec<_> = self.series.drain(..).zip(0..).collect();
        sorted.sort_unstable();
        let mut positions = vec![0; sorted.len()];
        for (series, old) in sorted {
            positions[old] = self.series.insert_full(series).0;
        }
        for member in self.members.iter_mut().flat_map(HashMap::values_mut) {
            member.position = positions[member.position];
        }
    }

    /// The range as the tiers serve it, unless that is empty.
    pub(super) fn span(&self) -> Option<TimeRange> {
        self.pieces.iter().map(|piece| piece.range).reduce(TimeRange::hull)
    }

    pub(super) fn is_of_services(&self, piece: &Piece) -> bool {
        self.by_service && piece.tier != Tier::Windows
    }

    pub(super) fn owners(&self, shard: u16, of_services: bool) -> Vec<i64> {
        let members = self.members[usize::from(shard)]
            .values()
            .filter(|member| member.is_service == of_services);
        members.map(|member| member.owner).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
