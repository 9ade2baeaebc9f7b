//! Walks an interpreter that is any bytes at all. The end-to-end tests walk real ones.

use profiler_unwind::cpython::{CPython, PythonFrame, Walk};
use profiler_unwind::{End, Frame, Mark, Memory, Rule, Target};
use proptest::prelude::*;

/// Every address has one of a few words, so that the walk meets rings and wild pointers.
struct Garbage {
    words: Vec<u64>,
    entries: Vec<Frame>,
}

impl Memory for Garbage {
    fn word(&mut self, address: u64) -> Result<u64, End> {
        let index = usize::try_from(address / 8 % self.words.len() as u64);
        Ok(self.words[index.expect("it is an index")])
    }
}

impl Target for Garbage {
    fn locate(&mut self, _: u64) -> Result<(Frame, Rule), End> {
        Err(End::Unmapped)
    }

    fn push(&mut self, frame: Frame) -> Result<(), End> {
        self.entries.push(frame);
        Ok(())
    }

    fn address_mask(&self) -> u64 {
        u64::MAX
    }
}

proptest! {
    #[test]
    fn garbage_gives_only_frames_and_marks_and_leaves_room_for_native_frames(
        words in prop::collection::vec(prop_oneof![0..512_u64, Just(0), any::<u64>()], 1..64),
        offsets in any::<[u8; 20]>(),
        minor in 10..=14_u16,
        max_frames in 16..=1024_u64,
    ) {
        let mut vm = CPython::default();
        let fields = &mut bytemuck::bytes_of_mut(&mut vm)[8..];
        fields.copy_from_slice(bytemuck::bytes_of(&offsets.map(u16::from)));
        vm.minor = minor;
        let (mut walk, mut process) = (Walk::default(), Garbage { words, entries: Vec::new() });
        walk.start(&vm, (512, 8), max_frames, &mut process).unwrap();
        (0..Walk::MAX_STEPS).find(|_| walk.advance(&vm, &mut process).is_err());
        walk.finish(&mut process).unwrap();

        prop_assert!((process.entries.len() as u64) < max_frames);
        for &entry in &process.entries {
            prop_assert!(entry.file.is_runtime());
            prop_assert!(PythonFrame::of(entry).is_some() != Mark::of(entry).is_some());
        }
        let last = process.entries.last().map(|&last| Mark::of(last));
        let is_closed = matches!(last, None | Some(Some(Mark::End { .. })));
        prop_assert!(is_closed);
    }
}

#[test]
fn a_fingerprint_ignores_what_lies_beyond_the_name_and_the_line() {
    let of = |name: &[u8; 8], line| PythonFrame::fingerprint_of(u64::from_le_bytes(*name), line);
    assert_eq!(of(b"red\0\x01abc", 7), of(b"red\0\0\0\xff\0", 7 | 1 << 40));
    assert_ne!(of(b"red\0\0\0\0\0", 7), of(b"reds\0\0\0\0", 7));
    assert_ne!(of(b"red\0\0\0\0\0", 7), of(b"red\0\0\0\0\0", 8));
    assert_ne!(of(b"function", 7), of(b"functioN", 7));
}
