//! Translates arm64 call frame information.

use gimli::{CfaRule, Register, RegisterRule};
use profiler_unwind::Rule;
use profiler_unwind::aarch64::{Recipe, SP, X29, X30};

use super::call_frames::{CallFrames, TableRow};

/// `svc #0`
pub const SYSCALL: &[u8] = &[0x01, 0x00, 0x00, 0xd4];

pub fn translate(row: &TableRow, _: &CallFrames) -> Rule {
    let slot = |register| match row.register(Register(register)) {
        None | Some(RegisterRule::SameValue) => Ok(None),
        Some(RegisterRule::Offset(offset)) => Ok(Some(offset)),
        Some(other) => Err(other),
    };
    match (row.cfa(), slot(X29), slot(X30)) {
        (_, _, Err(RegisterRule::Undefined)) => Rule::ROOT,
        // glibc's resolver of lazy bindings leaves out the 16 bytes that the PLT has pushed.
        (&CfaRule::RegisterAndOffset { register: Register(SP), offset }, Ok(None), Ok(Some(8))) => {
            Recipe { register: SP, offset: offset.saturating_add(16), fp: None, lr: Some(-8) }
                .pack()
        }
        (&CfaRule::RegisterAndOffset { register, offset }, Ok(fp), Ok(lr)) => {
            Recipe { register: register.0, offset, fp, lr }.pack()
        }
        _ => Rule::UNSUPPORTED,
    }
}

/// Linkers do not describe the PLT. Only its first entry touches the stack: it pushes `x16` and `x30`.
pub fn plt(section: &str) -> Vec<(u64, Rule)> {
    let leaf = Recipe { register: SP, offset: 0, fp: None, lr: None };
    let pushed = Recipe { offset: 16, lr: Some(-8), ..leaf };
    match section {
        ".plt" => vec![(0, leaf.pack()), (4, pushed.pack()), (32, leaf.pack())],
        _ => vec![(0, leaf.pack())],
    }
}
