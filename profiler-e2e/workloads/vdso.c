// Reads the clock that the vDSO serves, in a tight loop.
#include "workload.h"

FRAME static void ask_the_time(void) {
    for (int i = 0; i < 5000; i++) now(CLOCK_MONOTONIC);
}

FRAME static int64_t keep_asking(void) { return REPEAT_FOR(700 * MILLISECOND, ask_the_time()); }

int main(void) {
    await_go();
    report("burned", keep_asking());
}
