//! The ring buffer to the agent.
//!
//! As it fills, stack copies are refused first and samples next. The room that is left is for readings,
//! which carry the totals.

use core::ptr;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::bpf_ringbuf_output;
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use bytemuck::Pod;
use profiler_common::control::Loss;

use super::kernel::setting;
use super::maps;

/// The agent sets its size.
#[map]
static RING: RingBuf = RingBuf::with_byte_size(0, 0);

/// Whether more than `eighths` of the ring are in use.
#[inline(always)]
pub fn is_fuller_than(eighths: u64) -> bool {
    RING.query(BPF_RB_AVAIL_DATA.into()) > setting!(ring_bytes) / 8 * eighths
}

/// The agent polls, so a record wakes it only if it is urgent or the ring is filling.
#[inline(always)]
fn flags(urgent: bool) -> u64 {
    if urgent || is_fuller_than(1) { BPF_RB_FORCE_WAKEUP.into() } else { BPF_RB_NO_WAKEUP.into() }
}

/// Sends a record that `fill` writes in place, in full. `fill` says whether the record is urgent.
#[inline(always)]
pub fn send<T: Pod>(fill: impl FnOnce(&mut T) -> bool) -> bool {
    let Some(mut entry) = RING.reserve::<T>(0) else { return false };
    // SAFETY: ring memory is initialised, and any bytes are a valid `Pod`.
    let urgent = fill(unsafe { entry.assume_init_mut() });
    entry.submit(flags(urgent));
    true
}

/// Sends the first `length` bytes of a sample.
#[inline(always)]
pub fn send_sample<T>(sample: &mut T, length: usize) {
    let (ring, data) = (ptr::from_ref(&RING).cast_mut().cast(), ptr::from_mut(sample).cast());
    let length = core::hint::black_box(length).min(size_of::<T>()) as u64;
    // SAFETY: `length` is within `sample`.
    if is_fuller_than(6) || unsafe { bpf_ringbuf_output(ring, data, length, flags(false)) } != 0 {
        maps::count(Loss::Sample);
    }
}
