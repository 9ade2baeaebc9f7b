// The thread "sleeper" is woken from another CPU at every moment of its going to sleep. It reports
// the `switches` that the kernel has counted as voluntary.
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/resource.h>

#include "workload.h"

static sem_t alarm_bell;
static atomic_bool is_sleepy, is_over;

static void *keep_sleeping(void *) {
    name_thread("sleeper");
    for (int64_t end = now(CLOCK_MONOTONIC) + SECOND / 2; now(CLOCK_MONOTONIC) < end;) {
        is_sleepy = true;
        sem_wait(&alarm_bell);
    }
    struct rusage usage;
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    report("switches", usage.ru_nvcsw);
    is_over = true;
    return NULL;
}

int main(void) {
    sem_init(&alarm_bell, 0, 0);
    await_go();
    pthread_t sleeper = start_thread(keep_sleeping);
    for (int64_t delay = 0; !is_over; delay = (delay + 37) % (5 * MICROSECOND)) {
        while (!is_sleepy && !is_over) {}
        is_sleepy = false;
        for (int64_t end = now(CLOCK_MONOTONIC) + delay; now(CLOCK_MONOTONIC) < end;) {}
        sem_post(&alarm_bell);
    }
    pthread_join(sleeper, NULL);
}
