// Takes memory in several ways, each in a thread of its own, and reports how much the kernel says that it has grown.
#include <fcntl.h>
#include <sys/mman.h>

#include "workload.h"

#define MEGABYTE (1 << 20)
#define BLOCK (64 << 10)

static void *volatile kept;

static int64_t held(const char *field) {
    char text[4096] = "";
    int file = open("/proc/self/smaps_rollup", O_RDONLY);
    CHECK(read(file, text, sizeof text - 1) > 0 && close(file) == 0);
    return 1024 * atoll(strstr(text, field) + strlen(field));
}

FRAME static void leak(void) { kept = memset(malloc(BLOCK), 1, BLOCK); }

FRAME static void churn(size_t bytes) {
    for (size_t done = 0; done < 4 * BLOCK; done += bytes) free(kept = memset(malloc(bytes), 2, bytes));
}

// If the leak took the very block that was freed last, its pages would not be new.
static void *leak_and_churn(void *unused) {
    name_thread("leaker");
    for (int i = 0; i < 100 * MEGABYTE / BLOCK; i++) leak(), churn(512);
    for (int i = 0; i < 100 * MEGABYTE / BLOCK; i++) leak();
    for (int i = 0; i < 100 * MEGABYTE / BLOCK; i++) churn(BLOCK);
    return unused;
}

// The kernel touches these pages first.
FRAME static void *read_into_new(void *unused) {
    name_thread("reader");
    int zeros = open("/dev/zero", O_RDONLY);
    for (int i = 0; i < 32 * MEGABYTE / BLOCK; i++) CHECK(read(zeros, kept = malloc(BLOCK), BLOCK) == BLOCK);
    return unused;
}

// Only the page cache grows.
FRAME static void *write_file(void *unused) {
    static char block[BLOCK];
    name_thread("writer");
    FILE *file = tmpfile();
    for (int i = 0; i < 32 * MEGABYTE / BLOCK; i++) CHECK(file && write(fileno(file), block, BLOCK) == BLOCK);
    return unused;
}

// It touches one byte in each huge page, and gets small pages if the kernel has no others.
FRAME static void *touch_huge(void *unused) {
    name_thread("huge");
    char *memory = mmap(NULL, 130 * MEGABYTE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    madvise(memory, 130 * MEGABYTE, MADV_HUGEPAGE);
    for (int i = 2; i < 130; i += 2) memory[i * MEGABYTE - 1] = 1;
    return unused;
}

static void measure(const char *name, void *(*entry)(void *)) {
    int64_t before = held("Anonymous:");
    pthread_join(start_thread(entry), NULL);
    report(name, held("Anonymous:") - before);
}

int main(void) {
    await_go();
    measure("leaker", leak_and_churn);
    measure("reader", read_into_new);
    measure("writer", write_file);
    measure("huge", touch_huge);
}
