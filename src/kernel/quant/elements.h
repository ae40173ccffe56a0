/*
 * Rounds a group's values to 4-bit codes, under scales that are already chosen, and packs them two
 * to a byte in memory order. It is specialised by a variant, and built on round_to_grid() and on
 * saturating packs.
 */
#ifndef FP4_KERNEL_QUANT_ELEMENTS_H
#define FP4_KERNEL_QUANT_ELEMENTS_H

#include "kernel/quant/group.h"
#include "kernel/quant/rounding.h"

/* The vectors of values whose codes fill one vector. */
#define PACK_VECTORS 8

typedef struct group {
    const uint8_t *values;
    const candidate *scales;
    bool is_routine; /* a constant: see is_routine() */
} group;

/* Whether a group can do without clamps and true divisions, as nearly all can. */
FP4_INLINE bool is_routine(const candidate *scales, vfloat amax, variant v)
{
    /* Under the floor rule, saturating is common. */
    if (v.method == FP4_METHOD_POWER_OF_TWO)
        return false;
    if (v.method != FP4_METHOD_DIVISION)
        return vi_all(stays_on_grid(scales, amax, v));

    /* From 2 up, a quotient can underflow and lose its sign where the product does not. */
    const vint keeps_signs = vf_less(vf_splat(-2), vf_load(scales->divisors));
    return vi_all(vi_and(stays_on_grid(scales, amax, v), keeps_signs));
}

FP4_INLINE vint round_magnitude(vfloat y, fp4_grid grid, bool may_saturate)
{
    return round_to_nibble(
        may_saturate ? vf_min_positive(vf_abs(y), vf_splat(NIBBLE_CLAMP)) : vf_abs(y), grid);
}

/* The same on whichever grid the block takes, by indexing: a branch would be a coin toss. */
FP4_INLINE vint round_on_either_grid(vfloat y, uint32_t scale_byte, bool may_saturate, variant v)
{
    const uint32_t second = scale_byte / fp4_second_grid_flag(v.format);
    const float stretches[] = {1, fp4_second_grid_inverse_step(v.format)};
    const uint32_t grid = v.format->grid + second * (v.format->second_grid - v.format->grid);

    return round_magnitude(vf_mul(y, vf_splat(stretches[second])), (fp4_grid)grid, may_saturate);
}

/*
 * -y for the index-th vector of a group.
 *
 * With a fast FMA, a routine group is not divided. With its correction a factor has 48 bits, and
 * the product is so near the quotient that both round to the same side of every tie in E2M1:
 * tests/test_quotients.c tries each divisor there is.
 */
FP4_INLINE vfloat scale_vector(group in, size_t index, variant v)
{
    const size_t block = index * LANES / block_size_of(v);
    const vfloat x = load_values(in.values, index * LANES, v);
    const vfloat factor = vf_splat(in.scales->factors[block]);

    if (v.method != FP4_METHOD_DIVISION)
        return vf_mul(x, factor);
    if (in.is_routine && !SLOW_FMA)
        return vf_fma(x, factor, vf_mul(x, vf_splat(in.scales->corrections[block])));
    return vf_div(x, vf_splat(in.scales->divisors[block]));
}

/* What to_bytes() needs of a vector: -y as an integer, or the code of its magnitude. */
FP4_INLINE vint round_vector(vfloat minus_y, group in, size_t index, variant v)
{
    const uint32_t scale_byte = in.scales->bytes[index * LANES / block_size_of(v)];

    /* Overflow converts to the least integer, so the lower clamp can wait until after packing. */
    if (v.format->grid == FP4_GRID_INT4)
        return vi_from_float(
            in.is_routine ? minus_y : vf_min(minus_y, vf_splat(fp4_grid_max(FP4_GRID_INT4))));
    if (has_second_grid(v))
        return round_on_either_grid(minus_y, scale_byte, !in.is_routine, v);
    return round_magnitude(minus_y, v.format->grid, !in.is_routine);
}

/*
 * The codes of four vectors, a byte each.
 *
 * Working on -y turns y < 0 into "the bits are a positive integer". That survives packing, so one
 * comparison serves all four. MX copies the sign of zero too, which is "not a negative integer".
 */
