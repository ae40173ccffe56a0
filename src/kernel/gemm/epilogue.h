/*
 * A GEMM's epilogue. It takes float accumulators [MC][NR] through the tensor scale, the bias and
 * any GLU, adds them to y if asked, and stores them as f32, bf16 or f16. A lane is an output. The
 * GLUs are built on vf_exp().
 */
#ifndef FP4_KERNEL_GEMM_EPILOGUE_H
#define FP4_KERNEL_GEMM_EPILOGUE_H

#include "kernel/gemm/tile.h"
#include "kernel/vec/dtype.h"
#include "kernel/vec/exp.h"

FP4_INLINE vint is_finite_above(vfloat value, vfloat limit)
{
    return vi_and(vf_less(limit, value), vi_greater(vi_splat(FP4_F32_INF), vi_bits(value)));
}

/* A GLU's value is gate / (1 + exp(exponent)) * up. */
typedef struct glu_terms {
    vfloat gate;
    vfloat up;
    vfloat exponent;
} glu_terms;

FP4_INLINE glu_terms terms_of(vfloat gate, vfloat up, fp4_glu glu)
{
    const vfloat limit = vf_splat(glu.limit);
    const vint up_limit = vi_or(vi_bits(limit), vi_and(vi_bits(up), vi_splat(FP4_F32_SIGN)));
    vfloat slope = vf_splat(1);

    gate = vf_select(is_finite_above(gate, limit), limit, gate);
    up = vf_select(is_finite_above(vf_abs(up), limit), vf_from_bits(up_limit), up);
    if (glu.function == FP4_GLU_GEGLU)
        slope = vf_fma(vf_mul(gate, gate), vf_splat(FP4_GELU_CUBIC), vf_splat(FP4_GELU_LINEAR));
    if (glu.function == FP4_GLU_GPT_OSS) {
        slope = vf_splat(FP4_GPT_OSS_ALPHA);
        up = vf_add(up, vf_splat(1));
    }
    return (glu_terms){gate, up, vf_negate(vf_mul(gate, slope))};
}

/* Every second one of 2 * LANES values, from the first or from the second. */
FP4_INLINE vfloat load_alternate(const float *values, uint32_t odd)
{
    const vint index =
        vi_and(vi_add(vi_left(lane_numbers(), 1), vi_splat(odd)), vi_splat(LANES - 1));

    return vf_from_bits(vi_select(vi_greater(vi_splat(LANES / 2), lane_numbers()),
                                  vi_permute(vi_load(values), index),
                                  vi_permute(vi_load(values + LANES), index)));
}

/*
 * As one loop this would be bound by the latency of its long chain of operations. Three short loops
 * let the CPU overlap many more vectors.
 */
static void simd_glu(fp4_accumulators *first, fp4_accumulators *second, size_t rows,
                     const fp4_glu *how)
{
    enum {
        ROW_VECTORS = FP4_NR / LANES,
        PASS_ROWS = 16 / ROW_VECTORS
    };
    const fp4_glu glu = *how; /* which no store can change */
    glu_terms terms[PASS_ROWS * ROW_VECTORS];

    for (size_t top = 0; top < rows; top += PASS_ROWS) {
        const size_t count = fp4_min_size(PASS_ROWS, rows - top) * ROW_VECTORS;

        for (size_t n = 0; n < count; n++) {
            const size_t row = top + n / ROW_VECTORS;
            const size_t i = n % ROW_VECTORS * LANES;
            const float *pairs = (2 * i < FP4_NR ? first : second)[row] + 2 * i % FP4_NR;

            terms[n] = glu.is_interleaved
                           ? terms_of(load_alternate(pairs, 0), load_alternate(pairs, 1), glu)
                           : terms_of(vf_load(first[row] + i), vf_load(second[row] + i), glu);
        }
        for (size_t n = 0; n < count; n++)
            terms[n].exponent = vf_exp(terms[n].exponent);
        for (size_t n = 0; n < count; n++)
            vf_store(
                first[top + n / ROW_VECTORS] + n % ROW_VECTORS * LANES,
                vf_mul(vf_div(terms[n].gate, vf_add(vf_splat(1), terms[n].exponent)), terms[n].up));
    }
}

FP4_INLINE void finish(const fp4_outputs *outputs, fp4_accumulators *acc, fp4_dtype dtype)
{
    const fp4_outputs out = *outputs; /* which no store to y can change */

    for (size_t row = 0; row < out.rows; row++) {
        uint8_t *y = out.y + out.y_offsets[row];
        vfloat values[FP4_NR / LANES];

        FP4_UNROLL
        for (size_t i = 0; i < FP4_NR; i += LANES) {
            vfloat value = vf_add(vf_mul(vf_load(acc[row] + i), vf_load(out.tensor_scales + i)),
                                  vf_load(out.bias + i));

            if (out.router_weights)
                value = vf_fma(value, vf_splat(out.router_weights[row]), vf_load_as(y, i, dtype));
            else if (out.accumulate)
                value = vf_add(value, vf_load_as(y, i, dtype));
            values[i / LANES] = vf_with_standard_nan(value);
        }
        FP4_UNROLL
        for (size_t i = 0; i < FP4_NR / LANES; i += 2)
            vf_store_two_as(y, i * LANES, dtype, values[i], values[i + 1]);
    }
}

static void simd_finish(const fp4_outputs *out, fp4_accumulators *acc)
{
    if (out->count < FP4_NR)
        fp4_scalar_finish(out, acc);
    else if (out->dtype == FP4_F32)
        finish(out, acc, FP4_F32);
    else if (out->dtype == FP4_BF16)
        finish(out, acc, FP4_BF16);
    else
        finish(out, acc, FP4_F16);
}

#endif
