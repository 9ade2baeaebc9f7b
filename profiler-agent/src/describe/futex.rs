//! What a wait in a futex was for. To the kernel a mutex, a condition and a pool without work are all the same.

use profiler_common::lock::LockKind;
use profiler_model::{FrameKind, FrameView};

use crate::facts::{Parts, WaitReason};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Purpose {
    Lock,
    /// A lock whose waiters each sleep in a futex of their own, so that only a runtime can say who holds it.
    QueuedLock,
    Condition,
    Idle,
}

/// Parts of the names of functions that wait and call no user's code. Each may be built on any other, so the outermost decides.
static WAITING: [(Purpose, Parts); 4] = [
    (
        Purpose::Condition,
        Parts::new(&[
            "pthread_cond_",
            "pthread_join",
            "pthread_clockjoin",
            "pthread_barrier_wait",
            "Condvar::wait",
            "CondVar::Wait",
            "$ConditionObject.await",
            "java.lang.Object.wait",
            "threading.Condition.wait",
            "threading.Thread.join",
            "multiprocessing.queues.",
            "multiprocessing.synchronize.Condition.wait",
            "_queue_SimpleQueue_get",
            "[_queue.",
        ]),
    ),
    (
        Purpose::Lock,
        Parts::new(&[
            "pthread_mutex_",
            "pthread_rwlock_",
            "lll_lock_wait",
            "Mutex::lock_contended",
            "RwLock::read_contended",
            "RwLock::write_contended",
            "PyThread_acquire_lock",
        ]),
    ),
    (
        Purpose::QueuedLock,
        Parts::new(&[
            "locks.ReentrantLock.",
            "locks.ReentrantReadWriteLock$",
            "locks.StampedLock.",
            "locks.AbstractQueuedSynchronizer.acquireInterruptibly",
            "ObjectMonitor::enter",
            "ObjectMonitor::Enter",
            "PyMutex_Lock",
            "parking_lot::raw_mutex::",
            "parking_lot::raw_rwlock::",
            "::Mutex::LockSlow",
            "LWLockAcquire",
            "runtime.lock2",
        ]),
    ),
    (
        Purpose::Idle,
        Parts::new(&[
            "ThreadPoolExecutor.getTask",
            "ForkJoinPool.awaitWork",
            "QueuedThreadPool$Runner.idleJobPoll",
            "ReservedThread.reservedWait",
            "ReservedThread.waitForTask",
            "Executor.takeTask",
            "java.lang.ref.ReferenceQueue.remove",
            "Reference.waitForReferencePendingList",
            "multi_thread::worker::Context::park",
            "rayon_core::sleep::Sleep::sleep",
            "runtime.stopm",
        ]),
    ),
];

/// Loops that run a pool's work. One that does the waiting itself has none.
static LOOPS: Parts = Parts::new(&[
    "java.util.TimerThread.mainLoop",
    "java.lang.ref.Reference.tryHandlePending",
    "java.util.concurrent.ForkJoinPool.runWorker",
    "concurrent.futures.thread._worker",
    "concurrent.futures.process._process_worker",
    "multiprocessing.pool.worker",
    "ThreadPoolImpl::Impl::BGThread",
    "tokio::runtime::blocking::pool::Inner::run",
    "blas_thread_server",
    "gomp_thread_start",
    "bioProcessBackgroundJobs",
    "runtime.sysmon",
    "runtime.templateThread",
]);

/// What lies between such a loop and the kernel.
static PRIMITIVES: Parts = Parts::new(&[
    "java.lang.Object.wait",
    "Unsafe.park",
    "LockSupport.park",
    "queue",
    "multiprocessing.synchronize.",
    "pthread_cond_",
    "condition_variable",
    "Condvar::wait",
    "gomp_barrier",
    "futex",
    "syscall",
    "runtime.note",
    "[libc.",
    "[libstdc++.",
]);
static SEMAPHORES: Parts = Parts::new(&["sem_wait", "sem_clockwait", "sem_timedwait"]);

fn is_native(frame: &FrameView) -> bool {
    frame.kind == FrameKind::Native
}

