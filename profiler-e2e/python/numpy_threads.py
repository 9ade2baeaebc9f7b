"""Three threads that use NumPy, plain Python and a queue, until the input ends."""

import os
import queue
import time

import numpy as np
import work

RANDOM = np.random.default_rng(7)
MATRIX = RANDOM.random((250, 250))
RESULTS: queue.Queue[float] = queue.Queue()


def multiply() -> float:
    return float(sum((MATRIX @ MATRIX).trace() for _ in range(6)))


def solve() -> float:
    return float(np.linalg.inv(MATRIX).sum())


def order() -> float:
    return float(np.median(np.sort(RANDOM.random(400_000))))


def numerics() -> None:
    while True:
        RESULTS.put(multiply() + solve() + order())


def tokenize() -> int:
    return work.burn(RANDOM.integers(2, 8) * work.MILLISECOND)


def rest() -> None:
    time.sleep(RANDOM.uniform(0.005, 0.02))


def parser() -> None:
    while True:
        tokenize()
        rest()


def summarize(result: float) -> float:
    return float(np.cumsum(np.sin(np.full(300_000, result))).std())


def consumer() -> None:
    while True:
        summarize(RESULTS.get())


for target in [numerics, parser, consumer]:
    work.start(target.__name__, target)
work.await_go()
os._exit(0)
