/*
 * The scale rules, for every SIMD kernel. A lane is a block. Each function follows its namesake in
 * kernel/quant/reference/scales.c, and gives the scales both as stored and as values.
 */
#ifndef FP4_KERNEL_QUANT_SCALE_RULES_H
#define FP4_KERNEL_QUANT_SCALE_RULES_H

#include "kernel/quant/recipe.h"
#include "kernel/quant/rounding.h"
#include "kernel/quant/scale_values.h"

/* What the rules need of a recipe. Most of it folds away where the format is a constant. */
typedef struct rule_lanes {
    grid_lanes byte_scales; /* the grid of the scales themselves, if they are bytes */
    vfloat least_scale;
    vfloat top; /* of the first grid */
    vfloat tensor_scale;
    vfloat inverse_scale;
    const fp4_format_row *format;
} rule_lanes;

FP4_INLINE rule_lanes lanes_of_rule(const fp4_format_row *format, const fp4_recipe *recipe)
{
    const bool has_bytes = format->info.scale_bytes == 1;

    return (rule_lanes){lanes_of_type(has_bytes ? format->scale_type : &fp4_minifloats[FP4_E4M3]),
                        vf_splat(fp4_scale_value(format, 1)),
                        vf_splat(fp4_grid_max(format->grid)),
                        vf_splat(recipe->tensor_scale),
                        vf_splat(recipe->inverse_scale),
                        format};
}

FP4_INLINE rounded encode_scales(vfloat ideal, const rule_lanes *r)
{
    const fp4_minifloat *type = r->format->scale_type;

    if (r->format->info.scale_bytes == 1) {
        const rounded nearest =
            round_to_grid(clamp_to_grid(ideal, &r->byte_scales), &r->byte_scales);
        return (rounded){vi_and(nearest.code, vi_splat(0xFF)), nearest.value};
    }

    /* The anchors of wider types would overflow, so those are rounded as integers. */
    const vint code =
        vi_min(minifloat_round(type, vi_bits(ideal), true, vi_splat(0)), vi_splat(type->max_code));
    return (rounded){code, scale_values(r->format, code)};
}

FP4_INLINE rounded power_of_two_scales(vfloat amax, fp4_scale_rule rule, fp4_grid grid)
{
    const uint32_t almost_a_binade = (1U << FP4_F32_MANTISSA_BITS) - 1;
    const uint32_t increment = rule == FP4_SCALE_EVEN   ? fp4_half_step_bits(grid)
                               : rule == FP4_SCALE_CEIL ? almost_a_binade
                                                        : 0;
    const vint may_step = vi_greater(vi_splat(fp4_mx_floor_from(grid)), vi_bits(amax));
    const vint exponent = vi_right(vi_add(vi_bits(amax), vi_and(may_step, vi_splat(increment))),
                                   FP4_F32_MANTISSA_BITS);
    vint code = vi_max(vi_sub(exponent, vi_splat(fp4_grid_exponent(grid))), vi_splat(0));

    if (rule == FP4_SCALE_ROUND_UP) {
        const vint ideal = vi_bits(vf_mul(amax, vf_splat(1 / fp4_grid_max(grid))));
        const vint up = vi_right(vi_add(ideal, vi_splat(almost_a_binade)), FP4_F32_MANTISSA_BITS);

        code = vi_select(may_step, vi_and(up, vi_greater(ideal, vi_splat(FP4_E8M0_LEAST))), code);
    }
    return (rounded){
        code, vf_from_bits(vi_max(vi_left(code, FP4_F32_MANTISSA_BITS), vi_splat(FP4_E8M0_LEAST)))};
}

FP4_INLINE rounded scales_by_division(vfloat amax, const rule_lanes *r)
{
    const vfloat ideal = vf_div(amax, vf_mul(r->top, r->tensor_scale));

    return encode_scales(vf_select(vi_equal(vi_bits(ideal), vi_splat(0)), vf_splat(1),
                                   vf_max_positive(ideal, r->least_scale)),
                         r);
}

/* `headroom` is a constant: 1, or FOUR_OVER_SIX for that rule's second candidate. */
#define FOUR_OVER_SIX 1.5F

FP4_INLINE rounded scales_by_reciprocal(vfloat amax, float headroom, const rule_lanes *r)
{
    const vfloat ideal = vf_mul(vf_div(amax, r->top), r->inverse_scale);

    return encode_scales(headroom == 1 ? ideal : vf_mul(ideal, vf_splat(headroom)), r);
}

/* What takes a block's values to its grid: 1 / (S * g), or 0 under a scale of 0. */
FP4_INLINE vfloat inverse_units(vfloat scales, const rule_lanes *r)
{
    const vfloat inverse = vf_div(vf_splat(1), vf_mul(scales, r->tensor_scale));

    return vf_from_bits(vi_and_not(vi_bits(inverse), vi_equal(vi_bits(scales), vi_splat(0))));
}

/* The terms of candidate_error(), for magnitudes `x`. Here the lanes may be anything. */
FP4_INLINE vfloat squared_errors(vfloat x, vfloat scale, vfloat inverse, const grid_lanes *grid,
                                 const fp4_recipe *recipe)
{
    const vfloat y = clamp_to_grid(vf_mul(vf_mul(x, inverse), grid->stretch), grid);
    const vfloat value = vf_mul(round_to_grid(break_ties(y, grid), grid).value, scale);
    const vfloat scaled = vf_mul(vf_mul(value, vf_splat(recipe->tensor_amax)), grid->step);
    const vfloat difference = vf_sub(vf_div(scaled, vf_splat(recipe->range)), x);

    return vf_mul(difference, difference);
}

/* A mask of the blocks whose squared_errors() stay well within the range of float32. */
FP4_INLINE vint has_moderate_unit(vfloat inverse)
{
    return vi_and(vf_less(vf_splat(0x1p-50F), inverse), vf_less(inverse, vf_splat(0x1p50F)));
}

#endif
