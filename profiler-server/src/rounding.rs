//! Values that are not whole, as averages and shares are. Unlike floating point, their sums are the same in any order.

use std::ops::AddAssign;

const ONE: u128 = 1 << 56;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fraction(u128);

impl Fraction {
    pub fn scaled(value: u64, factor: f64) -> Self {
        Self(u128::from(value) * ONE).times(factor)
    }

    #[must_use]
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is whole, and the cast saturates"
    )]
    pub fn times(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor).round() as u128)
    }

    /// `value` times `part` over `whole`, which is no less than `part`.
    pub fn share(value: u64, part: u64, whole: u64) -> Self {
        let (product, whole) = (u128::from(value) * u128::from(part), u128::from(whole.max(1)));
        Self(product / whole * ONE + product % whole * ONE / whole)
    }

    pub fn is_whole(self) -> bool {
        self.0.is_multiple_of(ONE)
    }
}

impl AddAssign for Fraction {
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
    }
}

/// Rounds a run of values so that their sum is rounded only once.
pub struct Rounding(u128);

impl Default for Rounding {
    fn default() -> Self {
        Self(ONE / 2)
    }
}

impl Rounding {
    pub fn next(&mut self, value: Fraction) -> u64 {
        let sum = value.0.saturating_add(self.0);
        self.0 = sum % ONE;
        u64::try_from(sum / ONE).unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounded_shares_add_up_to_their_part() {
        let mut rounding = Rounding::default();
        assert_eq!([1, 1, 1].map(|it| rounding.next(Fraction::share(it, 2, 3))), [1, 0, 1]);
        let large =
            [u64::MAX - 7, 7].map(|it| rounding.next(Fraction::share(it, u64::MAX - 1, u64::MAX)));
        assert_eq!(large[0] + large[1], u64::MAX - 1);
    }
}