FP4_INLINE vint to_bytes(const vint rounded_vectors[4], const vint minus_y[4], variant v)
{
    if (v.format->grid == FP4_GRID_INT4) {
        const vint least = vb_splat((int8_t)-fp4_grid_max(FP4_GRID_INT4));
        const vint negated = vb_max(vb_from_ints(rounded_vectors), least);
        return vi_and(vb_sub(vb_splat(0), negated), vb_splat(0xF));
    }

    const vint negative =
        vb_greater(vb_from_ints(minus_y), vb_splat(v.method == FP4_METHOD_POWER_OF_TWO ? -1 : 0));
    return vi_or(vb_from_low_bytes(rounded_vectors), vi_and(negative, vb_splat(8)));
}

/* Turns sign-and-magnitude nibbles into two's complement, in the lanes of `mask`. */
FP4_INLINE vint to_twos_complement(vint nibbles, vint mask)
{
    const vint eights = vi_and(nibbles, vi_and(mask, vi_splat(0x88888888)));
    const vint ones = vi_right(eights, 3);
    const vint fifteens = vi_or(eights, vi_sub(eights, ones));

    /* 8 + m becomes 7 - m, then 8 - m with no carry out, then 16 - m; or 0 for m = 0. */
    return vi_xor(vi_add(vi_xor(nibbles, fifteens), ones), eights);
}

/* For each lane of the codes packed from vector `first` on, the block that it belongs to. */
FP4_INLINE vint blocks_of_lanes(size_t first, variant v)
{
    uint32_t blocks[LANES];

    FP4_UNROLL
    for (size_t lane = 0; lane < LANES; lane++)
        blocks[lane] = (uint32_t)((first * LANES + 8 * lane) / block_size_of(v));
    return vi_load(blocks);
}

/* The packed codes of PACK_VECTORS vectors from `first` on. */
FP4_INLINE vint to_nibbles(const vint bytes[2], size_t first, const candidate *scales, variant v)
{
    const vint nibbles = vb_to_nibbles(bytes[0], bytes[1]);

    if (v.format->second_grid != FP4_GRID_INT4)
        return nibbles;

    const vint second =
        vi_greater(vi_load(scales->bytes), vi_splat(fp4_second_grid_flag(v.format) - 1));
    return to_twos_complement(nibbles, vi_permute(second, blocks_of_lanes(first, v)));
}

/*
 * Scaling runs a few vectors ahead of rounding, so that the steps which wait for it do not
 * fill the CPU's scheduler. Left to itself, a compiler reorders this until registers spill.
 */
#define LEAD_VECTORS 4

FP4_INLINE void round_elements(uint8_t *codes, group in, variant v)
{
    const size_t vectors = block_size_of(v); /* LANES blocks, LANES values to a vector */
    vint minus_y[FP4_MAX_TUNED_BLOCK];
    vint rounded_vectors[4];
    vint bytes[2];

    FP4_UNROLL
    for (size_t i = 0; i < LEAD_VECTORS; i++)
        minus_y[i] = vi_in_order(vi_bits(scale_vector(in, i, v)));
    FP4_UNROLL
    for (size_t i = 0; i < vectors; i++) {
        const size_t difference = i + LEAD_VECTORS;

        if (difference < vectors)
            minus_y[difference] = vi_in_order(vi_bits(scale_vector(in, difference, v)));
        rounded_vectors[i % 4] = vi_in_order(round_vector(vf_from_bits(minus_y[i]), in, i, v));
        if (i % 4 == 3)
            bytes[i / 4 % 2] = vi_in_order(to_bytes(rounded_vectors, &minus_y[i - 3], v));
        if (i % PACK_VECTORS == PACK_VECTORS - 1)
            vi_store(codes + i / PACK_VECTORS * sizeof(vint),
                     to_nibbles(bytes, i + 1 - PACK_VECTORS, in.scales, v));
    }
}

FP4_INLINE void round_group(uint8_t *codes, const uint8_t *src, const candidate *scales,
                            vfloat amax, variant v)
{
    if (is_routine(scales, amax, v))
        round_elements(codes, (group){src, scales, true}, v);
    else
        round_elements(codes, (group){src, scales, false}, v);
}

#endif
