//! How a Java frame travels as a [`Frame`].

use crate::{FileKey, Frame};

const INTERPRETED: u64 = 2;
const STUB: u64 = 3;
const COMPILED_CALLER: u64 = 4;
const COMPILED_INTERRUPTED: u64 = 5;
const ALLOCATING: u64 = 6;

/// A frame that only its own JVM can name.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum JavaFrame {
    /// The interpreter.
    Interpreted {
        /// The address of the `Method` that it runs.
        method: u64,
        /// The low half of the address of its bytecode, or zero. Garbage points at none of the method's.
        bytecode: u32,
    },
    /// Code that the JVM made for its own use, whose name is the C string at this address.
    Stub(u64),
    /// A compiled method, and whatever is inlined into it at `pc`.
    Compiled {
        /// A return address, or the next instruction if `interrupted`.
        pc: u64,
        /// Blobs are freed and reused, and this tells whether the one at `pc` is still the same.
        compile_id: u32,
        /// Whether it was stopped between instructions.
        interrupted: bool,
    },
    /// A compiled method that has just moved the top of its thread's buffer.
    Allocating {
        /// The next instruction.
        pc: u64,
        /// As above.
        compile_id: u32,
    },
}

impl JavaFrame {
    #[inline(always)]
    pub(super) fn pack(self) -> Frame {
        let (key, offset) = match self {
            Self::Interpreted { method, bytecode } => {
                (INTERPRETED | u64::from(bytecode) << 8, method)
            }
            Self::Stub(name) => (STUB, name),
            Self::Compiled { pc, compile_id, interrupted } => {
                (COMPILED_CALLER | u64::from(interrupted) | u64::from(compile_id) << 8, pc)
            }
            Self::Allocating { pc, compile_id } => (ALLOCATING | u64::from(compile_id) << 8, pc),
        };
        Frame { file: FileKey(key), offset }
    }

    /// The Java frame that `frame` is, if it is one.
    pub fn of(frame: Frame) -> Option<Self> {
        let number = u32::try_from(frame.file.0 >> 8).ok()?;
        Some(match frame.file.0 % 256 {
            INTERPRETED => Self::Interpreted { method: frame.offset, bytecode: number },
            STUB => Self::Stub(frame.offset),
            kind @ (COMPILED_CALLER | COMPILED_INTERRUPTED) => Self::Compiled {
                pc: frame.offset,
                compile_id: number,
                interrupted: kind == COMPILED_INTERRUPTED,
            },
            ALLOCATING => Self::Allocating { pc: frame.offset, compile_id: number },
            _ => return None,
        })
    }

    /// What the innermost frame of a stack is, if that was taken at a write to the top.
    pub fn at_top(frame: Frame) -> Frame {
        match Self::of(frame) {
            Some(Self::Compiled { pc, compile_id, interrupted: true }) => {
                Self::Allocating { pc, compile_id }.pack()
            }
            _ => frame,
        }
    }
}
