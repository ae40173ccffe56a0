/*
 * Decides which of two candidates has the smaller squared error, in any format. As in the tuned
 * formats, an estimate without divisions settles nearly every block. It is built on FMAs.
 */
#ifndef FP4_KERNEL_QUANT_GENERAL_CANDIDATES_H
#define FP4_KERNEL_QUANT_GENERAL_CANDIDATES_H

#include "kernel/quant/general/lanes.h"

/* Follows candidate_error() in kernel/quant/reference/scales.c. */
FP4_NOINLINE vfloat defined_errors(const block_lanes *in, vint scales, const grid_lanes *grid,
                                   const recipe_lanes *r)
{
    const vfloat scale = scale_values(r->format, scales);
    const vfloat inverse = inverse_units(scale, &r->rule);
    vfloat sum = vf_splat(0);

    FP4_ROLLED
    for (size_t first = 0; first < 8; first++) {
        vfloat partial = vf_splat(0);

        FP4_ROLLED
        for (size_t i = first; i < in->size; i += 8)
            partial = vf_add(partial, squared_errors(vf_abs(vf_from_bits(in->x[i])), scale, inverse,
                                                     grid, r->recipe));
        sum = vf_add(sum, partial);
    }
    return sum;
}

FP4_INLINE vint second_wins_exactly(const block_lanes *in, vint first, vint second,
                                    const recipe_lanes *r)
{
    return vf_less(defined_errors(in, second, &r->grids[r->flag != 0], r),
                   defined_errors(in, first, &r->grids[0], r));
}

/* Each candidate's squared distances from its grid. A second grid is always one of integers. */
FP4_INLINE void estimate_errors(vfloat errors[2], const block_lanes *in, const vfloat factors[2],
                                const recipe_lanes *r, bool has_two_grids)
{
    const grid_lanes grids[2] = {r->grids[0], r->grids[has_two_grids]};

    errors[0] = errors[1] = vf_splat(0);
    FP4_ROLLED
    for (size_t first = 0; first < in->size; first += 4) {
        FP4_UNROLL
        for (size_t i = 0; i < 4; i++) {
            FP4_UNROLL
            for (size_t k = 0; k < 2; k++) {
                const vfloat y = vf_mul(vf_abs(vf_from_bits(in->x[first + i])), factors[k]);
                const vfloat size = clamp_to_grid(y, &grids[k]);
                const vfloat distance =
                    vf_sub(y, has_two_grids && k ? round_to_integer(size).value
                                                 : nearest_value(size, &grids[k]));

                errors[k] = vf_mul_add(distance, distance, errors[k]);
            }
        }
    }
}

/*
 * How far the estimated errors must lie apart, in the units of the first candidate's y. Let M be
 * the top of its grid, and y at most 1.125 M. The defined y, the estimated y and the restored value
 * are then below 2.25 M and off by at most 6 x 2^-24 of themselves, so a distance is off by under
 * d = 2^-18 M. For any r, a sum of 16 squares is off by under r times itself plus 16 d^2 (1 + 1/r).
 * Here r is 2^-12 and there are two sums; a further factor of 2 covers the rounding of the sums.
 */
FP4_INLINE vfloat estimate_tolerance(vfloat both_errors, vfloat top)
{
    return vf_mul_add(both_errors, vf_splat(0x1p-11F),
                      vf_mul(vf_mul(top, top), vf_splat(0x1p-18F)));
}

/* The winners of a format with two grids, or of Four Over Six. */
FP4_INLINE rounded choose_between_two_generally(const block_lanes *in, vfloat amax, rounded first,
                                                const recipe_lanes *r)
{
    const vfloat inverse = inverse_units(first.value, &r->rule);
    rounded second = {vi_or(first.code, vi_splat(r->flag)), first.value};
    vfloat second_unit; /* in those of the first */
    vfloat errors[2];

    if (r->flag) {
        second_unit = r->grids[1].step;
        estimate_errors(errors, in, (vfloat[]){inverse, vf_mul(inverse, r->grids[1].stretch)}, r,
                        true);
    } else {
        second = scales_by_reciprocal(amax, FOUR_OVER_SIX, &r->rule);
        second_unit = vf_div(second.value, first.value);
        estimate_errors(errors, in, (vfloat[]){inverse, inverse_units(second.value, &r->rule)}, r,
                        false);
    }
    errors[1] = vf_mul(errors[1], vf_mul(second_unit, second_unit));

    const vfloat difference = vf_sub(errors[0], errors[1]);
    const vfloat tolerance = estimate_tolerance(vf_add(errors[0], errors[1]), r->rule.top);
    const vint is_bounded =
        vi_and(has_moderate_unit(inverse),
               vf_less(vf_mul(amax, inverse), vf_mul(r->rule.top, vf_splat(1.125F))));
    const vint is_settled = vi_and(is_bounded, vf_less(tolerance, vf_abs(difference)));
    /* A block of zeros is a tie, and the estimate does not give it to the second candidate. */
    const vint second_wins = vi_all(vi_or(is_settled, vi_equal(vi_bits(amax), vi_splat(0))))
                                 ? vf_less(tolerance, difference)
                                 : second_wins_exactly(in, first.code, second.code, r);

    return (rounded){vi_select(second_wins, second.code, first.code),
                     vf_select(second_wins, second.value, first.value)};
}

#endif
