// Three threads wait for each other's mutexes, one of each kind, and "bystander" waits for one of those. "patient" waits
// for a mutex that the main thread holds, and "signalled" for a condition.
#include "workload.h"

static pthread_mutex_t mutexes[5];
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t all_hold;

FRAME static void take(int index) { pthread_mutex_lock(&mutexes[index]); }

static void *join_cycle(void *argument) {
    int index = (intptr_t)argument;
    name_thread((const char *[]){"first", "second", "third"}[index]);
    take(index);
    pthread_barrier_wait(&all_hold);
    take((index + 1) % 3);
    return NULL;
}

static void *stand_by(void *) { return name_thread("bystander"), take(0), NULL; }

static void *be_patient(void *) { return name_thread("patient"), take(3), NULL; }

static void *await_signal(void *) {
    name_thread("signalled");
    take(4);
    pthread_cond_wait(&never, &mutexes[4]);
    return NULL;
}

int main(void) {
    pthread_mutexattr_t recursive, inheriting;
    pthread_mutexattr_init(&recursive), pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutexattr_init(&inheriting), pthread_mutexattr_setprotocol(&inheriting, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&mutexes[1], &recursive), pthread_mutex_init(&mutexes[2], &inheriting);
    pthread_barrier_init(&all_hold, NULL, 4);
    name_thread("main");
    take(3);
    for (intptr_t index = 0; index < 3; index++) CHECK(pthread_create(&(pthread_t){0}, NULL, join_cycle, (void *)index) == 0);
    pthread_barrier_wait(&all_hold);
    start_thread(stand_by), start_thread(be_patient), start_thread(await_signal);
    await_go();
}
