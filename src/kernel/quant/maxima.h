/*
 * The largest magnitude of each block. It is built on integer maxima of the values as they are
 * stored, and on a transposition that leaves each block's result in a lane of its own.
 */
#ifndef FP4_KERNEL_QUANT_MAXIMA_H
#define FP4_KERNEL_QUANT_MAXIMA_H

#include "kernel/quant/arrays.h"

/* The kernels that read a format as they run take each stage over this many values at a time. */
#define CHUNK_VALUES ((size_t)2048)
#define CHUNK_BLOCKS (CHUNK_VALUES / FP4_MIN_BLOCK_SIZE) /* at most */

/* NOLINTNEXTLINE(misc-redundant-expression): they are equal only for some backends */
_Static_assert(CHUNK_VALUES % (LANES * FP4_MAX_BLOCK_SIZE) == 0, "a chunk is whole groups");

/* For LANES blocks that are too short to be compared as they are stored. */
FP4_INLINE vfloat widened_maxima(const uint8_t *src, size_t size, fp4_dtype dtype)
{
    vint partial[LANES];

    FP4_UNROLL
    for (size_t i = 0; i < size; i++)
        partial[i] = vi_magnitude(vf_load_as(src, i * LANES, dtype));
#ifdef WIDE_VECTORS
    return vf_from_bits(vi_fold_each_half(partial, FOLD_MAX));
#else
    return vf_from_bits(vi_fold_each(partial, FOLD_MAX));
#endif
}

/* For LANES blocks of a constant size. */
FP4_INLINE vfloat group_maxima(const uint8_t *src, size_t size, fp4_dtype dtype)
{
    const size_t bytes = size * fp4_dtype_size(dtype);
    vint partial[LANES];

    if (bytes < sizeof(vint) && size == FP4_MIN_BLOCK_SIZE)
        return widened_maxima(src, size, dtype);
#ifdef WIDE_VECTORS
    if (bytes < sizeof(vint)) {
        FP4_UNROLL
        for (size_t i = 0; i < LANES / 2; i++)
            partial[i] = magnitudes(vi_load(src + i * sizeof(vint)), dtype);
        return vf_from_bits(widen_larger_half(vi_fold_each_half(partial, FOLD_MAX_HALVES), dtype));
    }
#endif
    FP4_UNROLL
    for (size_t block = 0; block < LANES; block++, src += bytes) {
        partial[block] = magnitudes(vi_load(src), dtype);
        FP4_UNROLL
        for (size_t at = sizeof(vint); at < bytes; at += sizeof(vint))
            partial[block] = larger(partial[block], magnitudes(vi_load(src + at), dtype), dtype);
    }
    if (dtype == FP4_F32)
        return vf_from_bits(vi_fold_each(partial, FOLD_MAX));
    return vf_from_bits(widen_larger_half(vi_fold_each(partial, FOLD_MAX_HALVES), dtype));
}

FP4_INLINE void maxima_of_groups_in(uint32_t *maxima, const uint8_t *src, size_t groups,
                                    size_t size, fp4_dtype dtype)
{
    FP4_ROLLED
    for (size_t g = 0; g < groups; g++, src += LANES * size * fp4_dtype_size(dtype))
        vf_store(maxima + g * LANES, size == 8    ? group_maxima(src, 8, dtype)
                                     : size == 16 ? group_maxima(src, 16, dtype)
                                                  : group_maxima(src, 32, dtype));
}

FP4_NOINLINE void maxima_of_groups(uint32_t *maxima, const uint8_t *src, size_t groups, size_t size,
                                   fp4_dtype dtype)
{
    if (dtype == FP4_F32)
        maxima_of_groups_in(maxima, src, groups, size, FP4_F32);
    else if (dtype == FP4_BF16)
        maxima_of_groups_in(maxima, src, groups, size, FP4_BF16);
    else
        maxima_of_groups_in(maxima, src, groups, size, FP4_F16);
}

/* Turns the maxima of `count` quarters into those of their blocks. */
FP4_INLINE void join_quarters(uint32_t *maxima, size_t count)
{
    for (size_t i = count; i % (4 * LANES) != 0; i += LANES)
        vi_store(maxima + i, vi_splat(0));
    for (size_t i = 0; i < count; i += 4 * LANES) {
        vint quarters[4];

        vi_load_columns(quarters, (const uint8_t *)(maxima + i), 4 * sizeof *maxima);
        vi_store(maxima + i / 4,
                 vi_max(vi_max(quarters[0], quarters[1]), vi_max(quarters[2], quarters[3])));
    }
}

/* For at most a chunk. Zeros fill the last vector of maxima. */
FP4_NOINLINE void find_maxima(uint32_t maxima[CHUNK_BLOCKS], const uint8_t *src, fp4_dtype dtype,
                              size_t count, size_t block_size)
{
    const size_t size = fp4_min_size(block_size, FP4_MAX_TUNED_BLOCK);
    const size_t group_bytes = LANES * size * fp4_dtype_size(dtype);
    const size_t left = count * fp4_dtype_size(dtype) & (group_bytes - 1);
    size_t groups = count >> fp4_log2(LANES * size);

    maxima_of_groups(maxima, src, groups, size, dtype);
    if (left > 0) {
        uint8_t padded[LANES * FP4_MAX_TUNED_BLOCK * sizeof(float)];

        memcpy(padded, src + groups * group_bytes, left);
        memset(padded + left, 0, group_bytes - left);
        maxima_of_groups(maxima + groups++ * LANES, padded, 1, size, dtype);
    }
    if (block_size > size)
        join_quarters(maxima, groups * LANES);
}

static void simd_block_amax(uint32_t *maxima, const uint8_t *src, fp4_dtype dtype, size_t count,
                            size_t block_size)
{
    uint32_t found[CHUNK_BLOCKS];

    for (size_t start = 0; start < count; start += CHUNK_VALUES) {
        const size_t values = fp4_min_size(CHUNK_VALUES, count - start);
        const size_t blocks = fp4_divide_up(values, block_size);

        find_maxima(found, src + start * fp4_dtype_size(dtype), dtype, values, block_size);
        for (size_t i = 0; i < blocks; i++)
            maxima[i] = fp4_max_u32(maxima[i], found[i]);
        maxima += blocks;
    }
}

#endif
