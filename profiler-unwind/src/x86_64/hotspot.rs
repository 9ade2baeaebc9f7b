//! Recognises the prologues and epilogues of HotSpot's compilers.
//!
//! A prologue is `mov [rsp-N], eax; push rbp; sub rsp, N`, or `sub rsp, N; mov [rsp+N], rbp`, and then an
//! entry barrier. An epilogue is `add rsp, N; pop rbp`, a safepoint poll and `ret`.

use crate::hotspot::{Built, Surroundings};

const PUSH_RBP: u64 = 0x55;
const POP_RBP: u64 = 0x5d;
const RET: u64 = 0xc3;
/// The longest entry barrier, with its padding.
const BARRIER_BYTES: u64 = 19;

#[inline(always)]
pub(super) fn compiled_frame(code: &Surroundings) -> Built {
    let (next, previous_byte) = (code.after[0], code.before >> 56);
    let (one, two, three) = (next & 0xff, next & 0xffff, next & 0xff_ffff);
    if code.prologue_left > 0 {
        return match three {
            // `sub rsp`, perhaps after `push rbp` and `mov rbp, rsp`
            0xec_8348 | 0xec_8148
                if previous_byte == PUSH_RBP || code.before >> 32 == 0xec8b_4855 =>
            {
                Built::Link
            }
            0xec_8b48 => Built::Link,
            // The stack bang is the last of these.
            0xec_8348 | 0xec_8148 | 0x24_8489 => Built::Nothing,
            0x6c_8948 | 0xac_8948 => Built::Unsaved,
            _ if one == PUSH_RBP || code.prologue_left > BARRIER_BYTES => Built::Nothing,
            _ => Built::Whole,
        };
    }
    // `cmp rsp, [r15+N]; ja`, or before JDK 16 `mov r10, [r15+N]; test [r10], eax`
    let polls = matches!(three, 0xa7_3b49 | 0x67_3b49 | 0x97_8b4d) && previous_byte == POP_RBP;
    let has_polled =
        (two == 0x870f && next >> 48 & 0xff == RET) || next & 0xffff_ffff == 0xc302_8541;
    match one {
        POP_RBP => Built::Link,
        _ if one == RET || polls || has_polled => Built::Nothing,
        _ => Built::Whole,
    }
}
