//! Walks an interpreter that is any bytes at all. The end-to-end tests walk real ones.

use profiler_unwind::cpython::{CPython, PythonFrame, Walk};
use profiler_unwind::{End, Frame, Mark, Memory, Rule, Target};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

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

fn walk(words: Vec<u64>, offsets: [u8; 20], minor: u16, max_frames: u64) -> Vec<Frame> {
    let mut vm = CPython::default();
    let fields = &mut bytemuck::bytes_of_mut(&mut vm)[8..];
    fields.copy_from_slice(bytemuck::bytes_of(&offsets.map(u16::from)));
    vm.minor = minor;
    let (mut walk, mut process) = (Walk::default(), Garbage { words, entries: Vec::new() });
    walk.start(&vm, (512, 8), max_frames, &mut process).expect("every word can be read");
    (0..Walk::MAX_STEPS).find(|_| walk.advance(&vm, &mut process).is_err());
    walk.finish(&mut process).expect("every entry is taken");
    process.entries
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn garbage_gives_only_frames_and_marks_and_leaves_room_for_native_frames(
        words in prop::collection::vec(prop_oneof![0..512_u64, Just(0), any::<u64>()], 1..64),
        offsets in any::<[u8; 20]>(),
        minor in 10..=14_u16,
        max_frames in 16..=1024_u64,
    ) {
        let entries = walk(words, offsets, minor, max_frames);
        prop_assert!((entries.len() as u64) < max_frames);
        for &entry in &entries {
            prop_assert!(entry.file.is_runtime());
            prop_assert!(PythonFrame::of(entry).is_some() != Mark::of(entry).is_some());
        }
        let last = entries.last().map(|&last| Mark::of(last));
        let is_closed = matches!(last, None | Some(Some(Mark::End { .. })));
        prop_assert!(is_closed);
    }
}

#[test]
fn a_ring_of_interpreters_that_each_have_the_thread_is_cut() {
    let mut words = vec![0; 28];
    for (index, word) in [(0, 18), (4, 3), (8, 154), (10, 12), (16, 355), (20, 3)] {
        words[index] = word;
    }
    (words[25], words[26]) = (11_724_708_310_612_485_847, 14_529_046_004_439_545_725);
    let offsets = [0, 46, 25, 0, 0, 0, 227, 0, 0, 0, 5, 0, 0, 29, 0, 0, 0, 0, 0, 0];
    let entries = walk(words, offsets, 13, 16);
    assert!(entries.len() < 16, "{entries:?}");
    assert!(matches!(Mark::of(entries[entries.len() - 1]), Some(Mark::End { is_cut: true })));
}

#[test]
fn a_fingerprint_ignores_what_lies_beyond_the_name_and_the_line() {
    let of = |name: &[u8; 8], line| PythonFrame::fingerprint_of(u64::from_le_bytes(*name), line);
    assert_eq!(of(b"red\0\x01abc", 7), of(b"red\0\0\0\xff\0", 7 | 1 << 40));
    assert_ne!(of(b"red\0\0\0\0\0", 7), of(b"reds\0\0\0\0", 7));
    assert_ne!(of(b"red\0\0\0\0\0", 7), of(b"red\0\0\0\0\0", 8));
    assert_ne!(of(b"function", 7), of(b"functioN", 7));
}
