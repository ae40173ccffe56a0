/* The unquantized types, read and written at any alignment. */
#ifndef FP4_CODEC_DTYPE_H
#define FP4_CODEC_DTYPE_H

#include <fp4/quantize.h>

#include "codec/minifloat.h"

#define FP4_DTYPES(X, argument) X(argument, FP4_F32) X(argument, FP4_BF16) X(argument, FP4_F16)
#define FP4_DTYPE_COUNT         3

static const fp4_minifloat fp4_binary16 = {
    .sign_bit = 0x8000,
    .mantissa_bits = 10,
    .bias = 15,
    .max_code = 0x7BFF,
    .overflow_code = 0x7C00,
    .nan_code = 0x7FFF,
};

#define FP4_F16_NAN 0x7E00U /* what hardware makes of FP4_F32_NAN */

#define FP4_F16_OVERFLOWS_FROM 65520.0F /* the least value that rounds to Inf */

FP4_INLINE size_t fp4_dtype_size(fp4_dtype dtype)
{
    return dtype == FP4_F32 ? sizeof(float) : sizeof(uint16_t);
}

FP4_INLINE float fp4_widen(uint16_t half, fp4_dtype dtype)
{
    if (dtype == FP4_BF16)
        return fp4_from_bits((uint32_t)half << 16);
    return fp4_minifloat_decode(&fp4_binary16, half);
}

/* To nearest, ties to even. The only NaN it takes is FP4_F32_NAN. */
FP4_INLINE uint16_t fp4_narrow(float value, fp4_dtype dtype)
{
    const uint32_t bits = fp4_to_bits(value);

    if (dtype == FP4_BF16)
        return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
    if (bits == FP4_F32_NAN)
        return FP4_F16_NAN;
    return (uint16_t)fp4_minifloat_encode(&fp4_binary16, value, FP4_ROUND_NEAREST, false);
}

FP4_INLINE float fp4_load_value(const uint8_t *values, fp4_dtype dtype, size_t index)
{
    if (dtype == FP4_F32) {
        float value;
        memcpy(&value, values + index * sizeof value, sizeof value);
        return value;
    }
    uint16_t half;
    memcpy(&half, values + index * sizeof half, sizeof half);
    return fp4_widen(half, dtype);
}

FP4_INLINE void fp4_store_value(uint8_t *values, fp4_dtype dtype, size_t index, float value)
{
    if (dtype == FP4_F32) {
        memcpy(values + index * sizeof value, &value, sizeof value);
        return;
    }
    const uint16_t half = fp4_narrow(value, dtype);
    memcpy(values + index * sizeof half, &half, sizeof half);
}

#endif
