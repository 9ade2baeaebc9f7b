//! Translates arm64 call frame information.

use gimli::{CfaRule, Register, RegisterRule};
use profiler_unwind::Rule;
use profiler_unwind::aarch64::{Recipe, X29, X30};

use super::eh_frame::{Section, TableRow};

/// `svc #0`
pub const SYSCALL: &[u8] = &[0x01, 0x00, 0x00, 0xd4];

pub fn translate(row: &TableRow, _: &Section) -> Rule {
    let slot = |register| match row.register(Register(register)) {
        None | Some(RegisterRule::SameValue) => Ok(None),
        Some(RegisterRule::Offset(offset)) => Ok(Some(offset)),
        Some(other) => Err(other),
    };
    match (row.cfa(), slot(X29), slot(X30)) {
        (_, _, Err(RegisterRule::Undefined)) => Rule::ROOT,
        (&CfaRule::RegisterAndOffset { register, offset }, Ok(fp), Ok(lr)) => {
            Recipe { register: register.0, offset, fp, lr }.pack()
        }
        _ => Rule::UNSUPPORTED,
    }
}
