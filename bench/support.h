/* What the benchmarks share. */
#ifndef BENCH_SUPPORT_H
#define BENCH_SUPPORT_H

#include <fp4/fp4.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Cycling through this much defeats any cache. */
#define BEYOND_CACHE_BYTES ((size_t)256 << 20)

double now_in_seconds(void);

/* These two exit on failure. */
void check(fp4_status status);
void *allocate(size_t size); /* from malloc, as a user's would be, with every page touched */

/* N(0, 1), repeating every 2^16 values. */
void fill_gaussian(void *dst, fp4_dtype dtype, size_t count);

/* OpenMP's threads; for one thread, none. */
fp4_parallel_for thread_pool(int *threads);

/* One line: the CPU, the compiler and the backend. */
void print_setting(void);

#endif
