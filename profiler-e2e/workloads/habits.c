// habits polls|reads: waits in two ways, until the input ends.
// "polls": eight threads each nap nine times in one place, and then once for three times as long in another.
// "reads": one call waits in turns for a pipe and, three times as long, for a socket.
#include <stdatomic.h>
#include <sys/socket.h>

#include "workload.h"

static _Atomic int64_t first, second;
static int ends[2][2];

FRAME static void poll_once(void) { first += nap(2 * MILLISECOND); }

FRAME static void rest(void) {
    volatile char room[256];
    room[0] = 0;
    second += nap(6 * MILLISECOND + room[0]);
}

FRAME static void *polls(void *unused) {
    name_thread("poller");
    for (int round = 0;; round++) round % 10 < 9 ? poll_once() : rest();
    return unused;
}

FRAME static void *reads(void *unused) {
    name_thread("reader");
    for (char turn = 0, byte;; turn ^= 1) {
        int64_t start = now(CLOCK_MONOTONIC);
        CHECK(read(ends[(int)turn][0], &byte, 1) == 1);
        *(turn ? &second : &first) += now(CLOCK_MONOTONIC) - start;
    }
    return unused;
}

FRAME static void *writes(void *unused) {
    for (int turn = 0;; turn ^= 1) {
        nap(turn ? 3 * MILLISECOND : MILLISECOND);
        CHECK(write(ends[turn][1], "", 1) == 1);
    }
    return unused;
}

int main(int, char **argv) {
    await_go();
    if (strcmp(argv[1], "polls") == 0) {
        for (int i = 0; i < 8; i++) start_thread(polls);
    } else {
        CHECK(pipe(ends[0]) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, ends[1]) == 0);
        start_thread(reads);
        start_thread(writes);
    }
    while (getchar() != EOF) {}
    report("first", first);
    report("second", second);
}
