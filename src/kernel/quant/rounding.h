/*
 * Rounds magnitudes to a grid, for every SIMD kernel. The float adder does the rounding, so this
 * needs the default floating-point mode. It follows fp4_nearest_code() in format/grid.h.
 *
 * An anchor is a float whose last place is the grid's step near the magnitude. Adding the two
 * rounds to nearest even, and leaves the count of steps in the low bits of the sum. Anchors are
 * negative, and magnitudes are subtracted from them, because vb_from_low_bytes() wants negative
 * input.
 */
#ifndef FP4_KERNEL_QUANT_ROUNDING_H
#define FP4_KERNEL_QUANT_ROUNDING_H

#include "format/table.h"
#include "kernel/vec/primitives.h"

/* A grid's constants. They fold away where the grid is known at compile time. */
typedef struct grid_lanes {
    vfloat max;
    vfloat least_normal;
    vint dropped_bits;    /* of float32's mantissa */
    vint to_anchor;       /* what the bits of a binade lack to be its anchor */
    vint ties_fall_above; /* see fp4_grid_ties_fall_above() */
    vfloat stretch;       /* from a format's first grid to this one */
    vfloat step;          /* and back */
} grid_lanes;

/* For a type of at most a byte. */
FP4_INLINE grid_lanes lanes_of_type(const fp4_minifloat *type)
{
    const uint32_t dropped = FP4_F32_MANTISSA_BITS - type->mantissa_bits;
    const uint32_t least_normal = fp4_minifloat_min_exponent(type) << FP4_F32_MANTISSA_BITS;
    const uint32_t to_anchor = FP4_F32_SIGN + (dropped << FP4_F32_MANTISSA_BITS);
    /* An even number of steps, which cancels the least anchor's exponent in round_to_grid(). */
    const uint32_t steps = (0 - ((least_normal + to_anchor) >> dropped)) & 0xFFFF;

    return (grid_lanes){.max = vf_splat(fp4_minifloat_decode(type, type->max_code)),
                        .least_normal = vf_splat(fp4_from_bits(least_normal)),
                        .dropped_bits = vi_splat(dropped),
                        .to_anchor = vi_splat(to_anchor + steps),
                        .ties_fall_above = vi_splat(FP4_F32_INF),
                        .stretch = vf_splat(1),
                        .step = vf_splat(1)};
}

FP4_INLINE grid_lanes lanes_of_grid(const fp4_format_row *format, bool second)
{
    const fp4_grid grid = second ? format->second_grid : format->grid;
    grid_lanes lanes = lanes_of_type(fp4_grids[grid].type);

    lanes.ties_fall_above = vi_splat(fp4_grid_ties_fall_above(grid));
    if (second) {
        lanes.stretch = vf_splat(fp4_second_grid_inverse_step(format));
        lanes.step = vf_splat(fp4_second_grid_step(format));
    }
    return lanes;
}

FP4_INLINE vfloat clamp_to_grid(vfloat size, const grid_lanes *grid)
{
    return vf_min_positive(size, grid->max);
}

/* Applies E2M0's rule for ties. On other grids it changes nothing, and may be left out. */
FP4_INLINE vfloat break_ties(vfloat size, const grid_lanes *grid)
{
    const vint below = vi_sub(vi_bits(size), vi_splat(1));

    return vf_from_bits(vi_max(below, vi_min(vi_bits(size), grid->ties_fall_above)));
}

/* The power of two at or below a magnitude, but no less than the least normal value. */
FP4_INLINE vint binade_of(vfloat size, const grid_lanes *grid)
{
    return vi_max(vi_and(vi_bits(size), vi_splat(FP4_F32_INF)), vi_bits(grid->least_normal));
}

typedef struct rounded {
    vint code;
    vfloat value;
} rounded;

/*
 * For a magnitude that needs no saturating. The code is the count of steps plus the codes of the
 * binades below, which follow from the sum's exponent. It is the low half of a negative lane.
 */
FP4_INLINE rounded round_to_grid(vfloat size, const grid_lanes *grid)
{
    const vfloat anchor = vf_from_bits(vi_add(binade_of(size, grid), grid->to_anchor));
    const vfloat sum = vf_sub(anchor, size);

    return (rounded){vi_add(vi_bits(sum), vi_right_each(vi_bits(sum), grid->dropped_bits)),
                     vf_sub(anchor, sum)};
}

/* The same for a grid of integers, which has a single anchor. */
FP4_INLINE rounded round_to_integer(vfloat size)
{
    const vfloat sum = vf_sub(vf_splat(-0x1p23F), size);

    return (rounded){vi_bits(sum), vf_sub(vf_splat(-0x1p23F), sum)};
}

/*
 * The 4-bit grids have so few binades that a table can hold their anchors, each with the codes of
 * the binades below already in its low bits.
 *
 *     |y|       E2M1 step  steps  codes  anchor
 *     [0, 2]    0.5        0-4    0-4    2^22
 *     [2, 4]    1          2-4    4-6    2^23 + 2 steps
 *     [4, 6]    2          2-3    6-7    2^24 + 4 steps
 *
 * Neighbouring anchors agree for a while on both sides of 2 and of 4, so it is enough to pick one
 * by floor(0.45 |y|), which a single FMA computes. For the least |y| that gives -1: the fourth
 * entry.
 */
static const float nibble_anchors[][4] = {
    [FP4_GRID_E2M1] = {-0x1p22F, -(0x1p23F + 2), -(0x1p24F + 8), -0x1p22F},
    [FP4_GRID_INT4] = {-0x1p23F, -0x1p23F, -0x1p23F, -0x1p23F},
};

/* Rounds to the top of either 4-bit grid, and picks the third anchor. */
#define NIBBLE_CLAMP 6.6F

/* The code of round_to_grid() in three instructions instead of six. */
FP4_INLINE vint round_to_nibble(vfloat size, fp4_grid grid)
{
    if (SLOW_FMA) { /* two comparisons pick the anchor instead */
        const float *anchors = nibble_anchors[grid];
        const vint to_second = vi_and(vf_less(vf_splat(2), size),
                                      vi_splat(fp4_to_bits(anchors[1]) - fp4_to_bits(anchors[0])));
        const vint to_third = vi_and(vf_less(vf_splat(4), size),
                                     vi_splat(fp4_to_bits(anchors[2]) - fp4_to_bits(anchors[1])));
        const vint anchor = vi_add(vi_add(vi_bits(vf_splat(anchors[0])), to_second), to_third);

        return vi_bits(vf_sub(vf_from_bits(anchor), size));
    }

    const vint index = vi_bits(vf_fma(size, vf_splat(0.45F), vf_splat(0x1p23F - 0.5F)));

    return vi_bits(vf_sub(vf_look_up_4(nibble_anchors[grid], index), size));
}

/*
 * The value of round_to_grid() in three instructions, by Veltkamp's splitting: taking a multiple of
 * a magnitude away and adding it back keeps only its top bits. Below 1.5 times the least normal
 * value the step stops shrinking, and so the multiple stays. A tie has few bits, so its multiple is
 * an even number of steps and the even code wins; but in E2M0 it may go either way.
 */
FP4_INLINE vfloat nearest_value(vfloat size, const grid_lanes *grid)
{
    const vfloat splitter = vf_from_bits(
        vi_left(vi_add(grid->dropped_bits, vi_splat(FP4_F32_BIAS)), FP4_F32_MANTISSA_BITS));
    const vfloat base = vf_max_positive(size, vf_mul(grid->least_normal, vf_splat(1.5F)));

    return vf_mul_add(base, splitter, vf_mul_sub(base, splitter, size));
}

#endif
