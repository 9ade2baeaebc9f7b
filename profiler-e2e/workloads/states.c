// Four threads that burn, nap, never wake and starve, from before "ready" until the input ends.
#include <sys/resource.h>

#include "workload.h"

static pthread_barrier_t named;

INLINE void become(const char *name) {
    name_thread(name);
    pthread_barrier_wait(&named);
}

FRAME static void *keep_burning(void *) {
    become("burning");
    for (;;) spin();
    return NULL;
}

FRAME static void *keep_napping(void *) {
    become("napping");
    for (;;) nap(10 * MILLISECOND);
    return NULL;
}

FRAME static void *never_wake(void *) {
    become("never-waking");
    for (;;) pause();
    return NULL;
}

// It shares its CPU with the burning thread, at a tenth of the weight.
FRAME static void *keep_starving(void *) {
    CHECK(setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, 0) + 10) == 0);
    become("starved");
    for (;;) spin();
    return NULL;
}

int main(void) {
    pthread_barrier_init(&named, NULL, 5);
    start_thread(keep_napping);
    start_thread(never_wake);
    stay_on_this_cpu();
    start_thread(keep_burning);
    start_thread(keep_starving);
    pthread_barrier_wait(&named);
    await_go();
}
