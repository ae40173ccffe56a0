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

/*
 * What the values need of their blocks is repeated for every octet, which is the shortest block.
 * The loops over values then know nothing of the block size. A vector may be loaded from the last
 * entry of such an array.
 */
#define OCTET          FP4_MIN_BLOCK_SIZE
#define OCTETS(values) ((values) / OCTET + LANES)

/* For the group that starts at `block`, where a block has 2^shift values. */
FP4_INLINE void repeat_by_octet(void *by_octet, size_t block, vint entries, uint32_t shift)
{
    const uint32_t repeats = shift - fp4_log2(OCTET);
    uint8_t *dst = (uint8_t *)by_octet + (block << repeats) * sizeof(uint32_t);
    const size_t vectors = (size_t)1 << repeats;
    vint octets = lane_numbers();

    FP4_ROLLED
    for (size_t i = 0; i < vectors; i++, octets = vi_add(octets, vi_splat(LANES)))
        vi_store(dst + i * sizeof(vint), vi_permute(entries, vi_right(octets, repeats)));
}

/*
 * Gives each lane the entry of its octet. A lane stands for `width` values, from `offset` on in the
 * span that starts at value `first`. The last two are constants.
 */
FP4_INLINE vint entries_of_lanes(const void *by_octet, size_t first, size_t offset, size_t width)
{
    const uint8_t *entries = (const uint8_t *)by_octet + first / OCTET * sizeof(uint32_t);
    uint32_t octets[LANES];

    if (width * LANES <= OCTET)
        return vi_load_splat(entries + offset / OCTET * sizeof(uint32_t));
    FP4_UNROLL
    for (size_t lane = 0; lane < LANES; lane++)
        octets[lane] = (uint32_t)((offset + lane * width) / OCTET);
    return vi_permute(vi_load(entries), vi_load(octets));
}

/* Whether a vector of values holds more than one block. */
FP4_INLINE bool straddles_blocks(const fp4_format_row *format)
{
    /* NOLINTNEXTLINE(misc-redundant-expression): they are equal only for some backends */
    return LANES > OCTET && format->info.block_size < LANES;
}

/* For the index-th vector of that span. Unless it may straddle blocks, a broadcast will do. */
FP4_INLINE vfloat factors_of_lanes(const float *by_octet, size_t first, size_t index,
                                   bool may_straddle)
{
    if (may_straddle)
        return vf_from_bits(entries_of_lanes(by_octet, first, index * LANES, 1));
    return vf_splat(by_octet[first / OCTET + index * LANES / OCTET]);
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

    for (size_t i = 0; bytes == 1 && i < blocks; i += LANES)
        vi_store_bytes(narrowed + i, vi_load(words + i));
    for (size_t i = 0; bytes == 2 && i < blocks; i += LANES)
        vi_store(narrowed + 2 * i, vi_narrow(vi_load(words + i), vi_splat(0)));
    memcpy(dst, bytes == sizeof *words ? (const uint8_t *)words : narrowed, blocks * bytes);
}

#endif
