// embedder LIBPYTHON ARGUMENTS...: is Python, by way of its shared library.
#include <dlfcn.h>

#include "workload.h"

int main(int count, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
    CHECK(library);
    int (*python)(int, char **) = dlsym(library, "Py_BytesMain");
    CHECK(python);
    // Python looks for its modules from the path that it is given as its own.
    return python(count - 1, arguments + 1);
}
