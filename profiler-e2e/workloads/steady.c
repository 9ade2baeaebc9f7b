// steady compute|pipes: works until it is killed, and prints "progress ROUNDS NANOSECONDS" every few milliseconds.
// "compute" sorts, 20 calls deep. "pipes" has two threads on one CPU pass a byte back and forth.
#include "workload.h"

static int there[2], back[2];

FRAME static int compare(const void *left, const void *right) {
    return *(const int *)left - *(const int *)right;
}

FRAME static void sort(int depth) {
    static int numbers[4096];
    if (depth > 0) return sort(depth - 1);
    for (int i = 0; i < 4096; i++) numbers[i] = i * 2654435761u >> 8;
    qsort(numbers, 4096, sizeof *numbers, compare);
}

FRAME static void *work(void *unused) {
    for (char byte;;) CHECK(read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1);
    return unused;
}

FRAME static int pass(int times) {
    char byte = 0;
    for (int i = 0; i < times; i++) CHECK(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
    return times;
}

int main(int, char **argv) {
    int passes = strcmp(argv[1], "pipes") == 0;
    if (passes) {
        stay_on_this_cpu();
        CHECK(pipe(there) == 0 && pipe(back) == 0);
        start_thread(work);
    }
    await_go();
    for (int64_t rounds = 0, printed = 0;;) {
        rounds += passes ? pass(100) : (sort(20), 1);
        int64_t time = now(CLOCK_MONOTONIC);
        if (time - printed < 4 * MILLISECOND) continue;
        dprintf(STDOUT_FILENO, "progress %lld %lld\n", (long long)rounds, (long long)time);
        printed = time;
    }
}
