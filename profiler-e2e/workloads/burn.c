// burn MILLISECONDS [PROGRAM ARGUMENT...]: burns in main > outer > LEAF, then becomes the program.
// The build links it in many ways, and under several names for LEAF.
#include "workload.h"

FRAME static int64_t LEAF(int64_t nanoseconds) {
    await_go();
    return burn(nanoseconds);
}

FRAME static int64_t outer(int64_t nanoseconds) { return LEAF(nanoseconds); }

int main(int argc, char **argv) {
    report("burned", outer(atoll(argv[1]) * MILLISECOND));
    if (argc > 2) CHECK(execv(argv[2], argv + 2) == 0);
}
