// Burns in signal handlers: one raised by a call, and one that interrupts a loop at any
// instruction and runs on a stack of its own.
#include <signal.h>

#include "workload.h"

static volatile int64_t burned;

FRAME static void on_raise(int) { burned = burn(400 * MILLISECOND); }

FRAME static void on_alarm(int) { burned = burn(400 * MILLISECOND); }

FRAME static void raise_signal(void) {
    signal(SIGUSR1, on_raise);
    raise(SIGUSR1);
}

FRAME static void be_interrupted(void) {
    static char memory[256 * 1024];
    stack_t stack = {.ss_sp = memory, .ss_size = sizeof memory};
    struct sigaction action = {.sa_handler = on_alarm, .sa_flags = SA_ONSTACK};
    CHECK(sigaltstack(&stack, NULL) == 0 && sigaction(SIGALRM, &action, NULL) == 0);
    burned = 0;
    ualarm(20000, 0);
    while (!burned) {}
}

int main(void) {
    await_go();
    raise_signal();
    report("on_raise", burned);
    be_interrupted();
    report("on_alarm", burned);
}
