//! The content hashes by which dictionary rows are found. They are stored, so they can never change.

use profiler_model::{FlatProfile, FrameId, FrameView, Labels, ProfileType, StackId, labels::TASK};

use crate::storage::packing::pack_labels;

/// 128 bits. Postgres has a fixed-size type for that, `uuid`.
pub type Digest = uuid::Uuid;

/// Names come from profiled programs, which must not be able to make two of them collide.
fn of_names(parts: &[&[u8]]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part);
    }
    let hash = hasher.finalize();
    Digest::from_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
}

pub fn of_owner(packed_labels: &[u8], is_service: bool) -> Digest {
    of_names(&[&[is_service.into()], packed_labels])
}

pub fn of_series(profile_type: &ProfileType, packed_labels: &[u8], is_service: bool) -> Digest {
    of_names(&[profile_type.id().as_bytes(), &[is_service.into()], packed_labels])
}

/// That of the frame's row, which leaves the line to the stack's.
fn of_function(FrameView { name, kind, place }: FrameView) -> Digest {
    let Some(place) = place else { return of_names(&[&[kind.code()], name.as_bytes()]) };
    let lengths = [name.len(), place.file.len()].map(|length| (length as u64).to_le_bytes());
    let (kind, start) = ([0x80 | kind.code()], place.start_line.to_le_bytes());
    let [name, file, build] = [name, place.file, place.build].map(str::as_bytes);
    of_names(&[&kind, &start, lengths.as_flattened(), name, file, build])
}

fn of_frame(function: Digest, frame: FrameView) -> Digest {
    frame.place.map_or(function, |it| of_stack(Digest::from_u128(it.line_code().into()), function))
}

/// Stacks far outnumber names, and their input is hashes already, so a fast hash serves.
pub(super) fn of_stack(prefix: Digest, leaf: Digest) -> Digest {
    Digest::from_u128(twox_hash::XxHash3_128::oneshot(
        [prefix.into_bytes(), leaf.into_bytes()].as_flattened(),
    ))
}

pub fn of_sample(series: Option<Digest>, stack: Digest) -> u64 {
    of_stack(series.unwrap_or_default(), stack).as_u64_pair().0
}

/// Stands for `name="value"` in the index of series. A collision only makes a search read a row more.
pub fn label_key(name: &str, value: &str) -> i64 {
    of_names(&[&pack_labels([(name, value)])]).as_u64_pair().0.cast_signed()
}

/// Stands for the tasks of one name in a place. A collision only hides a holder more.
pub fn task_key(place: &Labels, name: &str) -> i64 {
    of_names(&[&pack_labels(place.iter().chain([(TASK, name)]))]).as_u64_pair().0.cast_signed()
}

/// The digests of a profile's functions and stacks, each worked out when it is first needed.
///
/// A stack's digest depends on no id, so a whole tree is looked up at once, and not level by level.
pub struct StackDigests<'a> {
    profile: &'a FlatProfile,
    functions: Vec<Option<Digest>>,
    /// From the empty stack on.
    stacks: Vec<Option<Digest>>,
}

impl<'a> StackDigests<'a> {
    pub fn new(profile: &'a FlatProfile) -> Self {
        let mut stacks = vec![None; profile.stacks().len() + 1];
        stacks[0] = Some(Digest::nil());
        Self { profile, functions: vec![None; profile.frames().len()], stacks }
    }

    pub(super) fn function(&mut self, frame: FrameId) -> Digest {
        *self.functions[frame.index()].get_or_insert_with(|| of_function(self.profile.frame(frame)))
    }

    pub(super) fn stack(&mut self, mut stack: StackId) -> Digest {
        let mut path = Vec::new();
        let mut digest = loop {
            if let Some(known) = self.stacks[stack.index()] {
                break known;
            }
            let (prefix, leaf) = self.profile.stacks()[stack.index() - 1];
            path.push((std::mem::replace(&mut stack, prefix), leaf));
        };
        while let Some((stack, leaf)) = path.pop() {
            digest = of_stack(digest, of_frame(self.function(leaf), self.profile.frame(leaf)));
            self.stacks[stack.index()] = Some(digest);
        }
        digest
    }
}

#[cfg(test)]
mod tests {
    use profiler_model::{FrameKind, Place};

    use super::*;

    /// The expected values come from Python's `blake3` and `xxhash`.
    #[test]
    fn digests_follow_the_documented_formulas() {
        let mut profile = profiler_model::Profile::new();
        let frames =
            [profile.frame("main", FrameKind::Native), profile.frame("read", FrameKind::Kernel)];
        let (stack, profile) = (profile.stack(frames), (&profile).into());
        let mut digests = StackDigests::new(&profile);
        assert_eq!(
            digests.function(frames[1]).simple().to_string(),
            "fac1c196a3bee083403f073a89553b13"
        );
        assert_eq!(digests.stack(stack).simple().to_string(), "b975df64bb3da192264003b49de74eae");
        assert_eq!(format!("{:016x}", label_key("task", "a")), "709b4fb1fb5919c3");

        let mut profile = FlatProfile::default();
        let place = Place { line: 7, file: "F.java", build: "b1", start_line: 3, is_inlined: true };
        let frame =
            profile.push_frame(FrameView { name: "f", kind: FrameKind::Java, place: Some(place) });
        let stack = profile.push_stack(StackId::EMPTY, frame);
        let mut digests = StackDigests::new(&profile);
        assert_eq!(
            digests.function(frame).simple().to_string(),
            "8ef78fb27b5185230154ff389aae3c1c"
        );
        assert_eq!(digests.stack(stack).simple().to_string(), "c2b13800ac8216ec4468088261b28d08");
    }
}
