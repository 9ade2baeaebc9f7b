"""Spends 1:3 in two functions that make many small calls, for so many milliseconds of CPU time."""

import sys
import time

import work


def square(number: int) -> int:
    return number * number


def one_part() -> int:
    return sum(map(square, range(20_000)))


class Heavy:
    def three_parts(self) -> int:
        return sum(sum(map(square, range(20_000))) for _ in range(3))


def main() -> None:
    work.await_go()
    one = three = 0
    while one + three < int(sys.argv[1]) * work.MILLISECOND:
        start = time.thread_time_ns()
        one_part()
        middle = time.thread_time_ns()
        Heavy().three_parts()
        one += middle - start
        three += time.thread_time_ns() - middle
    work.report("one", one)
    work.report("three", three)
    sys.stdin.read()


main()
