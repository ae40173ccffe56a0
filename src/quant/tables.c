/*
 * Quantizing to lookup tables: each 2-D block is scaled, gets a table, and takes its nearest
 * entries.
 */
#include "quant/bands.h"
#include "quant/fit.h"

#include "kernel/quant/reference/reference.h"

#define BLOCK_ROWS ((size_t)8)
#define BLOCK_COLS (FP4_TABLE_BLOCK_VALUES / BLOCK_ROWS)

/* Too far beyond E4M3 to change a table, and near enough for sums to keep their precision. */
#define FARTHEST 0x1p20F

/* The part of a 2-D block that lies within the matrix. */
typedef struct table_block {
    float (*values)[FP4_MAX_POINTS];
    size_t first_col; /* in `values` */
    size_t rows;
    size_t cols;
    const float *importance; /* or NULL */
    uint8_t *stored;         /* its table and scales */
} table_block;

static float *block_row(const table_block *t, size_t row)
{
    return t->values[row] + t->first_col;
}

/* Stores the power of two at or below each span's maximum. Returns the largest magnitude. */
static uint32_t measure_spans(const table_block *t, const fp4_format_row *format,
                              const fp4_kernels *kernels)
{
    uint32_t largest = 0;

    memset(t->stored, 0, format->info.scale_bytes);
    FP4_ROLLED
    for (size_t row = 0; row < t->rows; row++) {
        FP4_ROLLED
        for (size_t col = 0; col < t->cols; col += FP4_TABLE_SPAN) {
            const uint32_t amax = kernels->amax((const uint8_t *)(block_row(t, row) + col), FP4_F32,
                                                fp4_min_size(FP4_TABLE_SPAN, t->cols - col));

            if (fp4_table_is_scaled(format))
                t->stored[fp4_table_scale_offset(format, row, col)] =
                    (uint8_t)(amax >> FP4_F32_MANTISSA_BITS);
            largest = fp4_max_u32(largest, amax);
        }
    }
    return largest;
}

static float within_reach(float y)
{
    return y < -FARTHEST ? -FARTHEST : y > FARTHEST ? FARTHEST : y;
}

/* Scales the values in place. A search weighs each by what its error will be multiplied by. */
static void take_samples(fp4_sample *samples, const table_block *t, uint32_t amax,
                         const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;
    const bool weighs_scales = recipe->rule == FP4_SCALE_SEARCH && fp4_table_is_scaled(format);
    const float top_scale = fp4_e8m0_decode((uint8_t)(amax >> FP4_F32_MANTISSA_BITS));

    FP4_ROLLED
    for (size_t row = 0; row < t->rows; row++) {
        float *values = block_row(t, row);

        FP4_ROLLED
        for (size_t first = 0; first < t->cols; first += FP4_TABLE_SPAN) {
            const float scale = fp4_table_scale(format, t->stored, row, first);
            const float share = weighs_scales ? scale / top_scale : 1;

            for (size_t col = first; col < fp4_min_size(first + FP4_TABLE_SPAN, t->cols); col++) {
                values[col] = within_reach(values[col] / (scale * recipe->tensor_scale));
                *samples++ = (fp4_sample){values[col],
                                          share * share * (t->importance ? t->importance[col] : 1)};
            }
        }
    }
}

/* A tie goes to the lower entry. */
static void assign(uint8_t codes[BLOCK_COLS], const float *values, size_t count,
                   const uint8_t *table)
{
    float below = fp4_e4m3_decode(table[0]);

    FP4_ROLLED
    for (size_t k = 1; k < FP4_TABLE_ENTRIES; k++) {
        const float above = fp4_e4m3_decode(table[k]);
        const float middle = (below + above) / 2;

        for (size_t i = 0; i < count; i++)
            codes[i] = (uint8_t)(codes[i] + (values[i] > middle));
        below = above;
    }
}

static uint32_t quantize_block(uint8_t *codes, const table_block *t, const fp4_band *band,
                               const fp4_recipe *recipe)
{
    const uint32_t amax = measure_spans(t, recipe->format, band->src->kernels);
    fp4_sample samples[FP4_TABLE_BLOCK_VALUES];

    if (amax < FP4_F32_INF) {
        take_samples(samples, t, amax, recipe);
        (recipe->rule == FP4_SCALE_SEARCH ? fp4_fit_optimally : fp4_fit_by_lloyd)(
            t->stored, samples, t->rows * t->cols);
    } else {
        memset(t->stored, (int)fp4_minifloats[FP4_E4M3].nan_code, FP4_TABLE_ENTRIES);
    }
    FP4_ROLLED
    for (size_t row = 0; row < t->rows; row++) {
        uint8_t indexes[BLOCK_COLS] = {0};

        assign(indexes, block_row(t, row), t->cols, t->stored);
        fp4_pack_codes(codes + row * band->codes_stride, indexes, BLOCK_COLS, recipe->format);
    }
    return amax;
}

uint32_t fp4_quantize_to_tables(const fp4_band *band, const fp4_recipe *recipe)
{
    float values[BLOCK_ROWS][FP4_MAX_POINTS];
    fp4_blocks dst = band->dst;
    uint32_t amax = 0;

    for (fp4_run chunk = {0}; fp4_next_chunk(&chunk, band->run, FP4_MAX_POINTS);) {
        FP4_ROLLED
        for (size_t row = 0; row < band->rows; row++)
            fp4_source_read(values[row], band->src,
                            (fp4_run){chunk.row + row, chunk.col, chunk.count});
        FP4_ROLLED
        for (size_t col = 0; col < chunk.count; col += BLOCK_COLS) {
            const table_block t = {values,
                                   col,
                                   band->rows,
                                   fp4_min_size(BLOCK_COLS, chunk.count - col),
                                   recipe->importance ? recipe->importance + chunk.col + col : NULL,
                                   dst.scales};

            amax = fp4_max_u32(amax, quantize_block(dst.codes, &t, band, recipe));
            dst = fp4_blocks_after(dst, 1, recipe->format);
        }
    }
    return amax;
}
