"""Every kind of call, each for so many milliseconds on a thread that is named for it."""

import asyncio
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

import extension
import work

SPAN = int(sys.argv[1]) * work.MILLISECOND


def logged(function: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(function)
    def wrapper(*arguments: object) -> int:
        return function(*arguments)

    return wrapper


class Order:
    def __init__(self, span: int) -> None:
        self.used = work.burn(span)

    class Line:
        @property
        def price(self) -> int:
            return self.taxed()

        @classmethod
        @logged
        def taxed(cls) -> int:
            return cls.größe_計算()

        @staticmethod
        def größe_計算() -> int:
            def nested() -> int:
                return work.burn(SPAN)

            return nested()


def methods() -> int:
    return Order.Line().price


def constructor() -> int:
    # Often enough for the interpreter to specialise the call.
    used = 0
    while used < SPAN:
        used += Order(work.MILLISECOND // 10).used
    return used


def parts() -> Iterator[int]:
    for _ in range(10):
        yield work.burn(SPAN // 10)


def generator() -> int:
    return sum(parts())


async def fetch() -> int:
    await asyncio.sleep(0)
    return work.burn(SPAN)


async def handle() -> int:
    return await fetch()


def coroutine() -> int:
    return asyncio.run(handle())


def called_back() -> int:
    return extension.burn(SPAN)


def through_c() -> int:
    return extension.call(called_back)


def from_c_thread() -> int:
    used = []

    def callback() -> None:
        used.append(work.burn(SPAN // 10))

    extension.call_on_thread(callback)
    return sum(used)


def descend(depth: int) -> int:
    return descend(depth - 1) if depth > 1 else work.burn(SPAN)


def deep() -> int:
    return descend(150)


def too_deep() -> int:
    return descend(1500)


def in_kernel() -> int:
    start = time.thread_time_ns()
    with open("/dev/zero", "rb", buffering=0) as zeros:
        buffer = bytearray(1 << 20)
        while (used := time.thread_time_ns() - start) < SPAN:
            zeros.readinto(buffer)
    return used


def naps() -> int:
    start = time.monotonic_ns()
    while (passed := time.monotonic_ns() - start) < SPAN:
        time.sleep(0.004)
    return passed


def contend() -> int:
    """Gives the time in which this thread was neither running nor waiting for a CPU."""

    def accounted() -> int:
        with open("/proc/thread-self/schedstat") as statistics:
            return time.thread_time_ns() + int(statistics.read().split()[1])

    start, before = time.monotonic_ns(), accounted()
    work.burn(SPAN)
    return time.monotonic_ns() - start - (accounted() - before)


def contended() -> int:
    rival = work.start("rival", lambda: work.burn(SPAN))
    blocked = contend()
    rival.join()
    return blocked


def short_lived_code() -> int:
    """Like a PySpark worker, it makes its functions anew for each task, and frees them."""
    used = 0
    for task in range(SPAN // (2 * work.MILLISECOND)):
        name, burn = [("red", burn_red), ("tan", burn_tan)][task % 2]
        module = {"__name__": "tasks", "burn": burn}
        exec(f"def {name}():\n    return burn()", module)  # noqa: S102
        used += module.pop(name)()
    return used


def burn_red() -> int:
    return work.burn(2 * work.MILLISECOND)


def burn_tan() -> int:
    return work.burn(2 * work.MILLISECOND)


def in_child() -> None:
    work.report("forked", work.burn(SPAN))
    linger()


def linger() -> None:
    """Names are read from outside, so what has them lives until the test has seen them."""
    os.read(0, 1)


def run(case: Callable[[], int]) -> None:
    done = threading.Event()

    def body() -> None:
        work.report(case.__name__, case())
        done.set()
        threading.Event().wait()

    work.start(f"the thread for {case.__name__} ✓", body)
    done.wait()


def main() -> None:
    sys.setrecursionlimit(2000)
    threading.stack_size(16 << 20)
    work.await_go()
    for case in [
        methods,
        constructor,
        generator,
        coroutine,
        through_c,
        from_c_thread,
        deep,
        too_deep,
        in_kernel,
        naps,
        contended,
        short_lived_code,
    ]:
        run(case)
    if os.fork() == 0:
        in_child()
        os._exit(0)
    os.wait()


main()
