/* The caller's unquantized values, as kernels are to see them: rotated, if that was asked for. */
#ifndef FP4_QUANT_SOURCE_H
#define FP4_QUANT_SOURCE_H

#include "kernel/kernels.h"
#include "quant/runs.h"

/* What is read at a time, onto the stack. It is whole blocks, 2-D blocks and rotations. */
#define FP4_CHUNK_VALUES ((size_t)1024)

typedef struct fp4_source {
    const uint8_t *values;
    size_t rows;
    size_t cols;
    fp4_float_layout layout;
    const fp4_kernels *kernels;
    fp4_parallel_for parallel_for;
    fp4_hadamard hadamard; /* with no points, if there is no rotation */
} fp4_source;

/* It takes the stride, the rotation, the backend and the threads from the options. */
fp4_status fp4_source_init(fp4_source *src, const void *values, fp4_dtype dtype, size_t rows,
                           size_t cols, const fp4_quantize_options *options);

fp4_status fp4_check_rotation(fp4_rotation rotation, size_t cols);
void fp4_fill_hadamard(fp4_hadamard *hadamard, fp4_rotation rotation);

/* Before any rotation. */
static inline const uint8_t *fp4_source_at(const fp4_source *src, size_t row, size_t col)
{
    return src->values + fp4_float_offset(&src->layout, row, col);
}

typedef struct fp4_values {
    const uint8_t *data;
    fp4_dtype dtype;
} fp4_values;

/*
 * These three expect the default floating-point mode. The first leaves the values where they are,
 * unless they are to be rotated; then it uses `room`. The maximum is as kernels give it.
 */
fp4_values fp4_source_values(const fp4_source *src, fp4_run run, float *room);
void fp4_source_read(float *dst, const fp4_source *src, fp4_run run);
uint32_t fp4_source_amax(const fp4_source *src, fp4_run run);

/* The largest magnitude of all, on the caller's threads. */
fp4_status fp4_source_measure(float *amax, const fp4_source *src);

/* SplitMix64's mixing of one number, by Steele, Lea and Flood. */
static inline uint64_t fp4_scramble(uint64_t seed, uint64_t index)
{
    uint64_t z = seed + (index + 1) * 0x9E3779B97F4A7C15U;

    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9U;
    z = (z ^ z >> 27) * 0x94D049BB133111EBU;
    return z ^ z >> 31;
}

#endif
