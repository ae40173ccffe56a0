#include "calibrate/block.h"

#include "base/try.h"
#include "base/version.h"
#include "codec/dtype.h"

#include <cblas.h>
#include <stdlib.h>

/* Not a power of two, whose rows would share a set of the cache. */
#define BAND_ROWS ((size_t)1040)

/* Halving puts nearly all of the feedback into a few large products. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the blocks */
static fp4_status quantize_places(const fp4_gptq_band *band, size_t first, size_t end)
{
    const size_t size = band->format->info.block_size;
    const size_t middle = first + (end - first) / size / 2 * size;
    const size_t places = band->factors->places;
    const size_t rows = band->dst.rows;

    if (middle == first)
        return fp4_gptq_block(band, first);
    FP4_TRY(quantize_places(band, middle, end));
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, (blasint)(middle - first), (blasint)rows,
                (blasint)(end - middle), 1, band->factors->lower + middle * places + first,
                (blasint)places, band->errors + middle * rows, (blasint)rows, 1,
                band->errors + first * rows, (blasint)rows);
    return quantize_places(band, first, middle);
}

static fp4_status quantize_bands(fp4_gptq_band *band, const fp4_tensor *dst, const uint8_t *src,
                                 fp4_dtype dtype, const fp4_gptq_options *options)
{
    const size_t stride = options->stride ? options->stride : dst->cols * fp4_dtype_size(dtype);
    const size_t padded = dst->cols | 16;
    const fp4_rotate_options reading = {
        .src_stride = stride, .dst_stride = padded * sizeof(float), .backend = options->backend};
    const size_t places = band->factors->places;
    const size_t height = fp4_min_size(dst->rows, BAND_ROWS);

    band->weights_stride = padded;
    FP4_NEED(band->weights = calloc(height, padded * sizeof(float)));
    FP4_NEED(band->errors = calloc(height, places * sizeof(float)));
    for (size_t row = 0; row < dst->rows; row += height) {
        FP4_TRY(fp4_tensor_slice(&band->dst, dst, row, fp4_min_size(height, dst->rows - row)));
        FP4_TRY(fp4_rotate(band->weights, src + row * stride, dtype, band->dst.rows, dst->cols,
                           options->rotation, &reading));
        memset(band->errors, 0, places * band->dst.rows * sizeof(float));
        FP4_TRY(quantize_places(band, 0, places));
    }
    return FP4_OK;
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

static fp4_status check_request(const fp4_tensor *dst, const float *hessian, float damping)
{
    if (!dst || (!hessian && dst->cols > 0))
        return FP4_ERROR_NULL_POINTER;

    const fp4_format_info *info = fp4_format_describe(dst->format);
    if (!info)
        return FP4_ERROR_UNKNOWN_FORMAT;
    if (info->block_rows > 1 || dst->row_scales)
        return FP4_ERROR_CANNOT_FEED_BACK;
    return damping >= 0 && damping <= 1e6F ? FP4_OK : FP4_ERROR_BAD_HESSIAN;
}

fp4_status fp4_gptq(fp4_tensor *dst, const void *src, fp4_dtype dtype, const float *hessian,
                    const fp4_gptq_options *options)
{
    const fp4_gptq_options settings = options ? *options : (fp4_gptq_options){0};
    fp4_factors factors;
    fp4_gptq_band band = {.factors = &factors};
    fp4_sizes sizes;

    FP4_TRY(fp4_check_reserved(&settings.reserved));
    FP4_TRY(check_request(dst, hessian, settings.damping));
    FP4_TRY(prepare(&band.searching, dst, src, dtype, &settings));
    FP4_TRY(fp4_tensor_sizes(&sizes, dst->format, dst->rows, dst->cols));
    if (sizes.code_bytes == 0)
        return FP4_OK;

    fp4_tensor whole = *dst;
    whole.codes_stride = dst->codes_stride ? dst->codes_stride : sizes.row_code_bytes;
    whole.scales_stride = dst->scales_stride ? dst->scales_stride : sizes.row_scale_bytes;
    band.format = fp4_format_find(dst->format);

    fp4_status status =
        fp4_factor(&factors, hessian, dst->cols, band.format->info.block_size, &settings);
    if (status == FP4_OK)
        status = quantize_bands(&band, &whole, src, dtype, &settings);
    fp4_factors_free(&factors);
    free(band.weights);
    free(band.errors);
    return status;
}
