#include <fp4/quantize.h>

#include "base/try.h"
#include "base/version.h"
#include "format/history.h"
#include "kernel/kernels.h"
#include "quant/runs.h"

typedef struct dequantizing {
    uint8_t *dst;
    fp4_float_layout layout;
    fp4_view src;
    const int32_t *chosen; /* the source of each output row; NULL to take them in order */
    bool bypass_cache;
    const fp4_kernels *kernels;
} dequantizing;

static uint32_t dequantize_run(const void *context, fp4_run run)
{
    const dequantizing *job = context;
    const size_t row = job->chosen ? (size_t)job->chosen[run.row] : run.row;
    fp4_decoding decoding = fp4_row_decoding(&job->src, row);

    decoding.bypass_cache = job->bypass_cache;
    job->kernels->dequantize(job->dst + fp4_float_offset(&job->layout, run.row, run.col),
                             job->layout.dtype, fp4_view_blocks(&job->src, row, run.col), run.count,
                             &decoding);
    return 0;
}

/* The job has its source, already checked, and its `dst`. */
static fp4_status dequantize_view(dequantizing job, fp4_dtype dtype, size_t rows,
                                  const fp4_dequantize_options *options)
{
    const fp4_dequantize_options settings = options ? *options : (fp4_dequantize_options){0};
    const size_t cols = job.src.cols;

    FP4_TRY(fp4_check_reserved(&settings.reserved));
    FP4_TRY(fp4_float_layout_init(&job.layout, job.dst, dtype, rows, cols, settings.stride));
    FP4_TRY(fp4_select_kernels(&job.kernels, settings.backend));

    const bool is_contiguous =
        !job.chosen && job.layout.is_contiguous && fp4_view_is_contiguous(&job.src);
    job.bypass_cache = rows * cols * fp4_dtype_size(dtype) >= FP4_BYPASS_CACHE_BYTES;
    fp4_for_each_run_then(
        (fp4_run_loop){rows, cols, is_contiguous, dequantize_run, &job, .band_rows = 1},
        settings.parallel_for, job.bypass_cache ? job.kernels->fence : NULL);
    return FP4_OK;
}

fp4_status fp4_dequantize_rows(void *dst, fp4_dtype dtype, const fp4_tensor *src, size_t first_row,
                               size_t row_count, const fp4_dequantize_options *options)
{
    dequantizing job = {.dst = dst};

    FP4_TRY(fp4_view_tensor(&job.src, src));
    FP4_TRY(fp4_view_select_rows(&job.src, first_row, row_count));
    FP4_TRY(fp4_view_check_scales(&job.src));
    FP4_TRY(fp4_check_history(src, first_row, row_count));
    return dequantize_view(job, dtype, row_count, options);
}

fp4_status fp4_dequantize_chosen(void *dst, fp4_dtype dtype, const fp4_tensor *src,
                                 const int32_t *rows, size_t count,
                                 const fp4_dequantize_options *options)
{
    dequantizing job = {.dst = dst, .chosen = rows};

    FP4_TRY(fp4_view_tensor(&job.src, src));
    if (count > 0 && !rows)
        return FP4_ERROR_NULL_POINTER;
    for (size_t i = 0; i < count; i++) {
        if (rows[i] < 0 || (size_t)rows[i] >= job.src.rows)
            return FP4_ERROR_ROW_RANGE;
        FP4_TRY(fp4_check_tensor_scale(job.src.format,
                                       fp4_view_tensor_scale(&job.src, (size_t)rows[i])));
        FP4_TRY(fp4_check_history(src, (size_t)rows[i], 1));
    }
    return dequantize_view(job, dtype, count, options);
}

fp4_status fp4_dequantize(void *dst, fp4_dtype dtype, const fp4_tensor *src,
                          const fp4_dequantize_options *options)
{
    if (!src)
        return FP4_ERROR_NULL_POINTER;
    return fp4_dequantize_rows(dst, dtype, src, 0, src->rows, options);
}
