/*
 * One rounding routine and one widening routine for every float narrower than float32. They work on
 * integers, so no floating-point mode affects them.
 */
#ifndef FP4_CODEC_MINIFLOAT_H
#define FP4_CODEC_MINIFLOAT_H

#include <fp4/codec.h>

#include "base/bits.h"

typedef struct fp4_minifloat {
    uint32_t sign_bit;      /* as a mask; 0 if unsigned */
    uint32_t mantissa_bits; /* stored ones */
    uint32_t bias;
    uint32_t max_code;      /* the largest finite magnitude */
    uint32_t overflow_code; /* what lies beyond it: Inf, else NaN, else max_code itself */
    uint32_t nan_code;      /* what NaN encodes as */
    bool has_no_zero;       /* code 0 is half of code 1 */
} fp4_minifloat;

/* clang-format off */
static const fp4_minifloat fp4_minifloats[] = {
    /*             sign  m  bias   max  over   NaN */
    [FP4_E2M1]  = {0x08, 1,   1,  0x07, 0x07, 0x07, false},
    [FP4_E2M3]  = {0x20, 3,   1,  0x1F, 0x1F, 0x1F, false},
    [FP4_E3M2]  = {0x20, 2,   3,  0x1F, 0x1F, 0x1F, false},
    [FP4_E4M3]  = {0x80, 3,   7,  0x7E, 0x7F, 0x7F, false},
    [FP4_E5M2]  = {0x80, 2,  15,  0x7B, 0x7C, 0x7F, false},
    [FP4_UE5M3] = {0x00, 3,  15,  0xFE, 0xFF, 0xFF, false},
    [FP4_E8M0]  = {0x00, 0, 127,  0xFE, 0xFF, 0xFF, true},
};
/* clang-format on */

#define FP4_E8M0_LEAST 0x00400000U /* 2^-127, which is subnormal in float32 */

/* The float32 exponent field of the least normal value. */
FP4_INLINE uint32_t fp4_minifloat_min_exponent(const fp4_minifloat *type)
{
    return FP4_F32_BIAS + 1 - type->bias;
}

/* The code of a magnitude, as if codes went on upward without end. */
FP4_INLINE uint32_t fp4_minifloat_round(const fp4_minifloat *type, uint32_t magnitude,
                                        fp4_rounding rounding)
{
    const uint32_t exponent = fp4_max_u32(magnitude >> FP4_F32_MANTISSA_BITS, 1);
    const uint32_t significand = magnitude - ((exponent - 1) << FP4_F32_MANTISSA_BITS);

    /* Below the least normal value the step stops shrinking, so more bits are dropped. */
    const uint32_t min_exponent = fp4_minifloat_min_exponent(type);
    const uint32_t binade = fp4_max_u32(exponent, min_exponent);
    const uint32_t dropped =
        fp4_min_u32(FP4_F32_MANTISSA_BITS - type->mantissa_bits + (binade - exponent), 31);
    const uint32_t almost_a_step = (1U << dropped) - 1;

    uint32_t increment = 0;
    if (rounding == FP4_ROUND_NEAREST)
        increment = (almost_a_step + (significand >> dropped & 1)) / 2;
    else if (rounding == FP4_ROUND_UP)
        increment = almost_a_step;

    /* The leading one, and any carry, add themselves to the exponent field. */
    const uint32_t code =
        ((binade - min_exponent) << type->mantissa_bits) + ((significand + increment) >> dropped);

    /* Without a branch, compilers can vectorize a loop of calls. */
    const uint32_t zero_up_to = (uint32_t)type->has_no_zero * FP4_E8M0_LEAST;
    return code & (0U - (magnitude > zero_up_to));
}

FP4_INLINE uint32_t fp4_minifloat_encode(const fp4_minifloat *type, float value,
                                         fp4_rounding rounding, bool saturate)
{
    const uint32_t magnitude = fp4_magnitude_bits(value);
    const uint32_t sign = fp4_to_bits(value) & FP4_F32_SIGN ? type->sign_bit : 0;

    if (magnitude > FP4_F32_INF)
        return type->nan_code;
    if (sign && rounding == FP4_ROUND_UP)
        rounding = FP4_ROUND_TOWARD_ZERO;
    /* As in IEEE 754, truncating a finite value never overflows. */
    if (rounding == FP4_ROUND_TOWARD_ZERO && magnitude < FP4_F32_INF)
        saturate = true;

    const uint32_t code = fp4_minifloat_round(type, magnitude, rounding);
    return sign | fp4_min_u32(code, saturate ? type->max_code : type->overflow_code);
}

FP4_INLINE uint32_t fp4_minifloat_encode_nearest(const fp4_minifloat *type, float value)
{
    return fp4_minifloat_encode(type, value, FP4_ROUND_NEAREST, true);
}

/* The bits of a code that are not its sign. */
FP4_INLINE uint32_t fp4_minifloat_magnitude_mask(const fp4_minifloat *type)
{
    return type->nan_code;
}

FP4_INLINE bool fp4_minifloat_has_inf(const fp4_minifloat *type)
{
    return type->overflow_code != type->nan_code;
}

/* The value of code 1, in a type that has a zero. */
FP4_INLINE float fp4_minifloat_least(const fp4_minifloat *type)
{
    return fp4_from_bits((fp4_minifloat_min_exponent(type) - type->mantissa_bits)
                         << FP4_F32_MANTISSA_BITS);
}

FP4_INLINE float fp4_minifloat_decode(const fp4_minifloat *type, uint32_t code)
{
    const uint32_t sign = code & type->sign_bit ? FP4_F32_SIGN : 0;

    code &= fp4_minifloat_magnitude_mask(type);
    if (code > type->max_code) {
        const bool is_inf = fp4_minifloat_has_inf(type) && code == type->overflow_code;
        return fp4_from_bits(is_inf ? sign | FP4_F32_INF : FP4_F32_NAN);
    }
    if (code >> type->mantissa_bits != 0)
        return fp4_from_bits(sign | ((code << (FP4_F32_MANTISSA_BITS - type->mantissa_bits)) +
                                     ((FP4_F32_BIAS - type->bias) << FP4_F32_MANTISSA_BITS)));
    if (type->has_no_zero)
        return fp4_from_bits(FP4_E8M0_LEAST);
    /* Exact and normal. The mask is for hosts that round down, where 0 may convert to -0. */
    return fp4_from_bits(sign | fp4_magnitude_bits((float)code * fp4_minifloat_least(type)));
}

#endif
