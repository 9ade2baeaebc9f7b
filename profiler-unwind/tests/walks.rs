//! Walks over stacks that are laid out by hand, as the ABIs and the kernels describe them, and over any
//! bytes at all. The agent's tests replay a recorded x86-64 program.

use std::collections::BTreeMap;

use profiler_unwind::aarch64::{self, Aarch64, SP, X29};
use profiler_unwind::table::{PAGE_ROWS, Page, Row, Table};
use profiler_unwind::x86_64::{self, Base, RSP, Slot, X86_64};
use profiler_unwind::{Architecture, Cursor, End, Frame, Memory, Rule, Saved, Target, advance};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MAX_FRAMES: usize = 64;

/// Each function is 0x100 bytes long, and has one rule.
#[derive(Default)]
struct Process {
    functions: BTreeMap<u64, Rule>,
    memory: BTreeMap<u64, u64>,
    frames: Vec<u64>,
}

impl Memory for Process {
    fn word(&mut self, address: u64) -> Result<u64, End> {
        self.memory.get(&address).copied().ok_or(End::Unreadable)
    }
}

impl Target for Process {
    fn locate(&mut self, address: u64) -> Result<(Frame, Rule), End> {
        let rule = self.functions.get(&(address & !0xff)).ok_or(End::Unmapped)?;
        Ok((Frame { offset: address, ..Frame::default() }, *rule))
    }

    fn push(&mut self, frame: Frame) -> Result<(), End> {
        (self.frames.len() < MAX_FRAMES).then(|| self.frames.push(frame.offset)).ok_or(End::TooDeep)
    }

    fn address_mask(&self) -> u64 {
        (1 << 48) - 1
    }
}

fn walk<A: Architecture>(
    mut cursor: Cursor,
    functions: &[(u64, Rule)],
    memory: &[(u64, u64)],
) -> (Vec<u64>, End) {
    let (functions, memory) =
        (functions.iter().copied().collect(), memory.iter().copied().collect());
    let mut process = Process { functions, memory, frames: Vec::new() };
    loop {
        if let Err(end) = advance::<A>(&mut cursor, &mut process) {
            return (process.frames, end);
        }
    }
}

fn at(pc: u64, sp: u64, fp: u64, extra: u64) -> Cursor {
    Cursor { pc, sp, fp: Saved::value(fp), extra: Saved::value(extra), ..Cursor::default() }
}

fn arm(register: u16, offset: i64, fp: Option<i64>, lr: Option<i64>) -> Rule {
    aarch64::Recipe { register, offset, fp, lr }.pack()
}

fn x86(base: Base) -> Rule {
    x86_64::Recipe { base, fp: Slot::Same, bx: Slot::Same }.pack()
}

#[test]
fn an_arm64_leaf_returns_through_the_link_register() {
    // The caller began with `stp x29, x30, [sp, #-32]!`.
    let functions = [
        (0x100, arm(SP, 0, None, None)),
        (0x200, arm(SP, 32, Some(-32), Some(-24))),
        (0x300, Rule::ROOT),
    ];
    let walked = walk::<Aarch64>(at(0x110, 0x8000, 0, 0x220), &functions, &[(0x8008, 0x330)]);
    assert_eq!(walked, (vec![0x110, 0x21f, 0x32f], End::Root));
}

#[test]
fn a_callers_link_register_is_never_trusted() {
    let functions = [(0x100, arm(SP, 0, None, None)), (0x200, arm(SP, 16, None, None))];
    assert_eq!(
        walk::<Aarch64>(at(0x110, 0x8000, 0, 0x220), &functions, &[]),
        (vec![0x110, 0x21f], End::Unreadable)
    );
}

#[test]
fn an_authentication_code_is_stripped_from_return_addresses() {
    let functions = [(0x100, arm(SP, 16, Some(-16), Some(-8))), (0x300, Rule::ROOT)];
    let walked =
        walk::<Aarch64>(at(0x110, 0x8000, 0, 0), &functions, &[(0x8008, 0x005a_0000_0000_0330)]);
    assert_eq!(walked, (vec![0x110, 0x32f], End::Root));
}

#[test]
fn a_large_arm64_frame_may_keep_its_link_register_at_either_end() {
    const SIZE: i64 = 0x2_0010;
    // The second function finds its frame through the x29 that the first one saved.
    let functions = [
        (0x100, arm(SP, SIZE, Some(-SIZE), Some(8 - SIZE))),
        (0x200, arm(X29, 16, Some(-16), Some(-8))),
        (0x300, Rule::ROOT),
    ];
    let memory = [(0x8000, 0x9_0000), (0x8008, 0x220), (0x9_0008, 0x330)];
    assert_eq!(
        walk::<Aarch64>(at(0x110, 0x8000, 0, 0), &functions, &memory),
        (vec![0x110, 0x21f, 0x32f], End::Root)
    );
}

