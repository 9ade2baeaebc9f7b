// Burns in two functions that exist only in the debug information.
#include "workload.h"

INLINE int64_t inlined_inner(void) { return burn(500 * MILLISECOND); }

INLINE int64_t inlined_outer(void) { return inlined_inner(); }

FRAME static int64_t real_function(void) { return inlined_outer(); }

int main(void) {
    await_go();
    report("burned", real_function());
}
