/* codec/minifloat.h, a vector at a time. */
#ifndef FP4_KERNEL_VEC_MINIFLOAT_H
#define FP4_KERNEL_VEC_MINIFLOAT_H

#include "codec/minifloat.h"
#include "kernel/vec/primitives.h"

/* Follows fp4_minifloat_round(). `rounds_up` is a mask, for FP4_ROUND_UP. */
FP4_INLINE vint minifloat_round(const fp4_minifloat *type, vint magnitude, bool nearest,
                                vint rounds_up)
{
    const vint one = vi_splat(1);
    const vint exponent = vi_max(vi_right(magnitude, FP4_F32_MANTISSA_BITS), one);
    const vint significand =
        vi_sub(magnitude, vi_left(vi_sub(exponent, one), FP4_F32_MANTISSA_BITS));
    const vint min_exponent = vi_splat(fp4_minifloat_min_exponent(type));
    const vint binade = vi_max(exponent, min_exponent);
    const vint dropped = vi_min(
        vi_add(vi_splat(FP4_F32_MANTISSA_BITS - type->mantissa_bits), vi_sub(binade, exponent)),
        vi_splat(31));
    const vint almost_a_step = vi_right_each(vi_splat(0x7FFFFFFF), vi_sub(vi_splat(31), dropped));
    const vint odd = vi_and(vi_right_each(significand, dropped), one);
    const vint increment =
        nearest ? vi_right(vi_add(almost_a_step, odd), 1) : vi_and(almost_a_step, rounds_up);
    const vint code = vi_add(vi_left(vi_sub(binade, min_exponent), type->mantissa_bits),
                             vi_right_each(vi_add(significand, increment), dropped));

    if (type->has_no_zero)
        return vi_and(code, vi_greater(magnitude, vi_splat(FP4_E8M0_LEAST)));
    return code;
}

FP4_INLINE vint minifloat_encode(const fp4_minifloat *type, vfloat value, fp4_rounding rounding,
                                 bool saturate)
{
    const vint magnitude = vi_magnitude(value);
    const vint sign = vi_and(vi_greater(vi_splat(0), vi_bits(value)), vi_splat(type->sign_bit));
    const bool nearest = rounding == FP4_ROUND_NEAREST;
    const vint rounds_up = rounding == FP4_ROUND_UP ? vi_equal(sign, vi_splat(0)) : vi_splat(0);
    vint limit = vi_splat(saturate ? type->max_code : type->overflow_code);

    if (!saturate && !nearest) {
        const vint may_overflow = vi_or(rounds_up, vi_equal(magnitude, vi_splat(FP4_F32_INF)));
        limit = vi_select(may_overflow, limit, vi_splat(type->max_code));
    }
    const vint code = vi_min(minifloat_round(type, magnitude, nearest, rounds_up), limit);
    return vi_select(vi_greater(magnitude, vi_splat(FP4_F32_INF)), vi_splat(type->nan_code),
                     vi_or(sign, code));
}

/* A code without a sign. Anything above max_code gives NaN. */
FP4_INLINE vint minifloat_decode_magnitude(const fp4_minifloat *type, vint code)
{
    const vint normal = vi_add(vi_left(code, FP4_F32_MANTISSA_BITS - type->mantissa_bits),
                               vi_splat((FP4_F32_BIAS - type->bias) << FP4_F32_MANTISSA_BITS));
    const vint subnormal =
        type->has_no_zero ? vi_splat(FP4_E8M0_LEAST)
                          : vi_bits(vf_mul(vf_from_int(code), vf_splat(fp4_minifloat_least(type))));
    const vint is_subnormal = vi_greater(vi_splat(1U << type->mantissa_bits), code);

    return vi_select(vi_greater(code, vi_splat(type->max_code)), vi_splat(FP4_F32_NAN),
                     vi_select(is_subnormal, subnormal, normal));
}

FP4_INLINE vint minifloat_decode(const fp4_minifloat *type, vint code)
{
    const vint magnitude = vi_and(code, vi_splat(fp4_minifloat_magnitude_mask(type)));
    const vint negative = vi_greater(vi_and(code, vi_splat(type->sign_bit)), vi_splat(0));
    vint bits = minifloat_decode_magnitude(type, magnitude);

    if (fp4_minifloat_has_inf(type))
        bits = vi_select(vi_equal(magnitude, vi_splat(type->overflow_code)), vi_splat(FP4_F32_INF),
                         bits);
    const vint keeps_sign = vi_and_not(negative, vi_equal(bits, vi_splat(FP4_F32_NAN)));
    return vi_or(bits, vi_and(keeps_sign, vi_splat(FP4_F32_SIGN)));
}

#endif
