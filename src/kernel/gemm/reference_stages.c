/*
 * The definition of what is done to a GEMM's operands beforehand, and to its accumulators
 * afterwards.
 */
#include "kernel/gemm/reference.h"

#include "base/exp.h"
#include "kernel/quant/reference/reference.h"

#include <math.h>

static uint32_t to_int8(int8_t *values, float *scales, const uint8_t *src, size_t spans,
                        size_t block)
{
    const uint32_t largest = fp4_scalar_amax(src, FP4_F32, spans * FP4_SPAN);

    for (size_t first = 0; largest < FP4_F32_INF && first < spans * FP4_SPAN; first += block) {
        const uint32_t amax = fp4_scalar_amax(src + first * sizeof(float), FP4_F32, block);
        const float scale = fp4_from_bits(amax) / FP4_INT8_LIMIT;

        for (size_t i = first; i < first + block; i++) {
            /* A subnormal scale can be rounded far enough down to need the clamp. */
            const float y = scale == 0 ? 0 : fp4_load_value(src, FP4_F32, i) / scale;

            values[i] = (int8_t)rintf(fabsf(y) > FP4_INT8_LIMIT ? copysignf(FP4_INT8_LIMIT, y) : y);
            scales[i / FP4_HALF_KR] = scale;
        }
    }
    return largest;
}

static void arrange(fp4_mc_block dst, size_t row, const int8_t *values, const float *scales,
                    size_t spans)
{
    for (size_t span = 0; span < spans; span++, values += FP4_SPAN, scales += FP4_SPAN_HALVES) {
        const fp4_integer_span x =
            fp4_rows_after(fp4_integers_of(fp4_mc_block_after(dst, span)), row);

        memcpy(x.scales, scales, sizeof *x.scales);
        memset(x.split_compensations, 0, sizeof *x.split_compensations);
        for (size_t i = 0; i < FP4_SPAN; i++) {
            const size_t position = fp4_integer_position(i);
            int16_t *compensation = &x.split_compensations[0][i / FP4_HALF_KR][position % 4 / 2];

            x.values[0][position] = values[i];
            *compensation = (int16_t)(*compensation - FP4_WEIGHT_OFFSET * values[i]);
        }
        fp4_finish_integers(x);
    }
}

FP4_INLINE void interleave(uint8_t *dst, fp4_byte_rows src, fp4_unit unit)
{
    const size_t size = unit == FP4_UNIT_INT8_WORD ? 1 : unit;
    size_t at = 0;

    for (; at + size <= src.bytes; at += size)
        for (size_t row = 0; row < src.rows; row++)
            memcpy(dst + fp4_interleaved_offset(unit, row, at), src.data + row * src.stride + at,
                   size);
    for (; at < src.bytes; at++)
        for (size_t row = 0; row < src.rows; row++)
            dst[fp4_interleaved_offset(unit, row, at)] = src.data[row * src.stride + at];
}

void fp4_scalar_interleave(uint8_t *dst, fp4_byte_rows src, fp4_unit unit)
{
    FP4_SWITCH_ON_UNIT(unit, interleave, dst, src)
}

/* NaN and Inf go through, since a limit would make a plausible number of an overflow. */
static float gated(float gate, float up, const fp4_glu *glu)
{
    const float limit = glu->limit;
    float slope = 1;

    gate = gate > limit && isfinite(gate) ? limit : gate;
    up = fabsf(up) > limit && isfinite(up) ? copysignf(limit, up) : up;
    if (glu->function == FP4_GLU_GEGLU)
        slope = fp4_fma(gate * gate, FP4_GELU_CUBIC, FP4_GELU_LINEAR);
    if (glu->function == FP4_GLU_GPT_OSS) {
        slope = FP4_GPT_OSS_ALPHA;
        up += 1;
    }
    return gate / (1 + fp4_exp(-(gate * slope))) * up;
}

static void apply_glu(fp4_accumulators *first, fp4_accumulators *second, size_t rows,
                      const fp4_glu *glu)
{
    for (size_t row = 0; row < rows; row++) {
        for (size_t i = 0; i < FP4_NR; i++) {
            const float *pair = (2 * i < FP4_NR ? first : second)[row] + 2 * i % FP4_NR;

            first[row][i] = glu->is_interleaved ? gated(pair[0], pair[1], glu)
                                                : gated(first[row][i], second[row][i], glu);
        }
    }
}

void fp4_scalar_finish(const fp4_outputs *out, fp4_accumulators *acc)
{
    for (size_t row = 0; row < out->rows; row++) {
        uint8_t *y = out->y + out->y_offsets[row];

        for (size_t i = 0; i < out->count; i++) {
            float value = acc[row][out->first_lane + i] * out->tensor_scales[i] + out->bias[i];

            if (out->router_weights)
                value = fp4_fma(value, out->router_weights[row], fp4_load_value(y, out->dtype, i));
            else if (out->accumulate)
                value += fp4_load_value(y, out->dtype, i);
            fp4_store_value(y, out->dtype, i, fp4_with_standard_nan(value));
        }
    }
}

const fp4_gemm_stages fp4_scalar_stages = {to_int8, arrange, fp4_scalar_interleave, apply_glu,
                                           fp4_scalar_finish};
