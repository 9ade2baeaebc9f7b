//! The functions with which Go moves between a goroutine's stack and its thread's. Its other frames have ordinary rules.

use crate::{Architecture, Cursor, End, Memory, Rule, Saved};

/// Neither architecture has a rule of its own with these lowest bits.
const KIND: u32 = 15;
/// `g.stack.hi`, which the compiler and cgo rely on too.
const STACK_TOP: u64 = 8;

/// The function may have left the stack that its frame is on, and only the frame pointer leads back.
pub const SWITCHES: Rule = Rule(KIND);

/// The rule of `asmcgocall`, whose frame has this size. At `note` above the stack pointer it keeps the goroutine and how
/// deep its stack is, which holds even if a callback has moved that stack.
pub const fn calls_c(frame_bytes: u8, note: u8) -> Rule {
    Rule(KIND | 1 << 4 | (frame_bytes as u32) << 8 | (note as u32) << 16)
}

#[inline(always)]
pub(crate) const fn is_own(rule: Rule) -> bool {
    rule.0 & KIND == KIND
}

/// The caller may be on any stack, so only the limit on frames ends a ring.
#[inline(always)]
pub(crate) fn follow<A: Architecture>(
    rule: Rule,
    cursor: &mut Cursor,
    memory: &mut impl Memory,
) -> Result<(), End> {
    let has_link_register = A::CALL_PUSHES == 0;
    // Where the return address is, with the caller's frame pointer below it.
    let slot;
    if rule == SWITCHES || cursor.is_interrupted() {
        let fp = cursor.fp.load(memory)?;
        let outer = memory.word(fp).map_err(|_| End::NoFramePointer)?;
        slot = fp.wrapping_add(8);
        cursor.fp = Saved::value(outer);
        cursor.sp = if has_link_register { outer } else { slot }.wrapping_add(8);
    } else {
        let note = cursor.sp.wrapping_add(rule.bits(16, 8));
        let goroutine = memory.word(note.wrapping_add(A::CALL_PUSHES))?;
        // Without a goroutine it is the stack pointer itself.
        let mut sp = memory.word(note.wrapping_add(8 - A::CALL_PUSHES))?;
        if goroutine != 0 {
            sp = memory.word(goroutine.wrapping_add(STACK_TOP))?.wrapping_sub(sp);
        }
        let size = rule.bits(8, 8);
        slot = if has_link_register { sp } else { sp.wrapping_add(size) };
        if size != 0 {
            cursor.fp = Saved::at(slot.wrapping_sub(8));
        }
        cursor.sp = sp.wrapping_add(size + A::CALL_PUSHES);
    }
    cursor.pc = memory.word(slot)?;
    (cursor.extra, cursor.arrival) = (Saved::UNKNOWN, Cursor::BY_RULE);
    if cursor.pc == 0 { Err(End::NoFramePointer) } else { Ok(()) }
}
