// crowd THREADS MILLISECONDS: threads named "worker" wake that often on average, until the input
// ends. They take turns between a short and a long rest, so the two are equal in number but not in time.
#include <stdatomic.h>

#include "workload.h"

static int64_t period;
static _Atomic int64_t in_short_rest, in_long_rest;
static pthread_barrier_t named;

FRAME static void short_rest(void) { in_short_rest += nap(period / 2); }

FRAME static void long_rest(void) { in_long_rest += nap(period * 3 / 2); }

FRAME static void *work(void *phase) {
    name_thread("worker");
    pthread_barrier_wait(&named);
    nap((intptr_t)phase);
    for (;;) {
        short_rest();
        long_rest();
    }
    return NULL;
}

int main(int, char **argv) {
    int threads = atoi(argv[1]);
    period = atoll(argv[2]) * MILLISECOND;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 * 1024);
    pthread_barrier_init(&named, NULL, threads + 1);
    for (int i = 0; i < threads; i++) {
        pthread_t thread;
        CHECK(pthread_create(&thread, &small, work, (void *)(2 * period * i / threads)) == 0);
    }
    pthread_barrier_wait(&named);
    await_go();
    report("short_rest", in_short_rest);
    report("long_rest", in_long_rest);
}
