// A shared library. The build makes two, with the same layout and different names for LEAF.
#include "workload.h"

FRAME static int64_t LEAF(void) { return burn(500 * MILLISECOND); }

int64_t run_plugin(void) { return LEAF(); }

void do_nothing(void) {}
