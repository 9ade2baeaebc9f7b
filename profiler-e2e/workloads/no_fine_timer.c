// Preloaded, it refuses one process any timer with a period of under 10 ms, as if it had no descriptor left.
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

static long (*real_syscall)(long, ...);

__attribute__((constructor)) static void find_real(void) { real_syscall = dlsym(RTLD_NEXT, "syscall"); }

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    const struct perf_event_attr *event = (const void *)a;
    if (number == SYS_perf_event_open && event->type == PERF_TYPE_SOFTWARE &&
        event->config == PERF_COUNT_SW_CPU_CLOCK && event->sample_period < 10000000) {
        errno = EMFILE;
        return -1;
    }
    return real_syscall(number, a, b, c, d, e, f);
}
