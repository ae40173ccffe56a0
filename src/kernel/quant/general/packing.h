/*
 * Between codes of a byte each and streams of 3, 4 or 6 bits. vb_join_bits() makes one field of
 * the four codes of a lane; a byte shuffle and a lane permutation then close the gaps between
 * fields.
 */
#ifndef FP4_KERNEL_QUANT_GENERAL_PACKING_H
#define FP4_KERNEL_QUANT_GENERAL_PACKING_H

#include "kernel/quant/general/blocks.h"

/* Lane i is i * `step` + i / `period` * `jump`, within the vector. */
FP4_INLINE vint lane_pattern(size_t step, size_t period, size_t jump)
{
    uint32_t lanes[LANES];

    FP4_UNROLL
    for (size_t i = 0; i < LANES; i++)
        lanes[i] = (uint32_t)((i * step + i / period * jump) % LANES);
    return vi_load(lanes);
}

/* The packed codes are the first LANES * bits / 2 bytes. */
FP4_INLINE vint pack_vector(vint codes, uint32_t bits)
{
    static const uint8_t low_pairs[16] = {0, 1, 4, 5, 8, 9, 12, 13};
    static const uint8_t low_triples[16] = {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14};
    vint fields = vb_join_bits(codes, bits);

    if (bits == 4)
        return vi_permute(vb_look_up(fields, vb_repeat(low_pairs)), lane_pattern(1, 2, 2));
    if (bits == 3) { /* It takes two lanes to make whole bytes. */
        const vint next = vi_bits(vf_swap(vf_from_bits(fields), 1));
        fields = vi_permute(vi_or(fields, vi_left(next, 12)), lane_pattern(2, 1, 0));
    }
    return vi_permute(vb_look_up(fields, vb_repeat(low_triples)), lane_pattern(1, 3, 1));
}

FP4_INLINE void pack_codes_of(uint8_t *dst, size_t bytes, uint8_t *codes, uint32_t bits)
{
    const size_t step = SPAN_VALUES / 8 * bits;
    size_t done = 0;

    for (; done + sizeof(vint) <= bytes; done += step, codes += SPAN_VALUES)
        vi_store(dst + done, pack_vector(vi_load(codes), bits));
    /* A store is longer than what it packs, so the last few are done in place. */
    FP4_ROLLED
    for (size_t i = 0; done + i * step < bytes; i++)
        vi_store(codes + i * step, pack_vector(vi_load(codes + i * SPAN_VALUES), bits));
    memcpy(dst + done, codes, bytes - done);
}

/* Writes just `bytes`. It reads whole vectors of `codes`, and overwrites some. */
FP4_NOINLINE void pack_codes(uint8_t *dst, size_t bytes, uint8_t *codes, size_t bits)
{
    if (bits == 3)
        pack_codes_of(dst, bytes, codes, 3);
    else if (bits == 4)
        pack_codes_of(dst, bytes, codes, 4);
    else if (bits == 6)
        pack_codes_of(dst, bytes, codes, 6);
    else
        memcpy(dst, codes, bytes);
}

/*
 * Keeps `lower_part`, and moves as many bits from just above it up by `gap`, to `distance` from it.
 */
FP4_INLINE vint open_gap(vint a, uint32_t lower_part, uint32_t gap, uint32_t distance)
{
    return vi_or(vi_and(a, vi_splat(lower_part)),
                 vi_and(vi_left(a, gap), vi_splat(lower_part << distance)));
}

FP4_INLINE vint unpack_vector(vint packed, uint32_t bits)
{
    uint32_t words[LANES];  /* that each set of 16 bytes needs */
    uint32_t bytes[LANES];  /* that each lane needs of those */
    uint32_t shifts[LANES]; /* to its first code */

    FP4_UNROLL
    for (uint32_t i = 0; i < LANES; i++) {
        const uint32_t first_word = i / 4 * bits / 2;

        words[i] = first_word + i % 4;
        bytes[i] = (i * bits / 2 - 4 * first_word) * 0x01010101 + 0x03020100;
        shifts[i] = i * bits % 2 * 4;
    }

    vint fields = vb_look_up(vi_permute(packed, vi_load(words)), vi_load(bytes));
    if (bits == 3)
        fields = vi_right_each(fields, vi_load(shifts));

    const vint pairs = open_gap(fields, (1U << 2 * bits) - 1, 16 - 2 * bits, 16);
    return open_gap(pairs, ((1U << bits) - 1) * 0x00010001, 8 - bits, 8);
}

FP4_INLINE void unpack_codes_of(uint8_t *codes, const uint8_t *packed, size_t count, uint32_t bits,
                                uint32_t shift)
{
    for (size_t i = 0; i < count; i += SPAN_VALUES, packed += SPAN_VALUES / 8 * bits)
        vi_store(codes + i, vi_left(unpack_vector(vi_load(packed), bits), shift));
}

/* Each code is shifted up within its byte. It writes whole vectors, and reads up to one too far. */
FP4_NOINLINE void unpack_codes(uint8_t *codes, const uint8_t *packed, size_t count, size_t bits,
                               uint32_t shift)
{
    if (bits == 3)
        unpack_codes_of(codes, packed, count, 3, shift);
    else if (bits == 4)
        unpack_codes_of(codes, packed, count, 4, shift);
    else
        unpack_codes_of(codes, packed, count, 6, shift);
}

#endif
