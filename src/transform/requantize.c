/* MXFP4 in the formats of hardware that lacks it. */
#include <fp4/repack.h>

#include "base/fpmode.h"
#include "base/try.h"
#include "format/history.h"
#include "format/rescale.h"

#define MX_BLOCK ((size_t)32)

/* E4M3 holds every E2M1 value times 2^-8 to 2^6. */
#define TOP_SHIFT 6

#define CHUNK_COLS ((size_t)1024)

static fp4_status view_both(fp4_view *to, fp4_view *from, const fp4_tensor *dst,
                            const fp4_tensor *src)
{
    FP4_TRY(fp4_view_tensor(to, dst));
    FP4_TRY(fp4_view_tensor(from, src));
    if (src->format != FP4_MXFP4 || to->row_scales || to->rows != from->rows ||
        to->cols != from->cols)
        return FP4_ERROR_FORMAT_MISMATCH;
    return fp4_tensor_validate(src, NULL);
}

/* From here down, every value rounds to a zero. */
#define LEAST_SHIFT (-13)

typedef struct widening {
    fp4_view to;
    fp4_view from;
    uint8_t *spans;
    int widest;
    /* The E4M3 code of each nibble, by shift. Each is filled in when first needed. */
    uint8_t tables[TOP_SHIFT - LEAST_SHIFT + 1][16];
} widening;

/* Only a block of zeros can lie above TOP_SHIFT. */
static const uint8_t *table_for(widening *job, int shift)
{
    const int held = shift < LEAST_SHIFT ? LEAST_SHIFT : shift > TOP_SHIFT ? TOP_SHIFT : shift;
    uint8_t *table = job->tables[held - LEAST_SHIFT];

    /* The last entry is negative, and so never a zero byte. */
    for (size_t code = 0; table[15] == 0; code++)
        table[code] = fp4_e4m3_encode(fp4_grid_values[FP4_GRID_E2M1][code] *
                                      fp4_from_bits(fp4_power_of_two_bits(held)));
    return table;
}

static void widen_block(uint8_t *restrict dst, const uint8_t *codes, size_t count,
                        const uint8_t *table)
{
    for (size_t i = 0; i < count / 2; i++) {
        dst[2 * i] = table[codes[i] & 0xF];
        dst[2 * i + 1] = table[codes[i] >> 4];
    }
    if (count % 2 != 0)
        dst[count - 1] = table[codes[count / 2] & 0xF];
}

/* Returns the span of its exponents. */
static int widen_fp8_block(widening *job, size_t first_row, size_t first_col)
{
    const fp4_format_info *shape = &job->to.format->info;
    const size_t rows = fp4_min_size(shape->block_rows, job->to.rows - first_row);
    const size_t cols = fp4_min_size(shape->block_size, job->to.cols - first_col);
    const fp4_span span = fp4_measure_span(&job->from, first_row, rows, first_col, cols);
    const bool has_values = span.least <= span.top;
    const int exponent = has_values ? span.top - TOP_SHIFT : 0;

    fp4_store_scale(job->to.format, fp4_view_blocks(&job->to, first_row, first_col).scales, 0,
                    fp4_power_of_two_bits(exponent));
    for (size_t row = first_row; row < first_row + rows; row++) {
        uint8_t *dst = fp4_view_blocks(&job->to, row, first_col).codes;
        const fp4_blocks src = fp4_view_blocks(&job->from, row, first_col);

        for (size_t col = 0; col < cols; col += MX_BLOCK)
            widen_block(dst + col, src.codes + col / 2, fp4_min_size(MX_BLOCK, cols - col),
                        table_for(job, src.scales[col / MX_BLOCK] - FP4_F32_BIAS - exponent));
    }
    return has_values ? span.top - span.least : 0;
}

static void widen_fp8_blocks(void *argument)
{
    widening *job = argument;
    const fp4_format_info *shape = &job->to.format->info;

    for (size_t row = 0; job->to.cols > 0 && row < job->to.rows; row += shape->block_rows) {
        for (size_t col = 0; col < job->to.cols; col += shape->block_size) {
            const int span = widen_fp8_block(job, row, col);

            job->widest = span > job->widest ? span : job->widest;
            if (job->spans)
                *job->spans++ = (uint8_t)span;
        }
    }
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the job writes them */
fp4_status fp4_mxfp4_to_fp8(fp4_tensor *dst, const fp4_tensor *src, uint8_t *spans)
{
    widening job = {.spans = spans};

    FP4_TRY(view_both(&job.to, &job.from, dst, src));
    if (dst->format != FP4_FP8_128X128 && dst->format != FP4_FP8_1X128)
        return FP4_ERROR_FORMAT_MISMATCH;
    fp4_with_default_fpmode(widen_fp8_blocks, &job);
    fp4_set_tensor_scale(dst, 1);
    return job.widest > FP4_MAX_FP8_SPAN ? FP4_ERROR_INEXACT : FP4_OK;
}

/* Part of a row, as a tensor of its own. */
static fp4_tensor chunk_of(const fp4_view *view, size_t row, size_t col)
{
    const fp4_blocks blocks = fp4_view_blocks(view, row, col);

    return (fp4_tensor){view->format->format,
                        1,
                        fp4_min_size(CHUNK_COLS, view->cols - col),
                        blocks.codes,
                        blocks.scales,
                        .tensor_scale = 1};
}

fp4_status fp4_mxfp4_to_int4(fp4_tensor *dst, const fp4_tensor *src, fp4_scale_rule rule,
                             fp4_error_stats *stats)
{
    fp4_error_stats total = {0};
    fp4_view to;
    fp4_view from;

    FP4_TRY(view_both(&to, &from, dst, src));
    if (dst->format != FP4_INT4_G32)
        return FP4_ERROR_FORMAT_MISMATCH;
    FP4_TRY(fp4_quantize_prepare(dst, &(fp4_quantize_options){.scale_rule = rule}));

    fp4_pool_errors(&total, &(fp4_error_stats){0});
    for (size_t row = 0; to.cols > 0 && row < to.rows; row++) {
        for (size_t col = 0; col < to.cols; col += CHUNK_COLS) {
            const fp4_tensor old = chunk_of(&from, row, col);
            fp4_tensor made = chunk_of(&to, row, col);
            float values[CHUNK_COLS];
            fp4_error_stats part;

            FP4_TRY(fp4_dequantize(values, FP4_F32, &old, NULL));
            FP4_TRY(
                fp4_quantize(&made, values, FP4_F32, &(fp4_quantize_options){.scale_rule = rule}));
            if (!stats)
                continue;
            FP4_TRY(fp4_measure_error(&part, &made, values, FP4_F32, NULL));
            fp4_pool_errors(&total, &part);
        }
    }
    if (stats)
        *stats = total;
    return FP4_OK;
}
