/* The same values under other scales. */
#include <fp4/repack.h>

#include "base/bytes.h"
#include "base/fpmode.h"
#include "base/try.h"
#include "format/history.h"
#include "format/rescale.h"

#define NVFP4_RANGE (6.0F * 448)

/* The powers of two that E4M3 holds. */
#define LEAST_EXPONENT (-9)
#define TOP_EXPONENT   8

#define F32_LEAST_EXPONENT (-149)

static const fp4_format_row *const mxfp4 = FP4_TUNED_ROW(FP4_MXFP4);
static const fp4_format_row *const nvfp4 = FP4_TUNED_ROW(FP4_NVFP4);

typedef struct restatement {
    fp4_scale_meaning to;
    fp4_scale_meaning from;
    float number;
    float multiplier;
} restatement;

static void restate(void *argument)
{
    restatement *job = argument;

    job->multiplier = job->number;
    if (job->from == FP4_MEANS_DIVISOR)
        job->multiplier = 1 / job->number;
    if (job->from == FP4_MEANS_AMAX)
        job->multiplier = job->number / NVFP4_RANGE;
    if (job->to == job->from)
        return;

    job->number = job->multiplier;
    if (job->to == FP4_MEANS_DIVISOR)
        job->number = 1 / job->multiplier;
    if (job->to == FP4_MEANS_AMAX)
        job->number = job->multiplier * NVFP4_RANGE;
}

static bool is_meaning(fp4_scale_meaning meaning)
{
    return meaning >= FP4_MEANS_MULTIPLIER && meaning <= FP4_MEANS_AMAX;
}

fp4_status fp4_restate_scale(float *result, fp4_scale_meaning to, float number,
                             fp4_scale_meaning from)
{
    restatement job = {.to = to, .from = from, .number = number};

    if (!result)
        return FP4_ERROR_NULL_POINTER;
    if (!is_meaning(to) || !is_meaning(from))
        return FP4_ERROR_UNKNOWN_MEANING;
    fp4_with_default_fpmode(restate, &job);
    FP4_TRY(fp4_check_tensor_scale(nvfp4, job.multiplier));
    if (fp4_to_bits(job.number) >= FP4_F32_INF)
        return FP4_ERROR_BAD_TENSOR_SCALE;
    *result = job.number;
    return FP4_OK;
}

uint32_t fp4_power_of_two_bits(int exponent)
{
    if (exponent > -FP4_F32_BIAS)
        return (uint32_t)(exponent + FP4_F32_BIAS) << FP4_F32_MANTISSA_BITS;
    return 1U << (exponent - F32_LEAST_EXPONENT);
}

static uint8_t e4m3_power_of_two(int exponent)
{
    const fp4_minifloat *type = nvfp4->scale_type;
    const int field = exponent + (int)type->bias;

    return (uint8_t)(field > 0 ? field << type->mantissa_bits : 1 << (exponent - LEAST_EXPONENT));
}

static bool holds_only_zeros(const uint8_t *codes)
{
    return ((fp4_load_le64(codes) | fp4_load_le64(codes + 8)) & 0x7777777777777777U) == 0;
}

fp4_span fp4_measure_span(const fp4_view *view, size_t first_row, size_t rows, size_t first_col,
                          size_t cols)
{
    fp4_span span = {.least = FP4_F32_BIAS, .top = -FP4_F32_BIAS};

    for (size_t row = first_row; cols > 0 && row < first_row + rows; row++) {
        const fp4_blocks blocks = fp4_view_blocks(view, row, first_col);
        for (size_t block = 0; block * mxfp4->info.block_size < cols; block++) {
            const int exponent = blocks.scales[block] - FP4_F32_BIAS;
            if (holds_only_zeros(fp4_blocks_after(blocks, block, mxfp4).codes))
                continue;
            span.least = exponent < span.least ? exponent : span.least;
            span.top = exponent > span.top ? exponent : span.top;
        }
    }
    return span;
}

static fp4_status measure_span(fp4_span *exponents, fp4_view *view, const fp4_tensor *src)
{
    FP4_TRY(fp4_view_tensor(view, src));
    if (src->format != FP4_MXFP4)
        return FP4_ERROR_FORMAT_MISMATCH;
    FP4_TRY(fp4_tensor_validate(src, NULL));
    *exponents = fp4_measure_span(view, 0, view->rows, 0, view->cols);
    return FP4_OK;
}

fp4_status fp4_mxfp4_tensor_scale(float *tensor_scale, const fp4_tensor *src)
{
    fp4_view view;
    fp4_span exponents;

    if (!tensor_scale)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(measure_span(&exponents, &view, src));
    *tensor_scale = fp4_from_bits(fp4_power_of_two_bits(exponents.top - TOP_EXPONENT));
    return FP4_OK;
}

static fp4_status find_exponent(int *exponent, float tensor_scale)
{
    FP4_TRY(fp4_check_tensor_scale(nvfp4, tensor_scale));
    for (*exponent = F32_LEAST_EXPONENT;
         fp4_power_of_two_bits(*exponent) < fp4_to_bits(tensor_scale);)
        ++*exponent;
    return fp4_power_of_two_bits(*exponent) == fp4_to_bits(tensor_scale) ? FP4_OK
                                                                         : FP4_ERROR_INEXACT;
}

static void widen_row(fp4_blocks dst, fp4_blocks src, size_t dst_blocks, int shift)
{
    memcpy(dst.codes, src.codes, dst_blocks * fp4_block_bytes(nvfp4));
    for (size_t block = 0; block < dst_blocks; block++) {
        const int exponent = src.scales[block / 2] - FP4_F32_BIAS - shift;
        const bool fits = exponent >= LEAST_EXPONENT && exponent <= TOP_EXPONENT;

        dst.scales[block] = e4m3_power_of_two(fits ? exponent : 0); /* else it scales zeros */
    }
}

fp4_status fp4_mxfp4_to_nvfp4(fp4_tensor *dst, const fp4_tensor *src, float tensor_scale)
{
    fp4_view from;
    fp4_view to;
    fp4_span exponents;

    FP4_TRY(fp4_view_tensor(&to, dst));
    FP4_TRY(measure_span(&exponents, &from, src));
    if (dst->format != FP4_NVFP4 || to.row_scales || to.rows != from.rows || to.cols != from.cols)
        return FP4_ERROR_FORMAT_MISMATCH;

    const bool has_values = exponents.least <= exponents.top;
    int shift = has_values ? exponents.top - TOP_EXPONENT : 0;
    if (fp4_magnitude_bits(tensor_scale) != 0)
        FP4_TRY(find_exponent(&shift, tensor_scale));
    if (has_values &&
        (exponents.least - shift < LEAST_EXPONENT || exponents.top - shift > TOP_EXPONENT))
        return FP4_ERROR_INEXACT;

    for (size_t row = 0; to.cols > 0 && row < to.rows; row++)
        widen_row(fp4_view_blocks(&to, row, 0), fp4_view_blocks(&from, row, 0), to.row_blocks,
                  shift);
    fp4_set_tensor_scale(dst, fp4_from_bits(fp4_power_of_two_bits(shift)));
    return FP4_OK;
}
