//! How a Python frame travels as a [`Frame`].

use crate::{FileKey, Frame};

const PYTHON: u64 = 6;
/// Objects are aligned, and an address has 48 bits.
const ADDRESS: u64 = (1 << 48) - 8;
const FINGERPRINT_BITS: u32 = 26;

/// A frame that only its own interpreter can name.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct PythonFrame {
    /// The address of its code object.
    pub code: u64,
    /// The address of its globals, which have the module's name.
    pub globals: u64,
    /// A digest of the function's name and first line, or zero if those could not be read. Code objects
    /// are freed and made anew, and this tells whether one is still, or again, the same function.
    pub fingerprint: u32,
}

impl PythonFrame {
    /// `name` has the name's first bytes, which a NUL may end. The low half of `line` is the line.
    #[inline(always)]
    pub const fn fingerprint_of(name: u64, line: u64) -> u32 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        // The lowest bit of these is the top bit of the first NUL.
        let nuls = name.wrapping_sub(0x0101_0101_0101_0101) & !name & 0x8080_8080_8080_8080;
        let name = (name & (nuls ^ nuls.wrapping_sub(1))).wrapping_mul(ODD);
        let mixed = (name ^ name >> 32 ^ line & 0xffff_ffff).wrapping_mul(ODD);
        (mixed >> (64 - FINGERPRINT_BITS)) as u32 | 1
    }

    #[inline(always)]
    pub(super) fn pack(self) -> Frame {
        let fingerprint = u64::from(self.fingerprint);
        Frame {
            file: FileKey(PYTHON | (self.globals & ADDRESS) << 5 | fingerprint >> 16 << 53),
            offset: self.code & ADDRESS | fingerprint << 48,
        }
    }

    /// The Python frame that `frame` is, if it is one.
    pub fn of(frame: Frame) -> Option<Self> {
        let fingerprint = u32::try_from(frame.file.0 >> 53 << 16 | frame.offset >> 48).ok()?;
        (frame.file.is_runtime() && frame.file.0 % 256 == PYTHON).then_some(Self {
            code: frame.offset & ADDRESS,
            globals: frame.file.0 >> 5 & ADDRESS,
            fingerprint,
        })
    }
}
