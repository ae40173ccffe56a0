/* Plain memory, so guard pages guard nothing. */
#ifndef TESTS_WASM_SYS_MMAN_H
#define TESTS_WASM_SYS_MMAN_H

#include <stdlib.h>

#define MAP_FAILED               NULL
#define mmap(address, size, ...) calloc(size, 1)
#define munmap(address, size)    (free(address), 0)
#define mprotect(...)            0

/* A real page has 64 KiB, which would only take longer to clear. */
#include <unistd.h>
#define sysconf(name) 64

#endif
