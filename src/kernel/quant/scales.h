/* A group's scales from its maxima. Each by_* follows its namesake in
 * kernel/quant/reference/scales.c. */
#ifndef FP4_KERNEL_QUANT_SCALES_H
#define FP4_KERNEL_QUANT_SCALES_H

#include "kernel/quant/group.h"
#include "kernel/quant/scale_values.h"

/* What each MX rule adds to the maximum's bits, to carry into the exponent where it steps up. */
static const uint32_t rule_increments[] = {
    [FP4_SCALE_STANDARD] = 0,
    [FP4_SCALE_ROUND_UP] = 0x3FFFFF, /* above 1.5 */
    [FP4_SCALE_EVEN] = 0x200000,     /* from 1.75 */
    [FP4_SCALE_CEIL] = 0x7FFFFF,     /* above 1 */
};

/* The one maximum above 6 x 2^-127 whose sixth, being subnormal, rounds down to 2^-127. */
#define ROUND_UP_EXCEPTION 0x01400001U

FP4_INLINE void by_power_of_two(candidate *out, vfloat amax, fp4_scale_rule rule, variant v)
{
    const vint bits = vi_bits(amax);
    const uint32_t last_to_floor = rule == FP4_SCALE_ROUND_UP ? ROUND_UP_EXCEPTION : 0;
    const vint may_step = vi_and(vi_greater(bits, vi_splat(last_to_floor)),
                                 vi_greater(vi_splat(fp4_mx_floor_from(v.format->grid)), bits));
    const vint exponent = vi_right(vi_add(bits, vi_and(may_step, vi_splat(rule_increments[rule]))),
                                   FP4_F32_MANTISSA_BITS);
    const vint code =
        vi_max(vi_sub(exponent, vi_splat(fp4_grid_exponent(v.format->grid))), vi_splat(0));
    const vint inverse = vi_left(vi_sub(vi_splat(2 * FP4_F32_BIAS), code), FP4_F32_MANTISSA_BITS);

    set_candidate(out, code, vf_from_bits(inverse));
}

FP4_INLINE void set_divisors(candidate *out, vint bytes, vfloat scales, const fp4_recipe *recipe)
{
    const vfloat divisor = vf_mul(scales, vf_splat(-recipe->tensor_scale));
    const vfloat factor = vf_div(vf_splat(1), divisor);

    vi_store(out->bytes, bytes);
    vf_store(out->factors, factor);
    vf_store(out->divisors, divisor);
    vf_store(out->corrections, vf_div(vf_fnma(factor, divisor, vf_splat(1)), divisor));
}

FP4_INLINE void by_division(candidate *out, vfloat amax, const fp4_recipe *recipe, variant v)
{
    const fp4_minifloat *type = v.format->scale_type;
    const vfloat ideal =
        vf_div(amax, vf_splat(fp4_grid_max(v.format->grid) * recipe->tensor_scale));
    const vfloat wanted = vf_select(vi_equal(vi_bits(ideal), vi_splat(0)), vf_splat(1),
                                    vf_max_positive(ideal, vf_splat(fp4_minifloat_least(type))));
    const rounded scale = minifloat_round_by_adding(type, wanted);

    set_divisors(out, scale.code, scale.value, recipe);
}

FP4_INLINE vfloat ideal_scales(vfloat amax, const fp4_recipe *recipe, variant v)
{
    return vf_mul(vf_div(amax, vf_splat(fp4_grid_max(v.format->grid))),
                  vf_splat(recipe->inverse_scale));
}

/* Returns the values of the scales. */
FP4_INLINE vfloat by_reciprocal(candidate *out, vfloat ideal, const fp4_recipe *recipe, variant v)
{
    const rounded scale = minifloat_round_by_adding(v.format->scale_type, ideal);
    const vfloat inverse = vf_div(vf_splat(1), vf_mul(vf_splat(recipe->tensor_scale), scale.value));
    const vint is_zero = vi_equal(scale.code, vi_splat(0));

    set_candidate(out, scale.code, vf_from_bits(vi_and_not(vi_bits(inverse), is_zero)));
    return scale.value;
}

/* For scales that a search has stored. None is zero. */
FP4_INLINE void take_scales(candidate *out, const uint8_t *stored, const fp4_recipe *recipe,
                            variant v)
{
    const vint bytes = vi_load_bytes(stored);
    const vfloat scales = scale_values(v.format, bytes);

    if (v.method == FP4_METHOD_DIVISION)
        set_divisors(out, bytes, scales, recipe);
    else
        set_candidate(out, bytes,
                      vf_div(vf_splat(1), vf_mul(scales, vf_splat(recipe->tensor_scale))));
}

/* For the methods that have a single candidate. */
FP4_INLINE void choose_scales(candidate *out, vfloat amax, const fp4_recipe *recipe, variant v)
{
    if (v.method == FP4_METHOD_POWER_OF_TWO)
        by_power_of_two(out, amax, recipe->rule, v);
    else if (v.method == FP4_METHOD_DIVISION)
        by_division(out, amax, recipe, v);
    else
        by_reciprocal(out, ideal_scales(amax, recipe, v), recipe, v);
}

#endif
