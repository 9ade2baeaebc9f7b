//! Takes the current thread's kernel frames. Waits take few different paths, and the kernel's unwinder would be a third of their
//! cost, so a path is remembered with the places of its return addresses, and recognised by those.

use core::ffi::c_void;
use core::hint::black_box;

use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::helpers::generated::bpf_get_stack;
use aya_ebpf::macros::btf_map;
use bytemuck::{Pod, Zeroable};
use profiler_common::record::MAX_KERNEL_FRAMES;
use profiler_unwind::FileKey;

use super::{Record, Scratch};
use crate::programs::kernel::{self, Flow, repeat};
use crate::programs::task::Task;

/// The most frames and words of a stack that is remembered.
const FRAMES: usize = 24;
const WORDS: usize = 256;
/// The innermost frames are the hook's own, and may lie below its context.
const OWN_FRAMES: u64 = 5;
const SLOTS: u32 = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Path {
    /// Of the words at `places`.
    digest: FileKey,
    frames: u64,
    places: [u8; FRAMES],
    addresses: [u64; FRAMES],
}

#[btf_map]
static PATHS: PerCpuArray<Path, { SLOTS as usize }> = PerCpuArray::new();

#[repr(C)]
pub struct Recogniser {
    /// The stack from the hook's context up to the user registers.
    stack: [u64; WORDS],
    depth: u64,
    /// The path that is being learned, and how many of its addresses have yet to be found.
    path: Path,
    left: u64,
}

impl Recogniser {
    #[inline(always)]
    fn digest(&self, places: &[u8; FRAMES]) -> FileKey {
        places.iter().fold(FileKey::default(), |it, &place| it.mix(self.stack[usize::from(place)]))
    }
}

#[inline(always)]
pub fn unwind(context: *mut c_void, Record { sample, words, .. }: &mut Record) {
    let room = 8 * MAX_KERNEL_FRAMES as u32;
    // SAFETY: `words` has room for the kernel frames.
    let length = unsafe { bpf_get_stack(context, words.as_mut_ptr().cast(), room, 0) };
    sample.kernel_frames = (length.max(0).cast_unsigned() / 8) as u32;
}

/// The same for a wait, once its system call is known.
#[inline(never)]
pub fn of_wait(context: *mut c_void, scratch: &mut Scratch) {
    let Scratch { recogniser: it, record, cursor, .. } = scratch;
    // The verifier takes a pointer that has been through a map for a number.
    it.depth = context as u64;
    let start = *black_box(&it.depth);
    it.left = Task::current().registers();
    let bytes = black_box(black_box(&it.left).wrapping_sub(start) as usize);
    let call = record.sample.syscall.number;
    let slot =
        FileKey(call.cast_unsigned()).mix(if call < 0 { bytes as u64 } else { cursor.sp % 4096 });
    let path = PATHS.get_ptr_mut(slot.0 as u32 % SLOTS);
    let (Some(path), Some(stack)) = (path, bytemuck::bytes_of_mut(&mut it.stack).get_mut(..bytes))
    else {
        return unwind(context, record);
    };
    // SAFETY: the path is this CPU's, and only one hook takes waits.
    let path = unsafe { &mut *path };
    kernel::read_bytes(stack, start);
    // A place of zero stands for none.
    (it.stack[0], it.depth) = (0, bytes as u64 / 8);
    let Some(addresses) = record.words.first_chunk_mut::<FRAMES>() else { return };
    if it.digest(&path.places) == path.digest {
        kernel::copy(addresses, &path.addresses);
        record.sample.kernel_frames = path.frames as u32;
        return;
    }

    unwind(context, record);
    let frames = u64::from(record.sample.kernel_frames);
    let Some(addresses) = record.words.first_chunk::<FRAMES>() else { return };
    if frames > FRAMES as u64 || frames <= OWN_FRAMES + 1 {
        return;
    }
    kernel::copy(&mut it.path.addresses, addresses);
    // Below the entry of a system call the kernel leaves a gap of random length.
    (it.path.frames, it.left) = (frames, frames - u64::from(call >= 0));
    bytemuck::write_zeroes(&mut it.path.places);
    repeat(it.depth as u32, it, find_next);
    if it.left <= OWN_FRAMES {
        it.path.digest = it.digest(&it.path.places);
        kernel::copy(path, &it.path);
    }
}

/// Goes down the stack, from the outermost frame on.
extern "C" fn find_next(index: u32, it: &mut &mut Recogniser) -> Flow {
    let place = black_box(it.depth.wrapping_sub(u64::from(index) + 1) as usize) % WORDS;
    let frame = black_box(it.left.wrapping_sub(1) as usize).min(FRAMES - 1);
    if it.stack[place] == it.path.addresses[frame] {
        (it.path.places[frame], it.left) = (place as u8, it.left.wrapping_sub(1));
    }
    if it.left == 0 { Flow::Break } else { Flow::Continue }
}
