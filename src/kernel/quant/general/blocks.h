/*
 * The kernels in this folder serve every format, and read its row as they run. They take a chunk
 * through one stage after another, with what belongs to its blocks in arrays. This file moves such
 * entries between storage, those arrays, and the lanes of the values that they apply to.
 */
#ifndef FP4_KERNEL_QUANT_GENERAL_BLOCKS_H
#define FP4_KERNEL_QUANT_GENERAL_BLOCKS_H

#include "kernel/quant/group.h"

/* The values whose codes, at a byte each, fill a vector. */
#define SPAN_VALUES (4 * LANES)

/* The length of an array by block. A vector may be loaded from its last entry. */
#define PADDED_BLOCKS (CHUNK_BLOCKS + LANES)

/*
 * Gives each lane the entry of its block, where a lane stands for `width` values from `first` on,
 * and a block has 2^shift.
 */
FP4_INLINE vint entries_of_lanes(const void *by_block, size_t first, uint32_t width, uint32_t shift)
{
    const uint8_t *entry = (const uint8_t *)by_block + (first >> shift) * sizeof(uint32_t);

    if (width * LANES <= FP4_MIN_BLOCK_SIZE || (width == 1 && LANES >> shift <= 1))
        return vi_load_splat(entry);
    return vi_permute(vi_load(entry), vi_right(vi_mul(lane_numbers(), vi_splat(width)), shift));
}

FP4_INLINE vfloat factors_of_lanes(const float *by_block, size_t first, uint32_t shift)
{
    return vf_from_bits(entries_of_lanes(by_block, first, 1, shift));
}

/* LANES scales of `bytes` each. Every SIMD backend is little-endian, as scales are. */
FP4_INLINE vint load_scales(const uint8_t *src, size_t bytes)
{
    if (bytes == 1)
        return vi_load_bytes(src);
    return bytes == 2 ? vi_right(vi_bits(vf_load_bf16(src)), 16) : vi_load(src);
}

/* `words` is whole vectors. */
FP4_INLINE void store_scales(uint8_t *dst, const uint32_t *words, size_t blocks, size_t bytes)
{
    uint8_t narrowed[CHUNK_BLOCKS * sizeof(uint16_t) + sizeof(vint)];

    if (bytes == 0)
        return;
    for (size_t i = 0; bytes == 1 && i < blocks; i += LANES)
        vi_store_bytes(narrowed + i, vi_load(words + i));
    for (size_t i = 0; bytes == 2 && i < blocks; i += LANES)
        vi_store(narrowed + 2 * i, vi_narrow(vi_load(words + i), vi_splat(0)));
    memcpy(dst, bytes == sizeof *words ? (const uint8_t *)words : narrowed, blocks * bytes);
}

#endif
