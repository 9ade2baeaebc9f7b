// Calls an empty function of a shared library in a tight loop, so that much time goes to the PLT.
#include "workload.h"

void do_nothing(void);

FRAME static void call_library(void) {
    for (int i = 0; i < 200000; i++) do_nothing();
}

FRAME static int64_t keep_calling(void) { return REPEAT_FOR(SECOND, call_library()); }

int main(void) {
    await_go();
    report("burned", keep_calling());
}
