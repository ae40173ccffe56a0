/* From weights back to a tensor, or to the values of some rows. */
#include "matmul/weights.h"

#include "base/try.h"
#include "base/version.h"
#include "quant/source.h"

/* Gives one row's unpacked codes and scales, for all of the panel's columns. */
static void unpack_row(fp4_blocks dst, const fp4_panel *panel, size_t lane,
                       const fp4_packer *packer)
{
    const fp4_format_info *info = &panel->format->info;
    const size_t line_bytes = fp4_scale_line_bytes(panel->format);
    const size_t blocks = fp4_divide_up(panel->cols, info->block_size);
    const size_t size = info->scale_bytes;
    const uint8_t *scales = fp4_panel_scale(panel, lane, 0);

    packer->unpack(dst.codes, panel, lane);
    for (size_t i = 0; i < size; i++)
        for (size_t block = 0; block < blocks; block++)
            dst.scales[block * size + i] = scales[block * line_bytes + i];
}

fp4_status fp4_weights_unpack(fp4_tensor *dst, const fp4_weights *weights)
{
    fp4_view view;

    if (!weights)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_view_tensor(&view, dst));
    if (dst->format != weights->info.format)
        return FP4_ERROR_FORMAT_MISMATCH;
    if (weights->row_scales && !dst->row_scales)
        return FP4_ERROR_NO_ROW_SCALES;
    if (dst->rows != weights->info.rows || dst->cols != weights->info.cols ||
        !dst->row_scales != !weights->row_scales)
        return FP4_ERROR_SHAPE_MISMATCH;
    FP4_TRY(fp4_weights_check_history(weights, 0, dst->rows));

    const size_t packed_rows = weights->info.packed_rows;
    for (size_t row = 0; row < packed_rows; row++) {
        const fp4_panel panel = fp4_weights_panel(weights, row);

        unpack_row(fp4_view_blocks(&view, row, 0), &panel, row % FP4_NR, weights->packer);
    }
    for (size_t row = packed_rows; dst->cols > 0 && row < dst->rows; row++)
        fp4_copy_row(&view, row, &weights->unpacked, row - packed_rows);
    if (dst->row_scales) {
        memcpy(dst->row_scales, weights->row_scales, dst->rows * sizeof(float));
        fp4_record_scales(dst, 0, dst->rows);
    }
    fp4_set_tensor_scale(dst, weights->unpacked.tensor_scale);
    return FP4_OK;
}

typedef struct lookup {
    uint8_t *dst;
    fp4_float_layout layout;
    const fp4_weights *weights;
    const int32_t *rows;
    const fp4_kernels *kernels;
} lookup;

static void convert_floats(uint8_t *dst, fp4_dtype dtype, const uint8_t *src, fp4_dtype src_dtype,
                           size_t count, const fp4_kernels *kernels)
{
    float values[FP4_CHUNK_VALUES];

    if (dtype == src_dtype) {
        memcpy(dst, src, count * fp4_dtype_size(dtype));
        return;
    }
    kernels->widen(values, src, src_dtype, count);
    for (size_t i = 0; i < count; i++)
        fp4_store_value(dst, dtype, i, fp4_with_standard_nan(values[i]));
}

static void look_up_chunk(const lookup *job, fp4_run chunk)
{
    const fp4_weights *weights = job->weights;
    const fp4_format_row *format = weights->unpacked.format;
    const size_t row = (size_t)job->rows[chunk.row];
    uint8_t *dst = job->dst + fp4_float_offset(&job->layout, chunk.row, chunk.col);
    uint8_t codes[FP4_CHUNK_VALUES * sizeof(float)];
    uint8_t scales[FP4_CHUNK_VALUES / 2];
    fp4_blocks blocks = {codes, scales};

    if (row < weights->info.packed_rows) {
        const fp4_panel panel =
            fp4_panel_columns(fp4_weights_panel(weights, row), chunk.col, chunk.count);

        unpack_row(blocks, &panel, row % FP4_NR, weights->packer);
    } else {
        blocks = fp4_view_blocks(&weights->unpacked, row - weights->info.packed_rows, chunk.col);
    }
    if (fp4_is_float_format(format))
        convert_floats(dst, job->layout.dtype, blocks.codes, fp4_dtype_of_format(format),
                       chunk.count, job->kernels);
    else
        job->kernels->dequantize(dst, job->layout.dtype, blocks, chunk.count,
                                 &(fp4_decoding){format, fp4_weights_tensor_scale(weights, row),
                                                 false, row % format->info.block_rows});
}

static uint32_t look_up_run(const void *job, fp4_run run)
{
    for (fp4_run chunk = {0}; fp4_next_chunk(&chunk, run, FP4_CHUNK_VALUES);)
        look_up_chunk(job, chunk);
    return 0;
}

fp4_status fp4_weights_lookup(void *dst, fp4_dtype dtype, const fp4_weights *weights,
                              const int32_t *rows, size_t count,
                              const fp4_dequantize_options *options)
{
    const fp4_dequantize_options settings = options ? *options : (fp4_dequantize_options){0};
    lookup job = {dst, .weights = weights, .rows = rows};

    if (!weights || (count > 0 && !rows))
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_check_reserved(&settings.reserved));
    for (size_t i = 0; i < count; i++) {
        if (rows[i] < 0 || (size_t)rows[i] >= weights->info.rows)
            return FP4_ERROR_ROW_RANGE;
        FP4_TRY(fp4_weights_check_scales(weights, (size_t)rows[i], 1));
    }
    FP4_TRY(
        fp4_float_layout_init(&job.layout, dst, dtype, count, weights->info.cols, settings.stride));
    FP4_TRY(fp4_select_kernels(&job.kernels, settings.backend));
    fp4_for_each_run(
        (fp4_run_loop){count, weights->info.cols, false, look_up_run, &job, .band_rows = 1},
        settings.parallel_for);
    return FP4_OK;
}
