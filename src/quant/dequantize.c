#include <fp4/quantize.h>

#include "base/try.h"
#include "kernel/kernels.h"
#include "quant/runs.h"

/*
 * An output this large pushes itself out of a core's share of the cache. Writing around the cache
 * then halves the traffic, since no line is read only to be overwritten.
 */
#define BYPASS_CACHE_BYTES ((size_t)16 << 20)

typedef struct dequantizing {
    uint8_t *dst;
    fp4_layout layout;
    fp4_view src;
    fp4_decoding decoding;
    const fp4_kernels *kernels;
} dequantizing;

static uint32_t dequantize_run(const void *context, fp4_run run)
{
    const dequantizing *job = context;

    job->kernels->dequantize(job->dst + fp4_layout_offset(&job->layout, run.row, run.col),
                             job->layout.dtype, fp4_view_blocks(&job->src, run.row, run.col),
                             run.count, &job->decoding);
    return 0;
}

fp4_status fp4_dequantize_rows(void *dst, fp4_dtype dtype, const fp4_tensor *src, size_t first_row,
                               size_t row_count, const fp4_dequantize_options *options)
{
    const fp4_dequantize_options settings = options ? *options : (fp4_dequantize_options){0};
    dequantizing job = {.dst = dst};

    FP4_TRY(fp4_view_tensor(&job.src, src));
    FP4_TRY(fp4_view_select_rows(&job.src, first_row, row_count));
    FP4_TRY(fp4_check_tensor_scale(job.src.format, src->tensor_scale));
    FP4_TRY(fp4_layout_init(&job.layout, dst, dtype, row_count, src->cols, settings.stride));
    FP4_TRY(fp4_select_kernels(&job.kernels, settings.backend));

    job.decoding = (fp4_decoding){
        .format = job.src.format,
        .tensor_scale = src->tensor_scale,
        .bypass_cache = row_count * src->cols * fp4_dtype_size(dtype) >= BYPASS_CACHE_BYTES,
    };
    const bool is_contiguous = job.layout.is_contiguous && fp4_view_is_contiguous(&job.src);
    fp4_for_each_run((fp4_run_loop){row_count, src->cols, is_contiguous, dequantize_run, &job},
                     settings.parallel_for);
    return FP4_OK;
}

fp4_status fp4_dequantize(void *dst, fp4_dtype dtype, const fp4_tensor *src,
                          const fp4_dequantize_options *options)
{
    if (!src)
        return FP4_ERROR_NULL_POINTER;
    return fp4_dequantize_rows(dst, dtype, src, 0, src->rows, options);
}
