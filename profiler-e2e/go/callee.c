//go:build cgo

// It is built without frame pointers.
#include <unistd.h>

#include "_cgo_export.h"

static volatile unsigned long c_sink;

void c_compute(void) {
    for (int i = 0; i < 2000000; i++) c_sink++;
}

void c_call_back(void) {
    calledBack();
    c_sink++;
}

void c_sleep(void) {
    usleep(300000);
    c_sink++;
}
