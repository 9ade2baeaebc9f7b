//! A capture's samples.

use profiler_model::{Batch, BatchLimits, Profile, TimeRange};

use super::Capture;
use crate::{
    memory::{self, Shortage, costs},
    postgres::StorageError,
    scope::Acquaintances,
};
use profiler_model::{Series, waits::BLOCKER};

/// Why a capture's samples cannot be shown.
#[derive(Debug, thiserror::Error)]
pub enum ResultsError {
    #[error(
        "the archive would take more than {0} bytes (--max-graph-size); read the capture's flamegraph route, with a \
         query or max_nodes"
    )]
    TooLarge(usize),
    #[error(transparent)]
    Memory(#[from] Shortage),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

pub struct Results {
    pub capture: Capture,
    pub profile: Profile,
    /// The span of the parts that have samples, or the time asked for if there are none.
    pub covered: TimeRange,
}

impl Results {
    /// It takes CPU.
    pub fn merge(capture: Capture, parts: Vec<Vec<u8>>) -> Result<Self, ResultsError> {
        let (mut profile, mut covered) = (Profile::new(), None::<TimeRange>);
        for body in parts {
            // Parts were within the limits when they came, whatever those were then.
            memory::keep_room(costs::decoding(&body, &BatchLimits::NONE, 5)?)?;
            let batch = Batch::decode(&body, &BatchLimits::NONE)
                .map_err(|_| StorageError::damaged("a capture"))?;
            profile.merge(&batch.profile);
            covered = Some(covered.map_or(batch.range(), |covered| covered.hull(batch.range())));
        }
        Ok(Self { covered: covered.unwrap_or(capture.range()), capture, profile })
    }

    /// Takes out the names and the stacks of tasks that are not `known`.
    pub fn conceal(&mut self, known: &Acquaintances) -> Result<(), ResultsError> {
        memory::reserve(memory::used())?;
        self.profile = self.profile.relabelled(|Series { profile_type, labels }| {
            !(known.conceal(labels) && profile_type.id() == BLOCKER.as_str())
        });
        Ok(())
    }
}
