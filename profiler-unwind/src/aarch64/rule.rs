//! The rules of arm64 and their packing.
//!
//! The CFA is the caller's `sp`. Bits 0-2 hold the kind, 3-4 what is saved, 5 which end of the frame
//! the slot of `x30` counts from (GCC saves it at the bottom, Clang at the top), 6-14 that slot, and
//! 15-31 the CFA's offset.

use super::{SP, X29};
use crate::Rule;

pub(super) const FROM_SP: u64 = 4;
pub(super) const FROM_FP: u64 = 5;

pub(super) const SAVES_NOTHING: u64 = 0;
pub(super) const SAVES_LR: u64 = 1;
pub(super) const SAVES_PAIR: u64 = 2;
pub(super) const SAVES_LR_LOSES_FP: u64 = 3;

/// A rule before packing: `CFA = register + offset`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Recipe {
    /// `sp` or `x29`.
    pub register: u16,
    /// The CFA's distance from that register.
    pub offset: i64,
    /// The caller's `x29` is at the CFA plus this, or else still in the register.
    pub fp: Option<i64>,
    /// The return address is at the CFA plus this, or else still in `x30`.
    pub lr: Option<i64>,
}

impl Recipe {
    /// The packed rule, which is [`Rule::UNSUPPORTED`] if an operand does not fit.
    pub fn pack(self) -> Rule {
        self.try_pack().unwrap_or(Rule::UNSUPPORTED)
    }

    fn try_pack(self) -> Option<Rule> {
        let kind = match self.register {
            SP => FROM_SP,
            X29 => FROM_FP,
            _ => return None,
        };
        let rule = Rule(0).with(0, 3, kind.cast_signed(), 1)?.with(15, 17, self.offset, 16)?;
        let Some(lr) = self.lr else { return self.fp.is_none().then_some(rule) };
        let saves = match self.fp {
            None => SAVES_LR,
            Some(fp) if fp.checked_add(8) == Some(lr) => SAVES_PAIR,
            Some(_) => SAVES_LR_LOSES_FP,
        };
        let rule = rule.with(3, 2, saves.cast_signed(), 1)?;
        rule.with(6, 9, lr.checked_neg()?, 8)
            .or_else(|| rule.with(5, 1, 1, 1)?.with(6, 9, self.offset.checked_add(lr)?, 8))
    }
}
