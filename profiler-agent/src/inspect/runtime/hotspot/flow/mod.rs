//! Finds the descriptor that speaks for an interrupted instruction.
//!
//! Few instructions have a descriptor: calls and safepoint polls, and with `DebugNonSafepoints`, which a
//! JVMTI profiler also turns on, the ends of some stretches between them. Any other instruction takes the
//! first one that the code runs into. That is not always the next by address: after the end of a loop
//! or of a block that was moved out of line comes the code of some other method.

mod aarch64;
mod slow_path;
mod x86_64;

pub use self::slow_path::slow_path;

/// The most instructions that are followed. An unrolled loop has some hundreds.
const MAX_STEPS: usize = 1024;
/// The most instructions of a loop whose head is recognised.
const MAX_LOOP: usize = 256;

/// The bytes of one instruction, and of what follows it.
pub type Bytes = [u8; 16];

/// A compiled method. Places in it are offsets from the start of its code.
pub trait Compilation {
    fn bytes(&mut self, at: u64) -> Option<Bytes>;
    /// The place of the first descriptor at or after `from`. A poll's is at its start, and any other at
    /// the end of what it describes.
    fn descriptor(&mut self, from: u64) -> Option<u64>;
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Flow {
    Onward,
    Poll,
    /// A conditional jump.
    Branch(u64),
    Jump(u64),
    /// A return, or a jump whose target is not in the instruction.
    Leave,
}

/// Gives an instruction's length and flow.
type Decode = fn(&Bytes, u64) -> Option<(u64, Flow)>;

/// The place of the descriptor for a thread that was about to run the instruction at `start`, unless the
/// code leaves the method before it comes to one.
pub fn descriptor_of(code: &mut impl Compilation, start: u64) -> Option<u64> {
    let decode = if cfg!(target_arch = "x86_64") { x86_64::decode } else { aarch64::decode };
    follow(code, decode, start)
}

fn follow(code: &mut impl Compilation, decode: Decode, start: u64) -> Option<u64> {
    let mut next = code.descriptor(start)?;
    // A sample lands just after a slow instruction. At the head of a loop, that was the loop's last.
    if next == start && !is_loop_head(code, decode, start) {
        return Some(start);
    }
    let (mut at, mut taken) = (start, Vec::new());
    for _ in 0..MAX_STEPS {
        let (length, flow) = decode(&code.bytes(at)?, at)?;
        if next == at {
            if flow == Flow::Poll {
                return Some(at);
            }
            next = code.descriptor(at + 1)?;
        }
        if next <= at + length {
            return Some(next);
        }
        at = match flow {
            // The likely way of a branch is back into its loop, or else straight on. A loop without a
            // descriptor is left after one turn: the poll of a counted loop lies behind it.
            Flow::Branch(target) if target <= at && !taken.contains(&at) => {
                taken.push(at);
                next = code.descriptor(target)?;
                target
            }
            Flow::Jump(target) => {
                next = code.descriptor(target)?;
                target
            }
            Flow::Onward | Flow::Poll | Flow::Branch(_) => at + length,
            Flow::Leave => return None,
        };
    }
    None
}

fn is_loop_head(code: &mut impl Compilation, decode: Decode, head: u64) -> bool {
    let mut at = head;
    let flows = std::iter::from_fn(|| {
        let (length, flow) = decode(&code.bytes(at)?, at)?;
        at += length;
        Some(flow)
    });
    // Blocks that were moved out of line lie behind the return, and jump back without being loops.
    let mut body = flows.take(MAX_LOOP).take_while(|flow| *flow != Flow::Leave);
    body.any(|flow| flow == Flow::Branch(head) || flow == Flow::Jump(head))
}

#[cfg(test)]
mod tests;
