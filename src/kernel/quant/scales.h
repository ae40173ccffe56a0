/* Turns a group's scales into what the tuned formats' rounding takes: a candidate. */
#ifndef FP4_KERNEL_QUANT_SCALES_H
#define FP4_KERNEL_QUANT_SCALES_H

#include "kernel/quant/group.h"
#include "kernel/quant/scale_rules.h"

FP4_INLINE void fill_candidate(candidate *out, rounded scales, const rule_lanes *r, variant v)
{
    if (v.method == FP4_METHOD_POWER_OF_TWO) {
        /* No rule gives the largest scale, whose reciprocal is subnormal. */
        const vint exponent = vi_sub(vi_splat(2 * FP4_F32_BIAS), scales.code);

        set_candidate(out, scales.code, vf_from_bits(vi_left(exponent, FP4_F32_MANTISSA_BITS)));
    } else if (v.method == FP4_METHOD_DIVISION) {
        const vfloat divisor = vf_mul(scales.value, vf_negate(r->tensor_scale));
        const vfloat factor = vf_div(vf_splat(1), divisor);

        vi_store(out->bytes, scales.code);
        vf_store(out->factors, factor);
        vf_store(out->divisors, divisor);
        if (!SLOW_FMA)
            vf_store(out->corrections, vf_div(vf_fnma(factor, divisor, vf_splat(1)), divisor));
    } else {
        set_candidate(out, scales.code, inverse_units(scales.value, r));
    }
}

/* For scales that a search has stored. */
FP4_INLINE void take_scales(candidate *out, const uint8_t *stored, const fp4_recipe *recipe,
                            variant v)
{
    const rule_lanes r = lanes_of_rule(v.format, recipe);
    const vint bytes = vi_load_bytes(stored);
    const vfloat values = scale_values(v.format, bytes);

    if (v.method == FP4_METHOD_DIVISION)
        fill_candidate(out, (rounded){bytes, values}, &r, v);
    else
        set_candidate(out, bytes, inverse_units(values, &r));
}

/* For the methods that have a single candidate. */
FP4_INLINE void choose_scales(candidate *out, vfloat amax, const fp4_recipe *recipe, variant v)
{
    const rule_lanes r = lanes_of_rule(v.format, recipe);

    if (v.method == FP4_METHOD_POWER_OF_TWO)
        fill_candidate(out, power_of_two_scales(amax, recipe->rule, v.format->grid), &r, v);
    else if (v.method == FP4_METHOD_DIVISION)
        fill_candidate(out, scales_by_division(amax, &r), &r, v);
    else
        fill_candidate(out, scales_by_reciprocal(amax, 1, &r), &r, v);
}

#endif
