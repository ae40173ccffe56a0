#include "machine.h"

#include <stdint.h>
#include <string.h>

#ifdef __AVX512F__
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef uint64_t vector __attribute__((vector_size(VECTOR_BYTES)));

__attribute__((always_inline)) static inline void read_streams(const char *data, size_t size,
                                                               size_t streams)
{
    const size_t length = size / streams;
    vector sums[2] = {{0}, {0}};

    for (size_t at = 0; at < length; at += sizeof sums) {
        for (size_t i = 0; i < 2 * streams; i++) {
            vector next;
            memcpy(&next, data + i / 2 * length + at + i % 2 * sizeof next, sizeof next);
            sums[i % 2] ^= next;
        }
    }
    __asm__ volatile("" : : "m"(sums));
}

void read_one_stream(const void *data, size_t size)
{
    read_streams(data, size, 1);
}

void read_four_streams(const void *data, size_t size)
{
    read_streams(data, size, 4);
}

void read_in_streams(const void *data, size_t size, size_t streams)
{
    /* A constant number of streams lets the compiler unroll the loop over them. */
#pragma GCC unroll 8
    for (size_t count = 1; count <= MAX_STREAMS; count++)
        if (count == streams)
            read_streams(data, size, count);
}
