/* What the benchmarks share. */
#ifndef BENCH_SUPPORT_H
#define BENCH_SUPPORT_H

#include <fp4/fp4.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Cycling through this much defeats any cache. */
#define BEYOND_CACHE_BYTES ((size_t)256 << 20)

size_t copies_beyond_cache(size_t bytes_each);

double now_in_seconds(void);

_Noreturn void fail(const char *cause);

/* These three exit on failure. */
void check(fp4_status status);
void *allocate(size_t size); /* from malloc, as a user's would be, with every page touched */
void *allocate_aligned(size_t size); /* the same, at the start of a cache line */

/* By truncation, which is as good as rounding for test data. */
uint16_t to_half(float value, fp4_dtype dtype);

/* N(0, 1), repeating every 2^16 values. */
void fill_gaussian(void *dst, fp4_dtype dtype, size_t count);

/* OpenMP's threads; for one thread, none. */
fp4_parallel_for thread_pool(int *threads);

/* Takes the backend to time from the arguments, and prints it with the CPU and the compiler. */
void start_benchmark(int argc, char **argv);
fp4_backend chosen_backend(void);
void choose_backend(fp4_backend other);
fp4_backend backend_named(const char *name); /* FP4_BACKEND_AUTO if no backend has that name */

/* With that backend and a workspace. FP4_ACT_QUANTIZED is to `format`. */
fp4_matmul_options matmul_options(fp4_activation_kind activations, fp4_format format);

#endif
