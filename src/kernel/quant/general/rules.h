/* The scale rules. Each function follows its namesake in kernel/quant/reference/scales.c. */
#ifndef FP4_KERNEL_QUANT_GENERAL_RULES_H
#define FP4_KERNEL_QUANT_GENERAL_RULES_H

#include "kernel/quant/general/lanes.h"

FP4_SHARED vint encode_scales(const fp4_minifloat *type, vfloat scales, fp4_rounding rounding)
{
    const vint codes =
        minifloat_round(type, vi_bits(scales), rounding == FP4_ROUND_NEAREST, vi_splat(UINT32_MAX));

    return vi_min(codes, vi_splat(type->max_code));
}

FP4_INLINE vint power_of_two_scales(vfloat amax, const recipe_lanes *r)
{
    const fp4_scale_rule rule = r->recipe->rule;
    const fp4_grid grid = r->format->grid;
    const vint may_step = vi_greater(vi_splat(fp4_mx_floor_from(grid)), vi_bits(amax));
    const uint32_t increment = rule == FP4_SCALE_EVEN   ? fp4_half_step_bits(grid)
                               : rule == FP4_SCALE_CEIL ? (1U << FP4_F32_MANTISSA_BITS) - 1
                                                        : 0;
    const vint exponent = vi_right(vi_add(vi_bits(amax), vi_and(may_step, vi_splat(increment))),
                                   FP4_F32_MANTISSA_BITS);
    const vint codes = vi_max(vi_sub(exponent, vi_splat(fp4_grid_exponent(grid))), vi_splat(0));

    if (rule != FP4_SCALE_ROUND_UP)
        return codes;

    const vfloat ideal = vf_mul(amax, vf_splat(1 / fp4_grid_max(grid)));
    return vi_select(may_step, encode_scales(r->format->scale_type, ideal, FP4_ROUND_UP), codes);
}

FP4_INLINE vint scales_by_division(vfloat amax, const recipe_lanes *r)
{
    const vfloat ideal = vf_div(amax, vf_mul(r->grids[0].max, vf_splat(r->recipe->tensor_scale)));
    const vfloat wanted = vf_select(vi_equal(vi_bits(ideal), vi_splat(0)), vf_splat(1), ideal);

    return vi_max(encode_scales(r->format->scale_type, wanted, FP4_ROUND_NEAREST), vi_splat(1));
}

FP4_SHARED vfloat contest_errors(const block_lanes *in, vint scales, const grid_lanes *grid,
                                 const recipe_lanes *r)
{
    const scaling_lanes s = scaling_on(grid, scales, r);
    const vfloat amax = vf_splat(r->recipe->tensor_amax);
    const vfloat range = vf_splat(r->recipe->range);
    vfloat sum = vf_splat(0);

    for (size_t first = 0; first < 8; first++) {
        vfloat partial = vf_splat(0);

        for (size_t i = first; i < in->size; i += 8) {
            const vfloat x = vf_abs(vf_from_bits(in->x[i]));
            const vfloat y = vf_mul(scaled(x, &s, false), grid->stretch);
            const vfloat value = vf_mul(anchored_value(add_anchor(y, grid)), s.scale);
            const vfloat difference =
                vf_sub(vf_div(vf_mul(vf_mul(value, amax), grid->step), range), x);

            partial = vf_add(partial, vf_mul(difference, difference));
        }
        sum = vf_add(sum, partial);
    }
    return sum;
}

FP4_INLINE vint rival_wins(const block_lanes *in, vint first, vint rival, const recipe_lanes *r)
{
    return vf_less(contest_errors(in, rival, &r->grids[r->flag != 0], r),
                   contest_errors(in, first, &r->grids[0], r));
}

FP4_INLINE vint scales_by_reciprocal(const block_lanes *in, const recipe_lanes *r)
{
    const fp4_minifloat *type = r->format->scale_type;
    const vfloat ideal =
        vf_mul(vf_div(in->amax, r->grids[0].max), vf_splat(r->recipe->inverse_scale));
    const vint first = encode_scales(type, ideal, FP4_ROUND_NEAREST);

    if ((!r->flag && r->recipe->method != FP4_METHOD_FOUR_OVER_SIX) ||
        r->recipe->rule == FP4_SCALE_SEARCH)
        return first;

    const vint rival = r->flag
                           ? vi_or(first, vi_splat(r->flag))
                           : encode_scales(type, vf_mul(ideal, vf_splat(1.5F)), FP4_ROUND_NEAREST);
    return vi_select(rival_wins(in, first, rival, r), rival, first);
}

FP4_SHARED vfloat units_under(vint scales, const recipe_lanes *r)
{
    return vf_mul(scale_values(r->format, scales), vf_splat(r->recipe->tensor_scale));
}

FP4_INLINE vfloat tops_under(vint scales, const recipe_lanes *r)
{
    return vf_mul(r->grids[0].max, units_under(scales, r));
}

FP4_INLINE vint without_saturation(vint scales, vfloat amax, const recipe_lanes *r)
{
    const vint saturates = vf_less(tops_under(scales, r), amax);
    const vint stays_finite =
        vf_less(tops_under(vi_add(scales, vi_splat(1)), r), vf_from_bits(vi_splat(FP4_F32_INF)));

    return vi_sub(scales, vi_and(saturates, stays_finite));
}

#endif
