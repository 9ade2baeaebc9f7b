//! Finds the mapping of an address by descending the kernel's own tree of a process's mappings.
//!
//! That needs no copy of the mappings, so nothing can be stale after a fork, an exec or a `dlclose`.
//! `bpf_find_vma` would not do: with interrupts off it serves one lookup, and a stack needs many.
//!
//! The descent takes no lock. Reads cannot fault, and the caller checks that the mapping it ends at
//! belongs to the process and covers the address, so a race gives a failure and never a wrong answer.

/// The most nodes that a descent visits. A red-black tree of a million mappings is 40 deep at worst.
pub const MAX_STEPS: u32 = 40;

/// Where one step of a descent leads.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Step {
    /// To this node.
    Node(u64),
    /// To the `vm_area_struct` at this address.
    Found(u64),
    /// Nothing is mapped at the address.
    Hole,
    /// The tree was changing, or has an unknown shape.
    Failed,
}

/// The words of a maple tree node.
pub type MapleNode = [u64; 32];

/// The address of the node that a maple tree's tagged pointer stands for.
#[inline(always)]
pub const fn maple_address(pointer: u64) -> u64 {
    pointer & !0xff
}

/// One step down a maple tree (Linux 6.1 and later). `node` is what `pointer` points at: its parent,
/// then the last address of each slot but the last, then the slots.
#[inline(always)]
pub fn maple_step(pointer: u64, node: &MapleNode, address: u64) -> Step {
    let (pivots, is_leaf) = match pointer >> 3 & 15 {
        1 => (15, true),
        2 => (15, false),
        3 => (9, false),
        _ => return Step::Failed,
    };
    // A node that was taken out of the tree is its own parent.
    if maple_address(node[0]) == maple_address(pointer) {
        return Step::Failed;
    }
    let mut slot = 0;
    while slot < pivots {
        let pivot = node[(1 + slot) % 32];
        if pivot >= address || (pivot == 0 && slot > 0) {
            break;
        }
        slot += 1;
    }
    match (node[(1 + pivots + slot) % 32], is_leaf) {
        (0, true) => Step::Hole,
        (0, false) => Step::Failed,
        (entry, true) => Step::Found(entry),
        (child, false) => Step::Node(child),
    }
}

/// One step down a red-black tree (before Linux 6.1), at the mapping `vma` that spans `start..end`.
/// `node` is its `rb_node`: parent, right child, left child.
#[inline(always)]
pub fn red_black_step(vma: u64, start: u64, end: u64, node: &[u64; 3], address: u64) -> Step {
    let child = match address {
        _ if address < start => node[2],
        _ if address >= end => node[1],
        _ => return Step::Found(vma),
    };
    if child == 0 { Step::Hole } else { Step::Node(child) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAF: u64 = 0x1000 | 1 << 3 | 4;

    /// Mappings at 0x1000..0x2000 and 0x5000..0x6000.
    fn leaf() -> MapleNode {
        let mut node = [0; 32];
        node[1..5].copy_from_slice(&[0xfff, 0x1fff, 0x4fff, 0x5fff]);
        node[16..20].copy_from_slice(&[0, 0xa00, 0, 0xb00]);
        node
    }

    #[test]
    fn a_maple_leaf_tells_mappings_from_holes() {
        let found =
            [0xfff, 0x1000, 0x1fff, 0x2000, 0x5fff, 0x6000].map(|at| maple_step(LEAF, &leaf(), at));
        let (a, b) = (Step::Found(0xa00), Step::Found(0xb00));
        assert_eq!(found, [Step::Hole, a, a, Step::Hole, b, Step::Hole]);
    }

    #[test]
    fn a_dead_maple_node_is_not_trusted() {
        let mut node = leaf();
        node[0] = 0x1000;
        assert_eq!(maple_step(LEAF, &node, 0x1000), Step::Failed);
    }

    #[test]
    fn a_red_black_step_goes_left_for_lower_addresses() {
        let found =
            [0xfff, 0x1000, 0x2000].map(|at| red_black_step(7, 0x1000, 0x2000, &[0, 0, 0x40], at));
        assert_eq!(found, [Step::Node(0x40), Step::Found(7), Step::Hole]);
    }
}
