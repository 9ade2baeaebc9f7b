// loader MAPPINGS FIRST SECOND: maps its own file that many times, then loads, runs and unloads
// two plugins in turn. The second usually lands where the first was.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "workload.h"

INLINE int64_t use(const char *path) {
    void *plugin = dlopen(path, RTLD_NOW);
    CHECK(plugin != NULL);
    int64_t burned = ((int64_t(*)(void))dlsym(plugin, "run_plugin"))();
    CHECK(dlclose(plugin) == 0);
    return burned;
}

FRAME static int64_t use_first(const char *path) { return use(path); }

FRAME static int64_t use_second(const char *path) { return use(path); }

int main(int, char **argv) {
    int file = open("/proc/self/exe", O_RDONLY);
    for (int count = atoi(argv[1]); count > 0; count--) {
        CHECK(mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) != MAP_FAILED);
    }
    await_go();
    report("first", use_first(argv[2]));
    report("second", use_second(argv[3]));
}
