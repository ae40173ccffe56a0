/* Kernels that know nothing of formats. */
#include "kernel/quant/reference/reference.h"

uint32_t fp4_scalar_amax(const uint8_t *src, fp4_dtype dtype, size_t count)
{
    uint32_t amax = 0;

    for (size_t i = 0; i < count; i++)
        amax = fp4_max_u32(amax, fp4_magnitude_bits(fp4_load_value(src, dtype, i)));
    return amax;
}

void fp4_scalar_block_amax(uint32_t *maxima, const uint8_t *src, fp4_dtype dtype, size_t count,
                           size_t block_size)
{
    for (size_t i = 0; i < count; i += block_size, maxima++)
        *maxima = fp4_max_u32(*maxima, fp4_scalar_amax(src + i * fp4_dtype_size(dtype), dtype,
                                                       fp4_min_size(block_size, count - i)));
}

uint32_t fp4_scalar_encode(uint8_t *codes, const float *values, size_t count,
                           const fp4_encoding *encoding)
{
    uint32_t amax = 0;

    for (size_t i = 0; i < count; i++) {
        codes[i] = (uint8_t)fp4_minifloat_encode(encoding->type, values[i], encoding->rounding,
                                                 encoding->saturate);
        amax = fp4_max_u32(amax, fp4_magnitude_bits(values[i]));
    }
    return amax;
}

void fp4_scalar_decode(float *values, const uint8_t *codes, size_t count, const fp4_minifloat *type)
{
    for (size_t i = 0; i < count; i++)
        values[i] = fp4_minifloat_decode(type, codes[i]);
}

void fp4_scalar_widen(float *dst, const uint8_t *src, fp4_dtype dtype, size_t count)
{
    for (size_t i = 0; i < count; i++)
        dst[i] = fp4_load_value(src, dtype, i);
}

void fp4_scalar_rotate(float *dst, const uint8_t *src, fp4_dtype dtype, size_t count,
                       const fp4_hadamard *hadamard)
{
    for (size_t i = 0; i < count; i++)
        dst[i] = fp4_load_value(src, dtype, i) * hadamard->factors[i & (hadamard->points - 1)];
    for (size_t apart = 1; apart < hadamard->points; apart *= 2) {
        for (float *first = dst; first < dst + count; first += 2 * apart) {
            for (size_t i = 0; i < apart; i++) {
                const float sum = first[i] + first[i + apart];

                first[i + apart] = first[i] - first[i + apart];
                first[i] = sum;
            }
        }
    }
}
