/*
 * Floats as bit patterns. Magnitudes order as their bits do, with Inf and then NaN on top, so one
 * integer maximum both measures data and finds what is not finite, in any floating-point mode.
 */
#ifndef FP4_BASE_BITS_H
#define FP4_BASE_BITS_H

#include "base/compiler.h"

#include <stdint.h>
#include <string.h>

#define FP4_F32_MANTISSA_BITS 23
#define FP4_F32_BIAS          127
#define FP4_F32_SIGN          0x80000000U
#define FP4_F32_MAGNITUDE     0x7FFFFFFFU
#define FP4_F32_INF           0x7F800000U /* also the mask of the exponent */
#define FP4_F32_NAN           0x7FC00000U /* the only NaN that the library writes */

static inline uint32_t fp4_to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float fp4_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t fp4_magnitude_bits(float value)
{
    return fp4_to_bits(value) & FP4_F32_MAGNITUDE;
}

/* CPUs differ in which NaN arithmetic gives. */
static inline float fp4_with_standard_nan(float value)
{
    return (int32_t)fp4_magnitude_bits(value) > (int32_t)FP4_F32_INF ? fp4_from_bits(FP4_F32_NAN)
                                                                     : value;
}

static inline uint32_t fp4_min_u32(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static inline uint32_t fp4_max_u32(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

#endif
