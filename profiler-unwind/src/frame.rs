//! A place in code, in terms that hold for every process that maps the same file.

use bytemuck::{Pod, Zeroable};

/// Identifies one version of one file. Rewriting or replacing the file gives it a new key.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct FileKey(pub u64);

impl FileKey {
    /// Code that no file backs, such as a JIT compiler's output.
    pub const ANONYMOUS: Self = Self(0);
    /// The kernel's vDSO.
    pub const VDSO: Self = Self(1);

    /// Whether the key stands for code of a language runtime, which only its own process can name. With
    /// bit 62 it is CPython's. Else its lowest byte says what it is: 2 to 6 are HotSpot's, and 7 to 9 are [`Mark`](crate::Mark)s.
    pub const fn is_runtime(self) -> bool {
        self.0 > Self::VDSO.0 && self.0 >> 63 == 0
    }

    /// Whether the frame means something only in its own process: it is a runtime's, or anonymous.
    pub const fn is_private(self) -> bool {
        self.0 == Self::ANONYMOUS.0 || self.is_runtime()
    }

    /// Folds one more fact about a file into its key. The result is never a reserved key.
    #[must_use]
    #[inline(always)]
    pub const fn mix(self, fact: u64) -> Self {
        let product = (self.0 ^ fact).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self((product ^ (product >> 32)) | 1 << 63)
    }
}

/// One frame of a stack.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    /// The file that holds the code.
    pub file: FileKey,
    /// The offset in that file, or the address of anonymous code. In a caller's frame it points into
    /// the call instruction, not after it.
    pub offset: u64,
}
