/*
 * The kernel of fp4_weighted_sum(): float sums [m][FP4_SUM_COLS] of a tensor's plain rows, times
 * float weights [m][rows]. A lane is a column. Each row is decoded once, and goes into every sum by
 * an FMA. Each tuned format has a copy of its own.
 */
#ifndef FP4_KERNEL_QUANT_SUM_ROWS_H
#define FP4_KERNEL_QUANT_SUM_ROWS_H

#include "kernel/quant/dequantize.h"

FP4_INLINE void add_block(float (*sums)[FP4_SUM_COLS], size_t col, const vfloat *values, size_t row,
                          const fp4_weighting *job, variant v)
{
    for (size_t i = 0; i < job->m; i++) {
        const vfloat weight = vf_splat(fp4_load_value(job->x + i * job->x_stride, FP4_F32, row));

        FP4_UNROLL
        for (size_t j = 0; j < block_size_of(v) / LANES; j++) {
            float *sum = sums[i] + col + j * LANES;
            vf_store(sum, vf_fma(weight, values[j], vf_load(sum)));
        }
    }
}

FP4_INLINE void sum_tuned_rows(float (*sums)[FP4_SUM_COLS], fp4_weighting job, variant v)
{
    const fp4_view tensor = *job.tensor;
    const fp4_blocks first = fp4_view_blocks(&tensor, 0, job.col);
    float grids[2][16];

    fill_grids(grids, v);
    for (size_t row = 0; row < tensor.rows; row++) {
        const uint8_t *codes = first.codes + row * tensor.codes_stride;
        const uint8_t *scales = first.scales + row * tensor.scales_stride;
        const float tensor_scale = fp4_view_tensor_scale(&tensor, row);

        for (size_t block = 0; block * block_size_of(v) < job.count;
             block++, codes += fp4_block_bytes(v.format)) {
            const float *grid = grids[(scales[block] & fp4_second_grid_flag(v.format)) != 0];
            const vfloat scale = vf_splat(fp4_scale_value(v.format, scales[block]) * tensor_scale);
            vfloat values[FP4_MAX_TUNED_BLOCK / LANES];

            FP4_UNROLL
            for (size_t j = 0; j < block_size_of(v) / LANES; j++)
                values[j] = decode_vector(codes + j * LANES / 2, grid, scale, v);
            add_block(sums, block * block_size_of(v), values, row, &job, v);
        }
    }
}

#define DEFINE_ROW_SUMMER(format_id, ...)                                                          \
    static void FP4_ISA_KERNEL(sum_rows_##format_id)(float(*sums)[FP4_SUM_COLS],                   \
                                                     const fp4_weighting *job)                     \
    {                                                                                              \
        sum_tuned_rows(sums, *job, (variant){.format = FP4_TUNED_ROW(format_id)});                 \
    }
#define LIST_ROW_SUMMER(format, ...) [(format)-FP4_MXFP4] = FP4_ISA_KERNEL(sum_rows_##format),

FP4_COMPILED_FORMATS(DEFINE_ROW_SUMMER)
static fp4_sum_rows_kernel *const row_summers[] = {FP4_COMPILED_FORMATS(LIST_ROW_SUMMER)};

FP4_INLINE void sum_decoded_rows(float (*sums)[FP4_SUM_COLS], const fp4_weighting *job)
{
    float values[FP4_SUM_COLS] = {0};

    for (size_t row = 0; row < job->tensor->rows; row++) {
        const fp4_decoding decoding = fp4_row_decoding(job->tensor, row);

        simd_dequantize((uint8_t *)values, FP4_F32, fp4_view_blocks(job->tensor, row, job->col),
                        job->count, &decoding);
        for (size_t i = 0; i < job->m; i++) {
            const vfloat weight =
                vf_splat(fp4_load_value(job->x + i * job->x_stride, FP4_F32, row));

            for (size_t col = 0; col < job->count; col += LANES)
                vf_store(sums[i] + col,
                         vf_fma(weight, vf_load(values + col), vf_load(sums[i] + col)));
        }
    }
}

static void simd_sum_rows(float (*sums)[FP4_SUM_COLS], const fp4_weighting *job)
{
    if (fp4_is_tuned(job->tensor->format))
        row_summers[fp4_format_index(job->tensor->format)](sums, job);
    else
        sum_decoded_rows(sums, job);
}

#endif
