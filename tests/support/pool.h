/* A caller's thread pool. */
#ifndef TESTS_POOL_H
#define TESTS_POOL_H

#include <fp4/fp4.h>

/* They take tasks last first, and count them into *tasks. The new one inherits the host's mode. */
fp4_parallel_for two_threads(size_t *tasks);

#endif
