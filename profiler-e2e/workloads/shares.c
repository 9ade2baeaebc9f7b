// Spends 1:3 in two functions below qsort, first on the main thread and then on another.
#include "workload.h"

static int64_t in_one_part, in_three_parts;

FRAME static void one_part(void) { in_one_part += burn(25 * MILLISECOND); }

FRAME static void three_parts(void) { in_three_parts += burn(75 * MILLISECOND); }

FRAME static int compare(const void *left, const void *right) {
    one_part();
    three_parts();
    return *(const int *)left - *(const int *)right;
}

FRAME static void *sort(void *unused) {
    for (int round = 0; round < 15; round++) {
        int pair[] = {2, 1};
        qsort(pair, 2, sizeof *pair, compare);
    }
    return unused;
}

int main(void) {
    await_go();
    sort(NULL);
    pthread_join(start_thread(sort), NULL);
    report("one_part", in_one_part);
    report("three_parts", in_three_parts);
}
