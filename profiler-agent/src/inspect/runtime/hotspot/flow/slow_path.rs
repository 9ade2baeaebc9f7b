//! Finds the call that speaks for an allocation in compiled x86-64 code.
//!
//! The code compares the new top of the thread's buffer with its end, and either stores it or calls the JVM. Only that call has a
//! descriptor, and it may lie anywhere in the method. So may the comparison, as a loop can be turned so as to start with the store.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use profiler_common::memory::JavaAllocation;

/// The most instructions between the parts of an allocation, which are moves of other values.
const MAX_STEPS: usize = 96;
/// The prefixes of an instruction that has 64 bits and an address in `r15`, which holds the thread.
const PREFIXES: [u8; 2] = [0x49, 0x4d];

/// The return address on the slow path of the allocation whose store ends at `after`. Places are offsets in `code`.
pub fn slow_path(code: &[u8], offsets: &JavaAllocation, after: u64) -> Option<u64> {
    let uses = |it: &Instruction, offset| {
        it.memory_base() == Register::R15 && it.memory_displacement64() == offset
    };
    let is_store = |it: Instruction| {
        it.next_ip() == after
            && (it.mnemonic(), it.op0_kind()) == (Mnemonic::Mov, OpKind::Memory)
            && uses(&it, offsets.top)
    };
    memchr::memchr2_iter(PREFIXES[0], PREFIXES[1], code).find_map(|start| {
        let mut check = run(code, start as u64);
        check.next().filter(|it| uses(it, offsets.end))?;
        let branch =
            check.last().filter(|it| it.flow_control() == FlowControl::ConditionalBranch)?;
        let ways = [branch.next_ip(), branch.near_branch64()];
        let fast = ways.iter().position(|&way| run(code, way).any(is_store))?;
        let call = run(code, ways[1 - fast]).last()?;
        (call.mnemonic() == Mnemonic::Call).then(|| call.next_ip())
    })
}

/// The instructions that run from `start` on, up to the first that calls, chooses or leaves.
fn run(code: &[u8], start: u64) -> impl Iterator<Item = Instruction> {
    let decode = |at: u64| {
        let bytes = code.get(usize::try_from(at).ok()?..)?;
        Some(Decoder::with_ip(64, bytes, at, DecoderOptions::NONE).decode())
    };
    let next = move |last: &Instruction| match last.flow_control() {
        FlowControl::Next => decode(last.next_ip()),
        FlowControl::UnconditionalBranch => decode(last.near_branch64()),
        _ => None,
    };
    std::iter::successors(decode(start), next).take(MAX_STEPS)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OFFSETS: JavaAllocation =
        JavaAllocation { counter: 0, start: 0, top: 0x60, end: 0x70, handles: 0 };
    /// `cmp r10, [r15 + 0x70]`
    const COMPARE: &[u8] = &[0x4d, 0x3b, 0x57, 0x70];
    /// `mov [r15 + 0x60], r10`
    const STORE: &[u8] = &[0x4d, 0x89, 0x57, 0x60];
    const CALL: &[u8] = &[0xe8, 0, 0, 0, 0];

    #[test]
    fn each_store_finds_its_own_call() {
        // Two allocations and a `ret`. Their slow paths follow in the other order, and the first's starts with a `jmp`.
        let parts = [COMPARE, &[0x73, 20], STORE, COMPARE, &[0x73, 5], STORE, &[0xc3], CALL];
        let code = [&parts.concat(), [0xeb, 1, 0xf4].as_slice(), CALL].concat();
        let found = [10, 20, 14].map(|after| slow_path(&code, &OFFSETS, after));
        assert_eq!(found, [Some(34), Some(26), None]);
    }

    #[test]
    fn a_loop_may_start_with_the_store_and_end_with_the_comparison() {
        let code = [STORE, CALL, COMPARE, &[0x72, 0xf1], CALL].concat();
        assert_eq!(slow_path(&code, &OFFSETS, 4), Some(20));
    }
}
