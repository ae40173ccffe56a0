#include "calibrate/block.h"

#include "base/try.h"
#include "base/version.h"
#include "calibrate/blas.h"
#include "codec/dtype.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Not a power of two, whose rows would share a set of the cache. */
#define BAND_ROWS ((size_t)1040)

typedef struct gptq_job {
    fp4_gptq_band whole; /* without its buffers */
    const uint8_t *src;
    fp4_dtype dtype;
    const fp4_gptq_options *options;
    atomic_int *failure;
} gptq_job;

/* Halving puts nearly all of the feedback into a few large GEMMs. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the blocks */
static fp4_status quantize_columns(const fp4_gptq_band *band, size_t first, size_t end)
{
    const size_t size = band->format->info.block_size;
    const size_t middle = first + (end - first) / size / 2 * size;
    const size_t positions = band->factors->positions;
    const size_t rows = band->dst.rows;

    if (middle == first)
        return fp4_gptq_block(band, first);
    FP4_TRY(quantize_columns(band, middle, end));

    const fp4_sgemm feedback = {
        .sum = band->errors + first * rows,
        .stride = rows,
        .rows = middle - first,
        .cols = rows,
        .depth = end - middle,
        .a = {band->factors->lower + middle * positions + first, positions, .is_transposed = true},
        .b = {band->errors + middle * rows, .stride = rows},
    };
    fp4_add_gemm(feedback, band->threads);
    return quantize_columns(band, first, middle);
}

static fp4_status read_rows(const fp4_gptq_band *band, const gptq_job *job, size_t first)
{
    const size_t cols = band->dst.cols;
    const size_t stride =
        job->options->stride ? job->options->stride : cols * fp4_dtype_size(job->dtype);
    const fp4_rotate_options reading = {.backend = job->options->backend};

    for (size_t row = 0; row < band->dst.rows; row++) {
        const size_t from = band->row_factors ? band->row_factors->columns[row] : first + row;

        FP4_TRY(fp4_rotate(band->weights + row * band->weights_stride, job->src + from * stride,
                           job->dtype, 1, cols, job->options->rotation, &reading));
    }
    return FP4_OK;
}

/* The caller frees the band's buffers. */
static fp4_status quantize_rows(fp4_gptq_band *band, const gptq_job *job, size_t first,
                                size_t count)
{
    const size_t positions = band->factors->positions;
    const size_t height = band->row_factors ? count : fp4_min_size(count, BAND_ROWS);

    band->weights_stride = band->dst.cols | 16;
    FP4_NEED(band->weights = calloc(height, band->weights_stride * sizeof(float)));
    FP4_NEED(band->errors = calloc(height, positions * sizeof(float)));
    FP4_NEED(band->residuals = calloc(height, FP4_MAX_BLOCK_SIZE * sizeof(float)));
    for (size_t row = first; row < first + count; row += height) {
        FP4_TRY(fp4_tensor_slice(&band->dst, &job->whole.dst, row,
                                 fp4_min_size(height, first + count - row)));
        FP4_TRY(read_rows(band, job, row));
        memset(band->errors, 0, positions * band->dst.rows * sizeof(float));
        FP4_TRY(quantize_columns(band, 0, positions));
    }
    return FP4_OK;
}

static void quantize_band(const void *argument, size_t first, size_t count)
{
    const gptq_job *job = argument;
    fp4_gptq_band band = job->whole;
    const fp4_status status = quantize_rows(&band, job, first, count);

    free(band.weights);
    free(band.errors);
    free(band.residuals);
    if (status != FP4_OK)
        *job->failure = (int)status;
}

/* The caller frees the factors. */
static fp4_status factor_and_quantize(gptq_job job, fp4_factors *of_columns, fp4_factors *of_rows,
                                      const float *hessian)
{
    const fp4_gptq_options *options = job.options;
    const fp4_gptq_options for_rows = {options->output_damping,
                                       .parallel_for = options->parallel_for};
    const fp4_tensor *dst = &job.whole.dst;
    atomic_int failure = FP4_OK;

    FP4_TRY(fp4_factor(of_columns, hessian, dst->cols, job.whole.format->info.block_size, options));
    job.whole.factors = of_columns;
    job.failure = &failure;
    if (!options->output_hessian) {
        fp4_for_each_band(options->parallel_for, quantize_band, &job, dst->rows);
        return (fp4_status)failure;
    }
    FP4_TRY(fp4_factor(of_rows, options->output_hessian, dst->rows, 1, &for_rows));
    fp4_group_factors(of_rows, FP4_ROW_GROUP);
    job.whole.row_factors = of_rows;
    job.whole.threads = options->parallel_for;
    quantize_band(&job, 0, dst->rows);
    return (fp4_status)failure;
}

/* Checks the arguments, sets dst's tensor scale, and gives the options that repeat it. */
static fp4_status prepare(fp4_quantize_options *searching, fp4_tensor *dst, const void *src,
                          fp4_dtype dtype, const fp4_gptq_options *options)
{
    const bool searches = fp4_scale_rule_fits(FP4_SCALE_SEARCH, dst->format);
    fp4_quantize_options reading = {searches ? FP4_SCALE_SEARCH : FP4_SCALE_STANDARD,
                                    options->tensor_amax,
                                    options->tensor_scale,
                                    options->stride,
                                    options->backend ? options->backend : fp4_backend_default(),
                                    .rotation = options->rotation};

    FP4_TRY(fp4_measure_tensor_scale(&reading, dst->format, src, dtype, dst->rows, dst->cols));
    *searching = (fp4_quantize_options){reading.scale_rule, reading.tensor_amax,
                                        reading.tensor_scale, .backend = reading.backend};
    return fp4_quantize_prepare(dst, searching);
}

static fp4_status check_request(const fp4_tensor *dst, const float *hessian)
{
    if (!dst || (!hessian && dst->cols > 0))
        return FP4_ERROR_NULL_POINTER;

    const fp4_format_info *info = fp4_format_describe(dst->format);
    if (!info)
        return FP4_ERROR_UNKNOWN_FORMAT;
    return info->block_rows > 1 || dst->row_scales ? FP4_ERROR_CANNOT_FEED_BACK : FP4_OK;
}

fp4_status fp4_gptq(fp4_tensor *dst, const void *src, fp4_dtype dtype, const float *hessian,
                    const fp4_gptq_options *options)
{
    const fp4_gptq_options settings = options ? *options : (fp4_gptq_options){0};
    gptq_job job = {.src = src, .dtype = dtype, .options = &settings};
    fp4_factors of_columns = {0};
    fp4_factors of_rows = {0};
    fp4_sizes sizes;

    FP4_TRY(fp4_check_reserved(&settings.reserved));
    FP4_TRY(check_request(dst, hessian));
    FP4_TRY(fp4_check_damping(settings.damping));
    FP4_TRY(prepare(&job.whole.searching, dst, src, dtype, &settings));
    FP4_TRY(fp4_tensor_sizes(&sizes, dst->format, dst->rows, dst->cols));
    if (sizes.code_bytes == 0)
        return FP4_OK;

    job.whole.format = fp4_format_find(dst->format);
    job.whole.dst = *dst;
    job.whole.dst.codes_stride = dst->codes_stride ? dst->codes_stride : sizes.row_code_bytes;
    job.whole.dst.scales_stride = dst->scales_stride ? dst->scales_stride : sizes.row_scale_bytes;

    const fp4_status status = factor_and_quantize(job, &of_columns, &of_rows, hessian);
    fp4_factors_free(&of_columns);
    fp4_factors_free(&of_rows);
    return status;
}
