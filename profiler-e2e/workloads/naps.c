// naps ROUNDS: a round is a hundred 0.5 ms sleeps in one function and one of 150 ms in another.
#include "workload.h"

// The time of the short naps that a busy machine stretched to 5 ms or more.
static int64_t overslept;

FRAME static int64_t short_naps(void) {
    int64_t slept = 0;
    for (int i = 0; i < 100; i++) {
        int64_t length = nap(500 * MICROSECOND);
        slept += length;
        if (length >= 5 * MILLISECOND) overslept += length;
    }
    return slept;
}

FRAME static int64_t long_nap(void) { return nap(150 * MILLISECOND); }

int main(int, char **argv) {
    int64_t in_short_naps = 0, in_long_nap = 0;
    await_go();
    for (int round = atoi(argv[1]); round > 0; round--) {
        in_short_naps += short_naps();
        in_long_nap += long_nap();
    }
    report("short_naps", in_short_naps);
    report("long_nap", in_long_nap);
    report("overslept", overslept);
}
