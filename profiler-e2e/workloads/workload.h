// What the workloads share. A workload prints "ready", waits for a line or the end of its input,
// does its work, and prints what it measured as "name nanoseconds" lines.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// A function that keeps its own frame and its exact name at any level of optimization.
#define FRAME __attribute__((noipa))
#define INLINE static inline __attribute__((always_inline))

#define MICROSECOND 1000LL
#define MILLISECOND 1000000LL
#define SECOND 1000000000LL

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(70)))

INLINE int64_t now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

INLINE void spin(void) {
    for (int i = 0; i < 400000; i++) __asm__ volatile("");
}

// Repeats a statement until this thread has used that much CPU time, and gives the time used.
#define REPEAT_FOR(nanoseconds, statement)                                   \
    ({                                                                       \
        int64_t start = now(CLOCK_THREAD_CPUTIME_ID), used;                  \
        do {                                                                 \
            statement;                                                       \
        } while ((used = now(CLOCK_THREAD_CPUTIME_ID) - start) < (nanoseconds)); \
        used;                                                                \
    })

INLINE int64_t burn(int64_t nanoseconds) { return REPEAT_FOR(nanoseconds, spin()); }

// Gives the time that really passed.
INLINE int64_t nap(int64_t nanoseconds) {
    struct timespec length = {nanoseconds / SECOND, nanoseconds % SECOND};
    int64_t start = now(CLOCK_MONOTONIC);
    nanosleep(&length, NULL);
    return now(CLOCK_MONOTONIC) - start;
}

INLINE void await_go(void) {
    char byte;
    dprintf(STDOUT_FILENO, "ready\n");
    CHECK(read(STDIN_FILENO, &byte, 1) >= 0);
}

INLINE void report(const char *name, int64_t nanoseconds) {
    dprintf(STDOUT_FILENO, "%s %lld\n", name, (long long)nanoseconds);
}

INLINE void name_thread(const char *name) { CHECK(prctl(PR_SET_NAME, name) == 0); }

INLINE pthread_t start_thread(void *(*entry)(void *)) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, entry, NULL) == 0);
    return thread;
}

// Keeps this thread, and those that it starts, on the CPU that it is on.
INLINE void stay_on_this_cpu(void) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    CHECK(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
}

INLINE void await_success(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}
