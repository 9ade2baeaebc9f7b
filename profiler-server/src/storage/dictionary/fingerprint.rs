//! What the cache knows a stack by. Digests take several times as long, and only the stacks that it lacks need them.
//!
//! Frames are hashed with a universal hash. Its key never leaves the process, so no program can make two of them collide.

use std::sync::LazyLock;

use polyval::{Polyval, universal_hash::UniversalHash};
use profiler_model::{FlatProfile, FrameView};

use super::digest::{Digest, of_stack};

static HASHER: LazyLock<Polyval> =
    LazyLock::new(|| Polyval::new(&Digest::new_v4().into_bytes().into()));

/// Those of all stacks, from the empty one on.
pub fn of_stacks(profile: &FlatProfile) -> Vec<Digest> {
    let mut bytes = Vec::new();
    let frames: Vec<_> = profile.frames().map(|frame| of_frame(frame, &mut bytes)).collect();
    let mut stacks = Vec::with_capacity(profile.stacks().len() + 1);
    stacks.push(Digest::nil());
    for (prefix, leaf) in profile.stacks() {
        stacks.push(of_stack(stacks[prefix.index()], frames[leaf.index()]));
    }
    stacks
}

fn of_frame(FrameView { name, kind, place }: FrameView, bytes: &mut Vec<u8>) -> Digest {
    let place = place.unwrap_or_default();
    // The hash does not see zeros at the start or the end, so the head is never 0, and has every length.
    let lengths = (name.len() as u64) << 32
        | (place.file.len() as u64) << 20
        | (place.build.len() as u64) << 9;
    let head = [
        lengths | 0x100 | u64::from(kind.code()),
        u64::from(place.line_code()) << 32 | u64::from(place.start_line),
    ];
    bytes.clear();
    bytes.extend_from_slice(head.map(u64::to_le_bytes).as_flattened());
    for text in [name, place.file, place.build] {
        bytes.extend_from_slice(text.as_bytes());
    }
    let mut hasher = HASHER.clone();
    hasher.update_padded(bytes);
    Digest::from_bytes(hasher.finalize().into())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use profiler_model::{FrameKind, Place};

    use super::*;

    #[test]
    fn frames_that_differ_in_anything_have_different_fingerprints() {
        let place = Place { line: 1, file: "b", build: "c", start_line: 1, is_inlined: false };
        let at = |name, place| FrameView { name, kind: FrameKind::Java, place: Some(place) };
        let frames = [
            FrameView::new("", FrameKind::Native),
            FrameView::new("\0", FrameKind::Native),
            FrameView::new("a", FrameKind::Native),
            FrameView::new("a", FrameKind::Java),
            at("a", place),
            at("ab", Place { file: "", ..place }),
            at("a", Place { file: "bc", build: "", ..place }),
            at("a", Place { build: "c\0", ..place }),
            at("a", Place { line: 2, ..place }),
            at("a", Place { start_line: 2, ..place }),
            at("a", Place { is_inlined: true, ..place }),
        ];
        let mut bytes = Vec::new();
        let twice = frames.iter().chain(&frames).map(|&frame| of_frame(frame, &mut bytes));
        assert_eq!(twice.collect::<BTreeSet<_>>().len(), frames.len());
    }
}
