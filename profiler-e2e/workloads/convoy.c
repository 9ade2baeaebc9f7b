// convoy MICROSECONDS: the convoy of src/contention.rs, on a pthread mutex. The short section sleeps, and the long one
// takes three times MICROSECONDS.
#include <fcntl.h>
#include <sys/resource.h>

#include "workload.h"

#define WAITERS 4
#define MOST_WAITS 100000

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int64_t unit, waited_in_all, waited[2], waits[MOST_WAITS];
static int rounds, count;
// Those of even rounds are long.
static struct span { int64_t from, until; } sections[MOST_WAITS];
static volatile int is_over;

static int compare(const void *one, const void *other) {
    return (*(int64_t *)one > *(int64_t *)other) - (*(int64_t *)one < *(int64_t *)other);
}

static int64_t p99(int64_t *all, int length) {
    qsort(all, length, sizeof *all, compare);
    return all[length * 99 / 100];
}

FRAME static void long_section(void) {
    for (int64_t start = now(CLOCK_MONOTONIC); now(CLOCK_MONOTONIC) - start < 3 * unit;) continue;
}

FRAME static void short_section(void) { nap(unit); }

static void *hold(void *) {
    name_thread("holder");
    prctl(PR_SET_TIMERSLACK, 1);
    while (now(CLOCK_THREAD_CPUTIME_ID) < 2500 * MILLISECOND) {
        pthread_mutex_lock(&mutex);
        int64_t from = now(CLOCK_MONOTONIC);
        rounds % 2 ? short_section() : long_section();
        CHECK(rounds < MOST_WAITS);
        sections[rounds++] = (struct span){from, now(CLOCK_MONOTONIC)};
        pthread_mutex_unlock(&mutex);
        nap(unit / 4 + 100 * MICROSECOND);
    }
    is_over = 1;
    return NULL;
}

// How long the thread has waited for a CPU, and how often it has got one.
struct turns { long long delay, count; };

static struct turns turns_so_far(int schedstat) {
    char text[80] = "";
    struct turns turns;
    CHECK(pread(schedstat, text, sizeof text - 1, 0) > 0);
    CHECK(sscanf(text, "%*s %lld %lld", &turns.delay, &turns.count) == 2);
    return turns;
}

// While the first waiter is woken and has no CPU, the others sleep through one section after another.
static void charge_sections(struct span wait) {
    for (int round = rounds - 1; round >= 0 && sections[round].until > wait.from; round--) {
        struct span section = sections[round];
        int64_t from = section.from > wait.from ? section.from : wait.from;
        int64_t until = section.until < wait.until ? section.until : wait.until;
        if (until > from) waited[round % 2] += until - from;
    }
}

static void *queue(void *) {
    name_thread("waiter");
    prctl(PR_SET_TIMERSLACK, 1);
    int schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
    while (!is_over) {
        struct turns before = turns_so_far(schedstat);
        int64_t start = now(CLOCK_MONOTONIC);
        if (pthread_mutex_trylock(&mutex) != 0) {
            pthread_mutex_lock(&mutex);
            CHECK(count < MOST_WAITS);
            int64_t time = now(CLOCK_MONOTONIC) - start;
            struct turns after = turns_so_far(schedstat);
            // A wait is one sleep, and ends with its wake-up, however late a CPU is free.
            time -= after.delay - before.delay;
            charge_sections((struct span){start, start + time});
            waited_in_all += time;
            if (after.count == before.count + 1) waits[count++] = time;
        }
        pthread_mutex_unlock(&mutex);
        nap(unit / 8 + 50 * MICROSECOND);
    }
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    report("switches", usage.ru_nvcsw);
    return NULL;
}

static void *take_naps(void *) {
    static int64_t naps[500];
    name_thread("napper");
    for (int i = 0; i < 500; i++) naps[i] = nap(i % 40 ? 300 * MICROSECOND : 30 * MILLISECOND);
    report("naps", 500);
    report("naps_p99", p99(naps, 500));
    return NULL;
}

int main(int, char **argv) {
    unit = atoi(argv[1]) * MICROSECOND;
    await_go();
    pthread_t threads[WAITERS + 1];
    for (int i = 0; i <= WAITERS; i++) threads[i] = start_thread(i ? queue : hold);
    for (int i = 0; i <= WAITERS; i++) pthread_join(threads[i], NULL);
    pthread_join(start_thread(take_naps), NULL);
    // Up to a tenth of it is in neither section: the lock is free, or another waiter has it.
    report("waited", waited_in_all);
    report("waited_long", waited[0]);
    report("waited_short", waited[1]);
    report("p99", p99(waits, count));
}
