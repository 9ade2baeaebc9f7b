// The native method of the Java workload `Indirect`. It uses nothing of JNI, so it needs no JDK.
#include "workload.h"

FRAME int64_t native_leaf(int64_t nanoseconds) { return burn(nanoseconds); }

int64_t Java_workload_Indirect_burnInC(void *environment, void *class, int64_t nanoseconds) {
    (void)environment, (void)class;
    // The store keeps this from being a tail call.
    volatile int64_t used = native_leaf(nanoseconds);
    return used;
}
