"""Two threads wait for each other's locks of `threading`.

Then one keeps the interpreter's lock while it waits for a mutex, whose holder waits for that lock.
"""

import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from work import is_blocked, start

mutex = ctypes.create_string_buffer(64)
is_held, both_hold = threading.Event(), threading.Barrier(2)
taking: list[object] = []


def take_both(first: AbstractContextManager[bool], second: AbstractContextManager[bool]) -> None:
    with first:
        for _ in [None]:
            both_hold.wait()
            take(second)


def take(lock: AbstractContextManager[bool]) -> None:
    taking.append(lock)
    with lock:
        pass


def hold_mutex() -> None:
    ctypes.CDLL(None).pthread_mutex_lock(mutex)
    is_held.set()
    while True:
        time.sleep(0.001)


def keep_gil() -> None:
    is_held.wait()
    keeping = ctypes.PyDLL(None)
    keeping.write(1, b"ready\n", 6)
    keeping.pthread_mutex_lock(mutex)


pool = ThreadPoolExecutor(1, "pool")
pool.submit(int).result()
plain, recursive = threading.Lock(), threading.RLock()
pair = [
    start("plain", lambda: take_both(plain, recursive)),
    start("recursive", lambda: take_both(recursive, plain)),
]
for _ in range(20):
    time.sleep(0.005)
    while len(taking) < 2 or not all(map(is_blocked, pair)):
        time.sleep(0.005)
start("has mutex", hold_mutex)
start("has gil", keep_gil).join()