/// `frames` are the user's, outermost first. `suggested` is what the call looked like.
pub fn purpose(frames: &[FrameView], suggested: WaitReason, lock: Option<LockKind>) -> Purpose {
    if matches!(lock, Some(LockKind::Monitor | LockKind::Gil)) {
        return Purpose::Lock;
    }
    // Whatever called the interpreter is not what waits.
    let innermost = frames.iter().rposition(|it| !is_native(it));
    let frames_that_wait =
        frames.iter().enumerate().filter(|(index, it)| !is_native(it) || Some(*index) > innermost);
    let mut purpose =
        if suggested == WaitReason::Lock { Purpose::Lock } else { Purpose::Condition };
    // Python's own locks are semaphores.
    if let Some(index) = innermost.filter(|&it| frames[it].kind == FrameKind::Python)
        && frames[index..].iter().any(|it| SEMAPHORES.is_in(it.name))
    {
        purpose = Purpose::Lock;
    }
    let mut is_direct = true;
    for (_, frame) in frames_that_wait.rev() {
        match WAITING.iter().find(|(_, parts)| parts.is_in(frame.name)) {
            // A pool's threads may well contend for its queue.
            Some((Purpose::Idle, _)) if purpose != Purpose::Condition => break,
            Some((Purpose::Idle, _)) => return Purpose::Idle,
            Some((found, _)) => purpose = *found,
            None if is_direct && LOOPS.is_in(frame.name) => {
                // A queue that is written in C waits in a lock.
                let is_idle = purpose == Purpose::Condition || frame.kind == FrameKind::Python;
                return if is_idle { Purpose::Idle } else { purpose };
            }
            None => {
                is_direct &=
                    PRIMITIVES.is_in(frame.name) || (is_native(frame) && innermost.is_some());
            }
        }
    }
    match (purpose, lock) {
        (Purpose::QueuedLock, Some(LockKind::Blocker)) => Purpose::Lock,
        _ => purpose,
    }
}

#[cfg(test)]
mod tests {
    use super::Purpose::{Condition, Idle, Lock, QueuedLock};
    use super::*;

    /// A name after `J:` is Java's, and one after `P:` Python's.
    fn of(stack: &str, lock: LockKind) -> Purpose {
        let frame = |name: &'_ str| match name.split_at_checked(2) {
            Some(("J:", name)) => (name.to_owned(), FrameKind::Java),
            Some(("P:", name)) => (name.to_owned(), FrameKind::Python),
            _ => (name.to_owned(), FrameKind::Native),
        };
        let frames: Vec<_> = stack.split(' ').map(frame).collect();
        let frames: Vec<_> =
            frames.iter().map(|(name, kind)| FrameView::new(name, *kind)).collect();
        purpose(&frames, WaitReason::Condition, Some(lock))
    }

    #[test]
    fn the_outermost_waiting_function_decides() {
        let park = "J:jdk.internal.misc.Unsafe.park Parker::park pthread_cond_wait";
        let (lock, wait) = ("J:j.locks.ReentrantLock.lock", "J:j.AQS$ConditionObject.await");
        let cases = [
            (format!("J:Shop.pay {lock} {park}"), Lock),
            (format!("J:Shop.pay {wait} {park}"), Condition),
            (format!("J:j.ThreadPoolExecutor.getTask {wait} {park}"), Idle),
            (format!("J:j.ThreadPoolExecutor.getTask {lock} {park}"), Lock),
            (format!("J:Shop.pay J:j.FutureTask.get {park}"), Condition),
        ];
        for (stack, expected) in cases {
            assert_eq!(of(&stack, LockKind::Blocker), expected, "{stack}");
        }
        assert_eq!(of(&format!("{lock} {park}"), LockKind::Futex), QueuedLock);
    }

    #[test]
    fn a_pools_loop_is_idle_only_if_it_waits_itself() {
        let cases = [
            ("rocksdb::ThreadPoolImpl::Impl::BGThread pthread_cond_wait [libc.so.6+0x10]", Idle),
            ("rocksdb::ThreadPoolImpl::Impl::BGThread Flush pthread_cond_wait", Condition),
            ("P:concurrent.futures.thread._worker [python3] sem_wait", Idle),
            ("P:concurrent.futures.thread._worker P:shop.pay [python3] sem_wait", Lock),
            (
                "P:shop.pay P:threading.Condition.wait PyThread_acquire_lock_timed sem_wait",
                Condition,
            ),
            (
                "J:java.util.TimerThread.mainLoop J:Task.run J:java.lang.Object.wait JVM_MonitorWait",
                Condition,
            ),
        ];
        for (stack, expected) in cases {
            assert_eq!(of(stack, LockKind::Futex), expected, "{stack}");
        }
    }
}
