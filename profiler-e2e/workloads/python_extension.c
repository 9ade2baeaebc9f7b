// The Python module `extension`. It declares the little that it uses of the stable ABI, so one build
// serves every version and needs no headers.
#include "workload.h"

typedef struct object object;

struct method {
    const char *name;
    object *(*function)(object *module, object *argument);
    int flags;
    const char *doc;
};

struct module {
    ssize_t references;
    void *base[4];
    const char *name, *doc;
    ssize_t size;
    struct method *methods;
    void *hooks[4];
};

enum { ONE_ARGUMENT = 8, STABLE_ABI = 3 };

object *PyModule_Create2(struct module *, int);
object *PyObject_CallNoArgs(object *);
object *PyLong_FromLongLong(long long);
long long PyLong_AsLongLong(object *);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *);
int PyGILState_Ensure(void);
void PyGILState_Release(int);

FRAME int64_t native_leaf(int64_t nanoseconds) { return burn(nanoseconds); }

// Computes without the interpreter lock.
FRAME object *native_burn(object *module, object *nanoseconds) {
    int64_t wanted = PyLong_AsLongLong(nanoseconds);
    void *state = PyEval_SaveThread();
    int64_t used = native_leaf(wanted);
    PyEval_RestoreThread(state);
    return PyLong_FromLongLong(used);
}

FRAME object *native_call(object *module, object *function) { return PyObject_CallNoArgs(function); }

// Each call has a thread state of its own, which is freed after it.
FRAME void *native_thread(void *function) {
    name_thread("of-extension");
    for (int i = 0; i < 10; i++) {
        int state = PyGILState_Ensure();
        CHECK(PyObject_CallNoArgs(function));
        PyGILState_Release(state);
    }
    return NULL;
}

FRAME object *native_call_on_thread(object *module, object *function) {
    pthread_t thread;
    void *state = PyEval_SaveThread();
    CHECK(pthread_create(&thread, NULL, native_thread, function) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    PyEval_RestoreThread(state);
    return PyLong_FromLongLong(0);
}

static struct method methods[] = {
    {"burn", native_burn, ONE_ARGUMENT},
    {"call", native_call, ONE_ARGUMENT},
    {"call_on_thread", native_call_on_thread, ONE_ARGUMENT},
    {NULL},
};

static struct module module = {.references = 1, .name = "extension", .size = -1, .methods = methods};

object *PyInit_extension(void) { return PyModule_Create2(&module, STABLE_ABI); }
