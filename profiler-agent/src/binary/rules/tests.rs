//! No bytes make the rule builder panic, loop, or give rows that the kernel could not search.

use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;

use object::elf::{EM_AARCH64, EM_X86_64};
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::binary::Binary;

/// A small, real library with unwind information.
static VDSO: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = Vec::new();
    Binary::vdso().unwrap().pin.unwrap().open().unwrap().read_to_end(&mut bytes).unwrap();
    bytes
});

/// Its one function moves the stack pointer in a way that only `.debug_frame` explains.
static WITH_DEBUG_FRAME: LazyLock<Vec<u8>> = LazyLock::new(|| assemble(""));

fn assemble(flags: &str) -> Vec<u8> {
    assemble_rules(".cfi_def_cfa_offset 4800", flags)
}

fn assemble_rules(rules: &str, flags: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let source = format!(
        ".cfi_sections .debug_frame\n.text\n.cfi_startproc\n.fill 64,1,0\n{rules}\n.fill 1024,1,0\n.cfi_endproc\n"
    );
    std::fs::write(folder.path().join("f.s"), source).unwrap();
    let mut gcc = std::process::Command::new("gcc");
    gcc.current_dir(&folder)
        .args(["-shared", "-nostdlib", "f.s", "-o", "f"])
        .args(flags.split_whitespace());
    assert!(gcc.status().unwrap().success());
    std::fs::read(folder.path().join("f")).unwrap()
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_debug_frame_serves_from_the_file_or_from_its_debug_file_and_packed_or_not() {
    use profiler_unwind::x86_64::{Base, RSP, Recipe, Slot};
    let expected = Recipe {
        base: Base::Register { register: RSP, offset: 4800 },
        fp: Slot::Same,
        bx: Slot::Same,
    }
    .pack();
    let has_it = |file: &Vec<u8>, debug: Option<Vec<u8>>| {
        build(&Elf::parse(file).unwrap(), None, || debug).iter().any(|row| row.value == expected.0)
    };
    let (packed, stripped) = (assemble("-gz"), assemble("-s"));
    assert!(
        has_it(&WITH_DEBUG_FRAME, None) && has_it(&packed, None) && has_it(&stripped, Some(packed))
    );
    assert!(!has_it(&stripped, None));
}

#[test]
fn the_resolver_of_lazy_bindings_on_arm64_gives_back_what_the_plt_has_pushed() {
    use profiler_unwind::aarch64::{Recipe, SP};
    // glibc's rules: the CFA is `sp` plus 208, and `x30` lies 8 above it.
    let mut file = assemble_rules(".cfi_def_cfa 31, 208\n.cfi_offset 30, 8", "");
    file[18..20].copy_from_slice(&EM_AARCH64.to_le_bytes());
    let expected = Recipe { register: SP, offset: 224, fp: None, lr: Some(-8) }.pack();
    assert!(
        build(&Elf::parse(&file).unwrap(), None, || None).iter().any(|it| it.value == expected.0)
    );
}

fn read_everything(bytes: &Vec<u8>) -> Vec<Row> {
    let Some(elf) = Elf::parse(bytes) else { return Vec::new() };
    let _ = (elf.build_id(), elf.debug_link(), elf.contents().count(), functions(&elf));
    elf.visit_symbols(&[object::elf::SHT_DYNSYM], 1 << 20, |_, _| {});
    let rows = build(&elf, None, || None);
    assert!(rows.first().is_none_or(|row| row.offset == 0));
    assert!(rows.is_sorted_by(|one, next| one.offset < next.offset && one.value != next.value));
    assert!(rows.last().is_none_or(|row| row.value == Rule::NONE.0));
    rows
}

#[test]
fn a_file_without_section_headers_has_the_same_rules() {
    let whole = std::fs::read("/bin/sh").unwrap();
    let mut stripped = whole.clone();
    // `e_shoff`
    stripped[40..48].fill(0xff);
    let rows = read_everything(&whole);
    assert!(rows.len() > 100);
    let found = read_everything(&stripped);
    // Without sections there is no telling where the linkage tables are, so those get their rules from their code.
    let text = Elf::parse(&whole).unwrap().section(".text").unwrap();
    let within = |rows: Vec<Row>| {
        rows.into_iter()
            .filter(|it| (text.offset + 1..text.offset + text.size).contains(&it.offset.into()))
            .collect::<Vec<_>>()
    };
    assert!(within(found) == within(rows));
}

#[test]
fn what_is_not_elf_has_no_rules() {
    assert!(Elf::parse(&b"#!/bin/sh\n".repeat(100)).is_none());
    assert!(Elf::parse(&File::open("/dev/null").unwrap()).is_none());
}

#[test]
fn gaps_have_no_rule_and_overlaps_keep_the_first() {
    let (a, b) = (Rule(20), Rule(36));
    let rows = rows_of(&[(16..32, a), (32..40, a), (36..48, b), (64..80, b)]);
    let rows: Vec<_> = rows.iter().map(|row| (row.offset, row.value)).collect();
    assert_eq!(rows, [(0, 0), (16, 20), (40, 36), (48, 0), (64, 36), (80, 0)]);
}

fn damage() -> impl Strategy<Value = Vec<(Index, u8)>> {
    prop::collection::vec(
        (any::<Index>(), prop_oneof![any::<u8>(), Just(0), Just(0xff), Just(0x80)]),
        0..24,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2_000, ..crate::seeded_cases() })]

    #[test]
    fn damaged_unwind_information_gives_sound_rows(
        damage in damage(),
        machine in prop_oneof![Just(EM_X86_64), Just(EM_AARCH64)],
    ) {
        let mut bytes = VDSO.clone();
        bytes[18..20].copy_from_slice(&machine.to_le_bytes());
        let all = Extent { address: 0, offset: 0, size: bytes.len() as u64 };
        let section = Elf::parse(&*VDSO).unwrap().section(".eh_frame").unwrap_or(all);
        let part = &mut bytes[section.offset.try_into().unwrap()..][..section.size.try_into().unwrap()];
        for (index, byte) in damage {
            *index.get_mut(part) = byte;
        }
        read_everything(&bytes);
    }

    #[test]
    fn damaged_code_and_a_damaged_debug_frame_give_sound_rows(damage in damage(), is_code: bool) {
        let mut bytes = WITH_DEBUG_FRAME.clone();
        let section = Elf::parse(&bytes).unwrap().section(if is_code { ".text" } else { ".debug_frame" }).unwrap();
        let part = &mut bytes[section.offset.try_into().unwrap()..][..section.size.try_into().unwrap()];
        for (index, byte) in damage {
            *index.get_mut(part) = byte;
        }
        read_everything(&bytes);
    }

    #[test]
    fn damaged_headers_and_a_cut_file_give_sound_rows(head in damage(), tail in damage(), cut: Option<Index>) {
        let mut bytes = VDSO.clone();
        let sections = usize::from_le_bytes(bytes[40..48].try_into().unwrap());
        for (index, byte) in head {
            *index.get_mut(&mut bytes[16..300]) = byte;
        }
        for (index, byte) in tail {
            *index.get_mut(&mut bytes[sections..][..1024]) = byte;
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        read_everything(&bytes);
    }
}
