/* The definition of what is done to a product's operands beforehand. */
#include "kernel/quant/reference/reference.h"

#include <math.h>

void fp4_scalar_to_int8(int8_t *values, float *scales, const float *src, size_t steps)
{
    for (size_t step = 0; step < steps; step++, src += FP4_STEP, values += FP4_STEP) {
        const uint32_t amax = fp4_scalar_amax((const uint8_t *)src, FP4_F32, FP4_STEP);
        const float scale = fp4_from_bits(amax) / FP4_INT8_MAX;

        scales[2 * step] = scales[2 * step + 1] = scale;
        for (size_t i = 0; i < FP4_STEP; i++) {
            /* A subnormal scale can be rounded far enough down to need the clamp. */
            const float y = scale == 0 ? 0 : src[i] / scale;
            values[i] = (int8_t)rintf(fabsf(y) > FP4_INT8_MAX ? copysignf(FP4_INT8_MAX, y) : y);
        }
    }
}

void fp4_scalar_arrange(fp4_integers *dst, size_t batch_rows, const int8_t *values,
                        const float *scales, size_t steps)
{
    for (size_t half = 0; half < 2 * steps; half++, values += FP4_HALF_STEP) {
        fp4_integers *out = dst + half / 2 * 2 * batch_rows + half % 2;
        int starts[2] = {0, 0};

        for (size_t i = 0; i < FP4_HALF_STEP; i++) {
            out->values[fp4_integer_position(i)] = values[i];
            starts[fp4_integer_position(i) % 4 / 2] -= FP4_WEIGHT_OFFSET * values[i];
        }
        fp4_finish_integers(out, scales[half], starts[0], starts[1]);
    }
}

FP4_INLINE void interleave(uint8_t *dst, fp4_byte_rows src, size_t unit)
{
    for (size_t at = 0; at < src.bytes; at += unit)
        for (size_t row = 0; row < src.rows; row++)
            memcpy(dst + at * FP4_PANEL_ROWS + row * unit, src.data + row * src.stride + at, unit);
}

void fp4_scalar_interleave(uint8_t *dst, fp4_byte_rows src, size_t unit)
{
    if (unit == FP4_CODE_WORD)
        interleave(dst, src, FP4_CODE_WORD);
    else
        interleave(dst, src, 1);
}
