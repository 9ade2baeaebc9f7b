//! Names the halves of a batch that was too large, and their halves in turn, so that each sample still counts once.

use std::cmp::Ordering;

/// A share of a batch's samples. The whole is number 1, and the halves of `n` are `2n` and `2n + 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Piece(u32);

/// How many of a piece's samples are among some other pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// It can be added to them.
    None,
    /// Only smaller pieces of it can.
    Some,
    /// It is a duplicate.
    All,
}

impl Piece {
    /// A batch that has not been split.
    pub const WHOLE: Self = Self(1);
    /// What the [shares](Self::share) of a batch's pieces add up to.
    pub const ALL_SHARES: i64 = 1 << 31;

    /// There is no piece 0.
    pub fn numbered(number: u32) -> Option<Self> {
        (number > 0).then_some(Self(number))
    }

    /// Its number.
    pub fn number(self) -> u32 {
        self.0
    }

    /// Its halves. The numbers last for 31 halvings, which no batch has the samples for.
    pub fn halves(self) -> Option<[Self; 2]> {
        self.0.checked_mul(2).map(|first| [Self(first), Self(first + 1)])
    }

    /// Whether it has all the samples of `other`. Two pieces of which neither contains the other share none.
    pub fn contains(self, other: Self) -> bool {
        other.0.ilog2().checked_sub(self.0.ilog2()).is_some_and(|steps| other.0 >> steps == self.0)
    }

    /// Of `others`, none may contain another.
    pub fn overlap(self, others: &[Self]) -> Overlap {
        let within: i64 = others.iter().filter(|it| self.contains(**it)).map(|it| it.share()).sum();
        match within {
            _ if within == self.share() || others.iter().any(|it| it.contains(self)) => {
                Overlap::All
            }
            0 => Overlap::None,
            _ => Overlap::Some,
        }
    }

    /// Its part of [`Self::ALL_SHARES`].
    pub fn share(self) -> i64 {
        Self::ALL_SHARES >> self.0.ilog2()
    }
}

/// A piece comes before its halves, and all that is in the first half before the second.
impl Ord for Piece {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |number: u32| (number << number.leading_zeros(), number);
        key(self.0).cmp(&key(other.0))
    }
}

impl PartialOrd for Piece {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_contains_itself_and_what_it_is_split_into() {
        let within =
            |outer| (1..16).filter(|&n| Piece(outer).contains(Piece(n))).collect::<Vec<_>>();
        assert_eq!(within(1), (1..16).collect::<Vec<_>>());
        assert_eq!(within(3), [3, 6, 7, 12, 13, 14, 15]);
        assert_eq!(within(5), [5, 10, 11]);
    }

    #[test]
    fn halves_keep_their_place_and_their_sum_down_to_the_last_number() {
        let mut pieces = vec![Piece::WHOLE];
        while let Some(halves) = pieces[0].halves() {
            assert!(pieces[0] < halves[0]);
            pieces.splice(..1, halves);
        }
        assert_eq!(pieces.len(), 32);
        assert!(pieces.is_sorted());
        assert_eq!(pieces.iter().map(|piece| piece.share()).sum::<i64>(), Piece::ALL_SHARES);
    }
}
