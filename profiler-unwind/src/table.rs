//! A file's rules as a tree of fixed-size pages, so that kernel memory is taken and freed by the page.

use core::hint::black_box;

use bytemuck::{Pod, Zeroable};

use crate::Rule;

/// Rows in a page.
pub const PAGE_ROWS: usize = 256;
/// Levels in the tallest tree, which holds 16 million rows.
pub const MAX_LEVELS: u32 = 3;

/// Holds from its offset up to the next row's.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Row {
    /// An offset in the file.
    pub offset: u32,
    /// A [`Rule`] in the lowest level, and a page's number above it.
    pub value: u32,
}

/// Rows in order of offset. A table's first row has offset zero.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Page(pub [Row; PAGE_ROWS]);

impl Page {
    /// A page of the first [`PAGE_ROWS`] of `rows`, padded with rows that no offset reaches.
    pub fn of(rows: &[Row]) -> Self {
        let padding = Row { offset: u32::MAX, value: 0 };
        Self(core::array::from_fn(|index| rows.get(index).copied().unwrap_or(padding)))
    }

    /// The value of the last row at or before `offset`.
    #[inline(always)]
    pub fn find(&self, offset: u32) -> u32 {
        let mut index = 0;
        for shift in (0..PAGE_ROWS.ilog2()).rev() {
            let probe = self.row(index + (1 << shift)).offset;
            // The comparison is a sign bit that the compiler cannot see through. As a branch, it would
            // make the verifier follow each of the 256 outcomes.
            let difference = black_box((probe as usize).wrapping_sub(offset as usize + 1));
            index += difference >> (usize::BITS - 1) << shift;
        }
        self.row(index).value
    }

    /// The compiler knows that `index` is in range and would drop the mask, which older verifiers need.
    #[inline(always)]
    fn row(&self, index: usize) -> &Row {
        &self.0[black_box(index) % PAGE_ROWS]
    }
}

/// The root of a file's pages.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Table {
    /// The top page's number.
    pub root: u32,
    /// The tree's height. Zero means that the file has no rules.
    pub levels: u32,
}

impl Table {
    /// The rule at `offset`. `search` runs [`Page::find`] on the page with the given number.
    #[inline(always)]
    pub fn rule(self, offset: u64, mut search: impl FnMut(u32, u32) -> Option<u32>) -> Rule {
        let Some(offset) = u32::try_from(offset).ok().filter(|&offset| offset < u32::MAX) else {
            return Rule::NONE;
        };
        let mut value = self.root;
        for level in 0..MAX_LEVELS {
            if level < self.levels {
                let Some(found) = search(value, offset) else { return Rule::UNSUPPORTED };
                value = found;
            }
        }
        Rule(value)
    }
}
