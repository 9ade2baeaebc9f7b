// The main thread exits before "ready". Another thread then burns.
#include "workload.h"

static pthread_t main_thread;

FRAME static int64_t work_alone(void) { return burn(500 * MILLISECOND); }

FRAME static void *survive(void *) {
    pthread_join(main_thread, NULL);
    await_go();
    report("burned", work_alone());
    return NULL;
}

int main(void) {
    main_thread = pthread_self();
    start_thread(survive);
    pthread_exit(NULL);
}
