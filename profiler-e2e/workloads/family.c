// Forks without exec. The child burns and forks again; the grandchild burns as an orphan.
#include "workload.h"

FRAME static void as_child(void) { report("child", burn(400 * MILLISECOND)); }

FRAME static void as_grandchild(void) { report("grandchild", burn(400 * MILLISECOND)); }

int main(void) {
    int alive[2];
    char byte;
    await_go();
    CHECK(pipe(alive) == 0);
    pid_t child = fork();
    if (child == 0) {
        as_child();
        if (fork() == 0) as_grandchild();
        return 0;
    }
    await_success(child);
    close(alive[1]);
    CHECK(read(alive[0], &byte, 1) == 0);
}
