/* What is done to a product's operands beforehand, and to its sums afterwards. */
#ifndef FP4_KERNEL_GEMM_PREPARE_H
#define FP4_KERNEL_GEMM_PREPARE_H

#include "base/size.h"
#include "kernel/quant/group.h"
#include "kernel/vec/dot.h"

static void simd_to_int8(int8_t *values, float *scales, const float *src, size_t steps)
{
    for (size_t step = 0; step < steps; step++) {
        vint max = vi_splat(0);

        FP4_UNROLL
        for (size_t i = 0; i < FP4_STEP; i += LANES)
            max = vi_max(max, vi_magnitude(vf_load(src + step * FP4_STEP + i)));
        scales[2 * step] = scales[2 * step + 1] = fp4_from_bits(vi_reduce_max(max)) / FP4_INT8_MAX;
    }
    for (size_t step = 0; step < steps; step++, src += FP4_STEP, values += FP4_STEP) {
        /* Values under a zero scale are so small that they round to zero as they are. */
        const vfloat scale = vf_splat(scales[2 * step] == 0 ? 1 : scales[2 * step]);

        FP4_UNROLL
        for (size_t i = 0; i < FP4_STEP; i += LANES) {
            const vint y = vi_from_float(vf_div(vf_load(src + i), scale));
            const vint clamped =
                vi_max(vi_min(y, vi_splat(INT8_MAX)), vi_splat((uint32_t)-INT8_MAX));
            vi_store_bytes(values + i, vi_and(clamped, vi_splat(0xFF)));
        }
    }
}

#define VECTOR_HALVES (LANES / 4) /* half steps of int8 in a vector */

static void simd_arrange(fp4_integers *dst, size_t batch_rows, const int8_t *values,
                         const float *scales, size_t steps)
{
    static const uint8_t evens_first[16] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
    static const uint8_t swap_eights[16] = {8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7};
    const size_t whole = steps - steps % fp4_divide_up(VECTOR_HALVES, 2);

    for (size_t first = 0; first < 2 * whole; first += VECTOR_HALVES) {
        const vint natural = vi_load(values + first * FP4_HALF_STEP);
        /* In their own order, lanes alternate between the values of start_halves[0] and [1]. */
        const vint fours =
            dot_total(dot_add(dot_start(vi_splat(0)), vb_splat(FP4_WEIGHT_OFFSET), natural));
        int8_t arranged[VECTOR_HALVES][FP4_HALF_STEP];
        int32_t starts[VECTOR_HALVES][4];

        vi_store(arranged, vb_look_up(natural, vb_repeat(evens_first)));
        vi_store(starts,
                 vi_sub(vi_sub(vi_splat(0), fours), vb_look_up(fours, vb_repeat(swap_eights))));
        FP4_UNROLL
        for (size_t i = 0; i < VECTOR_HALVES; i++) {
            fp4_integers *out = dst + (first + i) / 2 * 2 * batch_rows + (first + i) % 2;

            memcpy(out->values, arranged[i], FP4_HALF_STEP);
            fp4_finish_integers(out, scales[first + i], starts[i][0], starts[i][1]);
        }
    }
    if (whole < steps)
        fp4_scalar_arrange(dst + 2 * whole * batch_rows, batch_rows, values + whole * FP4_STEP,
                           scales + 2 * whole, steps - whole);
}

#define COLUMNS_BYTES ((size_t)16) /* that vi_load_columns() takes of each row */

FP4_INLINE void interleave_columns(uint8_t *dst, const uint8_t *src, size_t stride, size_t unit)
{
    vint words[4];

    vi_load_columns(words, src, stride);
    FP4_UNROLL
    for (size_t at = 0; at < COLUMNS_BYTES; at += unit) {
        if (unit == FP4_CODE_WORD)
            vi_store(dst + at * FP4_PANEL_ROWS, words[at / 4]);
        else
            vi_store_bytes(dst + at * FP4_PANEL_ROWS,
                           vi_and(vi_right(words[at / 4], (uint32_t)at % 4 * 8), vi_splat(0xFF)));
    }
}

FP4_INLINE void interleave(uint8_t *dst, fp4_byte_rows src, size_t unit)
{
    const size_t rows = src.rows - src.rows % LANES;
    const size_t bytes = src.bytes - src.bytes % COLUMNS_BYTES;

    for (size_t row = 0; row < rows; row += LANES) {
        for (size_t at = 0; at < bytes; at += COLUMNS_BYTES) {
            FP4_UNROLL
            for (size_t i = 0; i < LANES * COLUMNS_BYTES / 2; i += FP4_CACHE_LINE)
                prefetch(src.next + (row * src.bytes + at * LANES) / 2 + i);
            interleave_columns(dst + at * FP4_PANEL_ROWS + row * unit,
                               src.data + row * src.stride + at, src.stride, unit);
        }
    }
    if (bytes < src.bytes)
        fp4_scalar_interleave(
            dst + bytes * FP4_PANEL_ROWS,
            (fp4_byte_rows){src.data + bytes, src.stride, rows, src.bytes - bytes, 0}, unit);
    if (rows < src.rows)
        fp4_scalar_interleave(dst + rows * unit,
                              (fp4_byte_rows){src.data + rows * src.stride, src.stride,
                                              src.rows - rows, src.bytes, 0},
                              unit);
}

static void simd_interleave(uint8_t *dst, fp4_byte_rows src, size_t unit)
{
    if (unit == FP4_CODE_WORD)
        interleave(dst, src, FP4_CODE_WORD);
    else
        interleave(dst, src, 1);
}

static void simd_finish(const fp4_outputs *outputs, fp4_sums *sums)
{
    if (outputs->count < FP4_PANEL_ROWS) {
        fp4_scalar_finish(outputs, sums);
        return;
    }

    const fp4_outputs out = *outputs; /* which no store to y can change */
    for (size_t row = 0; row < out.rows; row++) {
        uint8_t *y = out.y + out.y_rows[row] * out.y_stride;

        FP4_UNROLL
        for (size_t i = 0; i < FP4_PANEL_ROWS; i += LANES, y += sizeof(vfloat)) {
            vfloat value = vf_add(vf_mul(vf_load(sums[row] + i), vf_load(out.tensor_scales + i)),
                                  vf_load(out.bias + i));

            if (out.accumulate)
                value = vf_add(value, vf_load(y));
            vf_store(y, vf_with_standard_nan(value));
        }
    }
}

#endif
