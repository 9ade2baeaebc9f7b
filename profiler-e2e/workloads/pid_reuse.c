// pid_reuse FIRST SECOND: runs two burn programs, one after the other, under the same PID.
#include <linux/sched.h>
#include <signal.h>
#include <sys/syscall.h>

#include "workload.h"

static void run(pid_t child, const char *program) {
    CHECK(child >= 0);
    if (child == 0) CHECK(execl(program, program, "400", NULL) == 0);
    await_success(child);
}

int main(int, char **argv) {
    pid_t pid = fork();
    run(pid, argv[1]);
    struct clone_args same = {.exit_signal = SIGCHLD, .set_tid = (uintptr_t)&pid, .set_tid_size = 1};
    run(syscall(SYS_clone3, &same, sizeof same), argv[2]);
}
