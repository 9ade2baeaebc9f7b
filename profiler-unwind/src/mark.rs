//! Says where in the native stack an interpreter's frames belong.
//!
//! An interpreter keeps frames of its own, beside the native ones. They come first in a stack, innermost
//! first, in runs. Each run belongs to one native call of the interpreter, and is followed by a mark.

use crate::{FileKey, Frame};

const ANCHOR: u64 = 7;
const PLACED: u64 = 8;
const END: u64 = 9;

/// An entry of a stack that is no frame.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Mark {
    /// The run belongs to the native frame that holds this address of the stack. That needs no symbols.
    Anchor(u64),
    /// That native frame was found, and the stack had this many entries with it.
    Placed(u64),
    /// The native frames follow.
    End {
        /// Whether outer frames of the interpreter were left out for want of room.
        is_cut: bool,
    },
}

impl Mark {
    /// How it travels.
    #[inline(always)]
    pub fn pack(self) -> Frame {
        let (key, offset) = match self {
            Self::Anchor(address) => (ANCHOR, address),
            Self::Placed(entries) => (PLACED, entries),
            Self::End { is_cut } => (END, is_cut.into()),
        };
        Frame { file: FileKey(key), offset }
    }

    /// The mark that `entry` is, if it is one.
    #[inline(always)]
    pub fn of(entry: Frame) -> Option<Self> {
        Some(match entry.file.0 {
            ANCHOR => Self::Anchor(entry.offset),
            PLACED => Self::Placed(entry.offset),
            END => Self::End { is_cut: entry.offset != 0 },
            _ => return None,
        })
    }

    /// What one of the interpreter's entries becomes once the native walk has reached `sp`, with
    /// `entries` in the stack. There is no answer if the walk has to go on first.
    #[inline(always)]
    pub fn place(entry: Frame, sp: u64, entries: u64) -> Option<Frame> {
        if entry.file.0 != ANCHOR {
            return Some(entry);
        }
        (entry.offset < sp).then_some(Self::Placed(entries).pack())
    }
}
