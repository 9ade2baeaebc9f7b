//! The lock that a thread still waits for, and its owner.

use profiler_common::identity::Subject;
use profiler_common::lock::{FUTEX_PRIVATE, LockKey, LockKind, expects_contended_mutex};
use profiler_common::record::Parked;

use crate::facts::{AwaitedLock, Owner};
use crate::inspect::memory::ProcessMemory;
use crate::inspect::runtime::RuntimeLock;
use crate::inspect::runtimes::Runtimes;
use crate::inspect::tools::Tools;

/// There is none unless the thread waits in a futex. The second part is the runtime's bits for the lock's class, or zero.
pub fn awaited(
    subject: &Subject,
    parked: &Parked,
    runtimes: &mut Runtimes,
    tools: &Tools,
) -> Option<(AwaitedLock, u64)> {
    let call = &parked.syscall;
    (call.number == libc::SYS_futex).then_some(())?;
    let native = || RuntimeLock {
        key: LockKey::of_futex(&subject.process, call.arguments[0], call.arguments[1]),
        owner: expects_contended_mutex(call.arguments)
            .then(|| mutex_owner(subject.tid, call.arguments[0]))
            .flatten(),
        ..RuntimeLock::default()
    };
    let RuntimeLock { key, awaits_signal, owner, class } =
        runtimes.awaited_lock(subject, parked, tools).unwrap_or_else(native);
    let may_be_foreign = key.kind() == LockKind::Futex && call.arguments[1] & FUTEX_PRIVATE == 0;
    let owner = owner.map(|own_tid| Owner {
        own_tid,
        may_be_foreign,
        since: tools.maps.last_handover(key),
    });
    Some((AwaitedLock { key, awaits_signal, owner }, class))
}

fn mutex_owner(tid: u32, address: u64) -> Option<u32> {
    owner_in(bytemuck::pod_read_unaligned(&ProcessMemory { tid }.bytes(address, 20)?))
}

/// These words start glibc's `pthread_mutex_t`. Other mutexes have their users' data there, which must not pass for one.
fn owner_in([lock, depth, owner, users, kind]: [u32; 5]) -> Option<u32> {
    const KINDS: u32 = 0x3f3;
    const RECURSIVE: u32 = 1;
    let has_tid = lock & libc::FUTEX_TID_MASK == owner && kind & 0x30 != 0;
    let is_deep_enough = if kind & 3 == RECURSIVE || has_tid { depth > 0 } else { depth == 0 };
    let is_mutex = kind & !KINDS == 0 && (1..1 << 16).contains(&users) && is_deep_enough;
    (is_mutex && owner != 0 && (lock == 2 || has_tid)).then_some(owner)
}
