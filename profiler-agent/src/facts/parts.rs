//! Finds any of several texts in a frame's name. Every frame of every stack is asked a dozen such questions, and the same few
//! hundred names come up again and again, so the answers are remembered.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxBuildHasher;

const SLOT_BITS: u32 = 10;

pub struct Parts {
    texts: &'static [&'static str],
    /// Digests of names, each with its answer as the lowest bit.
    answers: OnceLock<Box<[AtomicU64]>>,
}

impl Parts {
    pub const fn new(texts: &'static [&'static str]) -> Self {
        Self { texts, answers: OnceLock::new() }
    }

    pub fn is_in(&self, name: &str) -> bool {
        let answers = self.answers.get_or_init(|| (0..1 << SLOT_BITS).map(|_| 0.into()).collect());
        let digest = FxBuildHasher.hash_one(name) & !1;
        let slot = &answers[(digest >> (u64::BITS - SLOT_BITS)) as usize];
        let mut known = slot.load(Ordering::Relaxed);
        if known & !1 != digest {
            known = digest | u64::from(self.texts.iter().any(|text| name.contains(text)));
            slot.store(known, Ordering::Relaxed);
        }
        known & 1 != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_stay_right_among_more_names_than_are_remembered() {
        let parts = Parts::new(&["77", "123"]);
        for name in (0..5000).chain(0..5000).map(|it| format!("shop.Order{it}.pay")) {
            assert_eq!(parts.is_in(&name), name.contains("77") || name.contains("123"), "{name}");
        }
    }
}
