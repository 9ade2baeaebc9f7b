"""Overwrites what the agent reads, as a faulty extension might, and goes on working."""

import ctypes
import gc
import os
import random
import sys
import threading
import time
import types

import work

SPAN = 400 * work.MILLISECOND
VICTIMS = 40


def words(address: int, count: int) -> ctypes.Array:
    return (ctypes.c_uint64 * count).from_address(address)


def address_of(frame: types.FrameType) -> int:
    # From 3.11 on, a frame object leads to the interpreter's frame.
    return words(id(frame), 4)[3] if sys.version_info >= (3, 11) else id(frame)


def in_a_ring() -> int:
    """Computes in a frame that is its own caller."""
    own, caller = address_of(sys._getframe()), address_of(sys._getframe(1))
    frame = words(own, 8)
    index = list(frame).index(caller)
    frame[index] = own
    used = work.burn(SPAN)
    frame[index] = caller
    return used


def spoil(target: object, count: int, noise: random.Random) -> None:
    """Each word after the object's head may become noise, a huge length, or another object."""
    body = words(id(target) + 16, count)
    for index in range(count):
        choices = [body[index], noise.getrandbits(64), 1 << 62, id(target), id(sys.modules), 0]
        body[index] = noise.choice(choices)


def start_victims(noise: random.Random) -> None:
    arrived = threading.Semaphore(0)
    victims = []
    for number in range(VICTIMS):
        module = {"__name__": f"victim{number}", "arrived": arrived, "time": time}
        exec(f"def sleep{number}():\n    arrived.release()\n    time.sleep(3600)", module)  # noqa: S102
        function = module[f"sleep{number}"]
        victims.append((work.start(f"victim number {number}", function), function, module))
        arrived.acquire()
    for thread, function, module in victims:
        with open(f"/proc/self/task/{thread.native_id}/syscall") as call:
            # Until it sleeps, it runs or waits for the interpreter lock.
            while call.read().split()[0] in ("running", "202", "98"):
                time.sleep(0.001)
                call.seek(0)
        for target, count in [(thread.name, 3), (function.__code__, 14), (module, 4)]:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(target))
            spoil(target, count, noise)


def unharmed() -> int:
    return work.burn(SPAN)


def main() -> None:
    gc.disable()
    start_victims(random.Random(11))
    work.await_go()
    work.report("ring", in_a_ring())
    work.report("unharmed", unharmed())
    os.read(0, 1)
    os._exit(0)


main()
