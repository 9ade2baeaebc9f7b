//! How to find a frame's caller, packed into 32 bits.

use bytemuck::{Pod, Zeroable};

/// A packed rule. The constants and [Go's rules](crate::go) mean the same everywhere; each architecture defines the other values.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Rule(pub u32);

impl Rule {
    /// Nothing describes this code, so frame pointers are the only guide.
    pub const NONE: Self = Self(0);
    /// The outermost frame: a program's or a thread's entry.
    pub const ROOT: Self = Self(1);
    /// The file describes this code in a way that no rule can express.
    pub const UNSUPPORTED: Self = Self(2);
    /// A signal trampoline: the interrupted registers lie on the stack.
    pub const SIGNAL: Self = Self(3);

    /// The `width` bits that start at bit `first`.
    #[inline(always)]
    pub(crate) const fn bits(self, first: u32, width: u32) -> u64 {
        ((self.0 >> first) & ((1 << width) - 1)) as u64
    }

    /// Puts `value / unit` into the `width` bits that start at bit `first`, if it fits exactly.
    pub(crate) fn with(self, first: u32, width: u32, value: i64, unit: i64) -> Option<Self> {
        let field = u32::try_from(value / unit).ok()?;
        (value % unit == 0 && field < 1 << width).then_some(Self(self.0 | field << first))
    }
}
