// detours ROUNDS: a round is one sleep of 50 ms, and then a very short one at each of 40 depths of the stack.
#include "workload.h"

FRAME static int64_t long_nap(void) { return nap(50 * MILLISECOND); }

FRAME static int64_t detour(int depth) { return depth > 1 ? detour(depth - 1) : nap(100 * MICROSECOND); }

int main(int, char **argv) {
    int64_t in_long_nap = 0;
    await_go();
    for (int round = atoi(argv[1]); round > 0; round--) {
        in_long_nap += long_nap();
        for (int depth = 2; depth <= 41; depth++) detour(depth);
    }
    report("long_nap", in_long_nap);
}
