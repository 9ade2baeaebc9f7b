//! The content hashes by which dictionary rows are found. They are stored, so they can never change.

use profiler_model::{Frame, Labels, Profile, Series};
use sha2::{Digest as _, Sha256};

use crate::storage::packing::pack_labels;

/// 128 bits. Postgres has a fixed-size type for that, `uuid`.
pub type Digest = uuid::Uuid;

/// Names come from profiled programs, which must not be able to make two of them collide.
fn of_names(parts: &[&[u8]]) -> Digest {
    let hash = parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize();
    Digest::from_bytes(std::array::from_fn(|index| hash[index]))
}

pub fn of_owner(labels: &Labels) -> Digest {
    of_names(&[&pack_labels(labels.iter())])
}

pub fn of_series(series: &Series) -> Digest {
    of_names(&[series.profile_type.id().as_bytes(), &[0], &pack_labels(series.labels.iter())])
}

fn of_frame(frame: &Frame) -> Digest {
    of_names(&[&[frame.kind.code()], frame.name.as_bytes()])
}

/// Stacks far outnumber names, and their input is hashes already, so a fast hash serves.
fn of_stack(prefix: Digest, leaf: Digest) -> Digest {
    Digest::from_u128(twox_hash::XxHash3_128::oneshot(
        [prefix.into_bytes(), leaf.into_bytes()].as_flattened(),
    ))
}

/// Stands for `name="value"` in the index of series. A collision only makes a search read a row more.
pub fn label_key(name: &str, value: &str) -> i64 {
    of_names(&[&pack_labels([(name, value)])]).as_u64_pair().0.cast_signed()
}

/// The digests of a profile's frames and stacks, in the order in which the profile lists them.
///
/// A stack's digest depends on no id, so a whole tree is looked up at once, and not level by level.
pub struct StackDigests {
    pub(super) frames: Vec<Digest>,
    pub(super) stacks: Vec<Digest>,
}

impl StackDigests {
    pub fn new(profile: &Profile) -> Self {
        let frames: Vec<_> = profile.frames().map(|(_, frame)| of_frame(frame)).collect();
        let mut stacks = Vec::with_capacity(profile.stacks().len());
        for (_, prefix, leaf) in profile.stacks() {
            let prefix = prefix.index().checked_sub(1).map_or(Digest::nil(), |index| stacks[index]);
            stacks.push(of_stack(prefix, frames[leaf.index()]));
        }
        Self { frames, stacks }
    }
}

#[cfg(test)]
mod tests {
    use profiler_model::FrameKind;

    use super::*;

    /// The expected values come from Python's `hashlib` and `xxhash`.
    #[test]
    fn digests_follow_the_documented_formulas() {
        let mut profile = Profile::new();
        let frames =
            [profile.frame("main", FrameKind::Native), profile.frame("read", FrameKind::Kernel)];
        profile.stack(frames);
        let digests = StackDigests::new(&profile);
        assert_eq!(digests.frames[1].simple().to_string(), "3819e0dbc2b2b7de49677f158bf00a0e");
        assert_eq!(digests.stacks[1].simple().to_string(), "fc815a995715295154f14e634e495125");
        assert_eq!(format!("{:016x}", label_key("task", "a")), "e0a15ab53bd553e0");
    }
}
