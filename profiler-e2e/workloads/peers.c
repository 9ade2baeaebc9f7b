// Threads that wait on sockets of loopback, each in the way that it is named for. They get nothing until the workload
// goes on, and then a byte every 30 ms. "many" asks a hundred addresses in turn. It logs the port.
#include <arpa/inet.h>
#include <poll.h>
#include <sys/epoll.h>

#include "workload.h"

enum { ACCEPTED, OUTGOING, POLLING, EPOLLING, TWO_SOCKETS, LISTENING, KINDS };
static const char *const NAMES[] = {"accepted", "outgoing", "polling", "epolling", "two sockets", "listening"};

static struct sockaddr_in address = {.sin_family = AF_INET};
static int listener, own[KINDS], other[KINDS];

static void *wait_on(void *argument) {
    int kind = (intptr_t)argument, instance = epoll_create1(0), ends[2];
    char byte;
    name_thread(NAMES[kind]);
    CHECK(pipe(ends) == 0 && epoll_ctl(instance, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN}) == 0);
    epoll_ctl(instance, EPOLL_CTL_ADD, own[kind], &(struct epoll_event){EPOLLIN});
    struct pollfd watched[] = {{ends[0], POLLIN}, {own[kind], POLLIN}, {other[ACCEPTED], POLLIN}};
    for (;;) {
        if (kind == LISTENING) accept(listener, NULL, NULL);
        if (kind == POLLING || kind == TWO_SOCKETS) poll(watched, kind == POLLING ? 2 : 3, -1);
        if (kind == EPOLLING) epoll_wait(instance, &(struct epoll_event){0}, 1, -1);
        CHECK((kind == ACCEPTED ? read(own[kind], &byte, 1) : recv(own[kind], &byte, 1, 0)) == 1);
    }
}

static void *ask_many(void *) {
    name_thread("many");
    for (int host = 0;; host = (host + 1) % 100) {
        struct sockaddr_in silent = {AF_INET, address.sin_port, {htonl(INADDR_LOOPBACK + 256 + host)}};
        int asking = socket(AF_INET, SOCK_DGRAM, 0);
        CHECK(connect(asking, (struct sockaddr *)&silent, sizeof silent) == 0);
        poll(&(struct pollfd){asking, POLLIN}, 1, 10);
        close(asking);
    }
}

int main(void) {
    socklen_t size = sizeof address;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 8) == 0);
    CHECK(getsockname(listener, (struct sockaddr *)&address, &size) == 0);
    for (intptr_t kind = 0; kind < KINDS; kind++) {
        int outgoing = socket(AF_INET, SOCK_STREAM, 0), accepted;
        CHECK(connect(outgoing, (struct sockaddr *)&address, size) == 0 && (accepted = accept(listener, NULL, NULL)) >= 0);
        own[kind] = kind == ACCEPTED ? accepted : outgoing, other[kind] = kind == ACCEPTED ? outgoing : accepted;
        CHECK(pthread_create(&(pthread_t){0}, NULL, wait_on, (void *)kind) == 0);
    }
    dprintf(STDERR_FILENO, "%d", ntohs(address.sin_port));
    await_go();
    start_thread(ask_many);
    for (;;) {
        nap(30 * MILLISECOND);
        for (int kind = 0; kind < LISTENING; kind++) CHECK(write(other[kind], "", 1) == 1);
    }
}
