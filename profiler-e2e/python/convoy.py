"""The convoy of src/contention.rs, on the "gil" or on a "lock"."""

import contextlib
import resource
import sys
import threading
import time

from work import MILLISECOND, await_go, report, start

UNIT = 6 * MILLISECOND
IS_GIL = sys.argv[1] == "gil"
lock = contextlib.nullcontext() if IS_GIL else threading.Lock()
waited, waits = [0, 0], []
section, is_over = 0, False


def compute(nanoseconds: int) -> None:
    end = time.monotonic_ns() + nanoseconds
    while time.monotonic_ns() < end:
        pass


def long_section() -> None:
    global section
    section = 0
    compute(3 * UNIT)


def short_section() -> None:
    global section
    section = 1
    compute(UNIT)


def hold() -> None:
    global is_over
    for body in [long_section, short_section] * 120:
        with lock:
            body()
        time.sleep(UNIT / 4e9)
    is_over = True


def queue() -> None:
    while not is_over:
        due = time.monotonic_ns() + UNIT // 8
        time.sleep(UNIT / 8e9)
        with lock:
            late = time.monotonic_ns() - due
            if late > MILLISECOND // 2:
                waited[section] += late
                waits.append(late)
    report("switches", resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw)


def take_naps() -> None:
    naps = []
    for index in range(500):
        began = time.monotonic_ns()
        time.sleep(0.0003 if index % 40 else 0.03)
        naps.append(time.monotonic_ns() - began)
    report("naps", len(naps))
    report("naps_p99", sorted(naps)[495])


# A waiter then sleeps through a whole section, as it does for any other lock.
sys.setswitchinterval(1 if IS_GIL else 0.0001)
await_go()
for thread in [start("waiter", queue) for _ in range(4)] + [start("holder", hold)]:
    thread.join()
start("napper", take_naps).join()
report("waited", sum(waited))
report("waited_long", waited[0])
report("waited_short", waited[1])
report("p99", sorted(waits)[len(waits) * 99 // 100])