#[test]
fn an_arm64_trampoline_without_rules_is_known_by_its_code() {
    let leaf = arm(SP, 0, None, None);
    let functions = [(0x100, leaf), (0x200, Rule::NONE), (0x400, leaf), (0x300, Rule::ROOT)];
    // In `rt_sigframe`, x30, sp and pc lie 552, 560 and 568 bytes in. The handler is on another stack.
    let memory =
        [(0x220, 0xd400_0001_d280_1168), (0x8228, 0x330), (0x8230, 0x5000), (0x8238, 0x400)];
    let walked = walk::<Aarch64>(at(0x110, 0x8000, 0, 0x220), &functions, &memory);
    assert_eq!(walked, (vec![0x110, 0x220, 0x400, 0x32f], End::Root));
}

#[test]
fn code_without_rules_follows_frame_pointers_to_a_null_one() {
    let functions = [(0x100, Rule::NONE), (0x200, Rule::NONE)];
    let memory = [(0x8010, 0x8040), (0x8018, 0x120), (0x8040, 0), (0x8048, 0x230)];
    assert_eq!(
        walk::<X86_64>(at(0x110, 0x8000, 0x8010, 0), &functions, &memory),
        (vec![0x110, 0x11f, 0x22f], End::Root)
    );
}

#[test]
fn a_register_that_happens_to_be_zero_is_no_root() {
    assert_eq!(
        walk::<X86_64>(at(0x110, 0x8000, 0, 0), &[(0x100, Rule::NONE)], &[]),
        (vec![0x110], End::NoFramePointer)
    );
}

#[test]
fn a_frame_pointer_that_points_at_itself_ends_the_walk() {
    let walked = walk::<X86_64>(
        at(0x110, 0x8000, 0x8010, 0),
        &[(0x100, Rule::NONE)],
        &[(0x8010, 0x8010), (0x8018, 0x120)],
    );
    assert_eq!(walked, (vec![0x110, 0x11f], End::NoFramePointer));
}

#[test]
fn assembly_may_keep_its_callers_stack_pointer_in_its_frame() {
    // OpenSSL's `.cfi_cfa_expression %rsp+88,deref,+8`
    let functions =
        [(0x100, x86(Base::Stored { register: RSP, offset: 88, add: 8 })), (0x300, Rule::ROOT)];
    let walked =
        walk::<X86_64>(at(0x110, 0x8000, 0, 0), &functions, &[(0x8058, 0x9000), (0x9000, 0x330)]);
    assert_eq!(walked, (vec![0x110, 0x32f], End::Root));
}

#[test]
fn an_operand_that_does_not_fit_is_never_cut_short() {
    assert_eq!(x86(Base::Register { register: RSP, offset: 1 << 21 }), Rule::UNSUPPORTED);
    assert_eq!(x86(Base::Register { register: RSP, offset: -8 }), Rule::UNSUPPORTED);
    assert_eq!(arm(SP, 24, None, None), Rule::UNSUPPORTED);
}

/// Few addresses, so that a walk often finds what it reads, and can come back to where it was.
fn address() -> impl Strategy<Value = u64> {
    prop_oneof![8 => (0..128_u64).prop_map(|word| word * 8), 1 => any::<u64>(), 1 => Just(u64::MAX - 7)]
}

fn rule() -> impl Strategy<Value = Rule> {
    prop_oneof![any::<u32>(), any::<u32>().prop_map(|bits| bits % (1 << 17)), 0..4_u32]
        .prop_map(Rule)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_rules_or_memory_make_a_walk_panic_or_go_on_for_ever(
        [pc, sp, fp, extra] in [address(), address(), address(), address()],
        rules in prop::collection::vec(rule(), 4),
        words in prop::collection::vec(address(), 200),
    ) {
        let functions: Vec<_> = (0..).step_by(0x100).zip(rules).collect();
        let memory: Vec<_> = (0..).step_by(8).zip(words).collect();
        let cursor = at(pc, sp, fp, extra);
        for (frames, end) in [walk::<X86_64>(cursor, &functions, &memory), walk::<Aarch64>(cursor, &functions, &memory)] {
            prop_assert!(frames.len() == MAX_FRAMES || end != End::TooDeep);
            prop_assert!(frames.iter().all(|&frame| frame <= 0x400));
        }
    }

    #[test]
    fn a_page_finds_what_a_linear_search_finds(
        offsets in prop::collection::btree_set(1..2_000_u32, 0..PAGE_ROWS),
        wanted in 0..2_100_u32,
    ) {
        let rows: Vec<Row> = [0].into_iter().chain(offsets).map(|offset| Row { offset, value: offset + 7 }).collect();
        let expected = rows.iter().rfind(|row| row.offset <= wanted).map(|row| Rule(row.value));
        let page = Page::of(&rows);
        let found = Table { root: 5, levels: 1 }.rule(wanted.into(), |number, offset| (number == 5).then(|| page.find(offset)));
        prop_assert_eq!(Some(found), expected);
    }
}
