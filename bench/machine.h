/* What the machine can do at best, for the library to be measured against. */
#ifndef BENCH_MACHINE_H
#define BENCH_MACHINE_H

#include <stddef.h>

/* Each reads all of `data`, whose size is a multiple of 512, and does nothing with it. */
void read_one_stream(const void *data, size_t size);
void read_four_streams(const void *data, size_t size);

#define MAX_STREAMS 8

/* The same in 1 to MAX_STREAMS streams. `size` is a multiple of 128 * streams. */
void read_in_streams(const void *data, size_t size, size_t streams);

#endif
