// recursion DEPTH MILLISECONDS: burns, on one CPU, below that many frames of descend.
#include "workload.h"

FRAME static int64_t bottom(int64_t nanoseconds) { return burn(nanoseconds); }

FRAME static int64_t descend(int depth, int64_t nanoseconds) {
    return depth > 1 ? descend(depth - 1, nanoseconds) : bottom(nanoseconds);
}

int main(int, char **argv) {
    stay_on_this_cpu();
    await_go();
    report("burned", descend(atoi(argv[1]), atoll(argv[2]) * MILLISECOND));
}
