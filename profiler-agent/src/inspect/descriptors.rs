//! What a thread that still waits is waiting for, told by the kinds of its descriptors.

use std::fs;
use std::sync::Arc;

use profiler_common::peer::Peer;
use profiler_common::record::Parked;
use profiler_common::syscall::{Listing, MAX_DESCRIPTORS, watches};

use crate::facts::WaitReason;
use crate::inspect::memory::{Nearby, ProcessMemory};
use crate::kernel::{CALLS, Introspection};

pub fn reason_and_peer(
    tid: u32,
    parked: &Parked,
    kernel: &Introspection,
) -> (Option<WaitReason>, Option<Peer>) {
    let (call, mut kinds, mut peer) = (&parked.syscall, parked.watches, parked.peer.known());
    // A listing cannot read another process's memory, where these calls have their descriptors.
    if let Some(listing @ (Listing::Poll | Listing::Select)) = call.listing(&CALLS) {
        let (mut position, mut memory) = (0, Nearby::new(ProcessMemory { tid }));
        let mut listed =
            std::iter::from_fn(|| call.next_descriptor(listing, &mut position, &mut memory));
        let open =
            listed.by_ref().take(MAX_DESCRIPTORS as usize).filter_map(|it| it.try_into().ok());
        let mut found: Vec<_> = open.filter_map(|it| kernel.descriptor(parked.files, it)).collect();
        kinds = found.iter().fold(0, |kinds, it| kinds | it.kind);
        found.retain(|it| it.kind == watches::SOCKET);
        found.dedup_by_key(|it| it.file);
        if let ([only], None) = (&found[..], listed.next()) {
            peer = only.peer.known();
        }
    }
    (WaitReason::of_call(call, &CALLS, kinds, parked.in_iowait != 0), peer)
}

/// The path of the file that the thread reads or writes, if a FUSE daemon or a server has to answer for that.
pub fn remote_file(tid: u32, parked: &Parked) -> Option<Arc<str>> {
    let call = &parked.syscall;
    let is_remote =
        parked.watches & watches::REMOTE != 0 && call.listing(&CALLS) == Some(Listing::Single);
    let link = is_remote.then(|| format!("/proc/{tid}/fd/{}", call.arguments[0] & 0xffff_ffff))?;
    Some(fs::read_link(link).ok()?.to_string_lossy().into())
}
