/*
 * The definition of the products. An output takes one fused multiply-add for each block, from the
 * first block to the last. docs/products.md has the same in prose.
 */
#include "kernel/quant/reference/reference.h"

#include "base/fma.h"
#include "base/size.h"

/* One step of one row of a panel. */
typedef struct weight_step {
    size_t block_size;
    int8_t values[FP4_STEP];
    float scales[2]; /* of each half */
} weight_step;

static uint32_t read_scale(const fp4_panel *panel, size_t col, size_t row)
{
    const fp4_format_info *info = &panel->format->info;
    const uint8_t *first =
        panel->scales + col / info->block_size * info->scale_bytes * FP4_PANEL_ROWS;
    uint32_t scale = 0;

    for (size_t i = 0; i < info->scale_bytes; i++)
        scale |= (uint32_t)first[i * FP4_PANEL_ROWS + row] << 8 * i;
    return scale;
}

static weight_step read_weights(const fp4_panel *panel, size_t step, size_t row)
{
    const fp4_format_row *format = panel->format;
    weight_step w = {.block_size = format->info.block_size};
    uint32_t scale = 0;

    for (size_t i = 0; i < FP4_STEP; i++) {
        const size_t col = step * FP4_STEP + i;
        const uint8_t *word = panel->codes + col / 8 * FP4_CODE_LINE + row * FP4_CODE_WORD;
        const unsigned code = (unsigned)word[i % 8 / 2] >> (i % 2 * 4) & 0xF;

        if (i % FP4_HALF_STEP == 0) {
            scale = read_scale(panel, col, row);
            w.scales[i / FP4_HALF_STEP] = fp4_integer_scale(format, scale);
        }
        w.values[i] = fp4_grid_integers[fp4_block_grid(format, scale)][code];
    }
    return w;
}

static float dot_of_floats(const float *w, const float *x, size_t count)
{
    float dot = w[0] * x[0];

    for (size_t i = 1; i < count; i++)
        dot = fp4_fma(w[i], x[i], dot);
    return dot;
}

static float add_floats(float sum, const weight_step *w, const float *x)
{
    float values[FP4_STEP];

    for (size_t i = 0; i < FP4_STEP; i++)
        values[i] = (float)w->values[i];
    for (size_t first = 0; first < FP4_STEP; first += w->block_size)
        sum = fp4_fma(dot_of_floats(values + first, x + first, w->block_size),
                      w->scales[first / FP4_HALF_STEP], sum);
    return sum;
}

/* A block ends wherever either operand's scale changes. */
static float add_integers(float sum, const weight_step *w, const fp4_integers x[2], size_t x_block)
{
    const size_t block = fp4_min_size(w->block_size, x_block);

    for (size_t first = 0; first < FP4_STEP; first += block) {
        const size_t half = first / FP4_HALF_STEP;
        int32_t dot = 0;

        for (size_t i = first; i < first + block; i++)
            dot +=
                w->values[i] * x[i / FP4_HALF_STEP].values[fp4_integer_position(i % FP4_HALF_STEP)];
        sum = fp4_fma((float)dot, w->scales[half] * x[half].scale, sum);
    }
    return sum;
}

void fp4_scalar_multiply(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
    const float *floats = x.steps;
    const fp4_integers *integers = x.steps;

    for (size_t step = 0; step < weights->steps; step++) {
        for (size_t out = 0; out < FP4_PANEL_ROWS; out++) {
            const weight_step w = read_weights(weights, step, out);

            for (size_t row = 0, at = step * x.rows; row < x.rows; row++, at++)
                sums[row][out] =
                    x.integer_block
                        ? add_integers(sums[row][out], &w, integers + 2 * at, x.integer_block)
                        : add_floats(sums[row][out], &w, floats + FP4_STEP * at);
        }
    }
}

void fp4_scalar_multiply_decoded(fp4_sums *sums, const fp4_decoded *weights, fp4_batch x)
{
    for (size_t at = 0; at < weights->steps * x.rows; at++) {
        float values[FP4_STEP];

        if (x.integer_block)
            fp4_integers_to_floats(values, (const fp4_integers *)x.steps + 2 * at);
        else
            memcpy(values, (const float *)x.steps + FP4_STEP * at, sizeof values);
        for (size_t out = 0; out < FP4_PANEL_ROWS; out++)
            sums[at % x.rows][out] +=
                dot_of_floats(weights->values[out] + at / x.rows * FP4_STEP, values, FP4_STEP);
    }
}

void fp4_scalar_finish(const fp4_outputs *out, fp4_sums *sums)
{
    for (size_t row = 0; row < out->rows; row++) {
        uint8_t *y = out->y + out->y_rows[row] * out->y_stride;

        for (size_t i = 0; i < out->count; i++) {
            float value = sums[row][out->first_lane + i] * out->tensor_scales[i] + out->bias[i];

            if (out->accumulate)
                value += fp4_load_value(y, FP4_F32, i);
            fp4_store_value(y, FP4_F32, i, fp4_with_standard_nan(value));
        }
    }
}

void fp4_scalar_sum_rows(float (*sums)[FP4_SUM_COLS], const fp4_weighting *job)
{
    const fp4_view *tensor = job->tensor;
    const size_t count = job->count;
    float values[FP4_SUM_COLS];

    for (size_t row = 0; row < tensor->rows; row++) {
        const fp4_decoding decoding = fp4_row_decoding(tensor, row);

        fp4_scalar_dequantize((uint8_t *)values, FP4_F32, fp4_view_blocks(tensor, row, job->col),
                              count, &decoding);
        for (size_t i = 0; i < job->m; i++) {
            const float weight = fp4_load_value(job->x + i * job->x_stride, FP4_F32, row);

            for (size_t col = 0; col < count; col++)
                sums[i][col] = fp4_fma(weight, values[col], sums[i][col]);
        }
    }
}
