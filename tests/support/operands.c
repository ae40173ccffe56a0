#include "support/operands.h"

#include "support/harness.h"

#include <stdlib.h>

fp4_format random_format(rng *r)
{
    return (fp4_format)random_between(r, FP4_MXFP4, FP4_IF4);
}

static uint8_t random_scale(fp4_format format, rng *r)
{
    if (format == FP4_MXFP4)
        return (uint8_t)(random_below(r, 50) ? random_between(r, 120, 130)
                                             : random_between(r, 0, 2));
    return (uint8_t)(random_between(r, 0, 0x7E) |
                     (format == FP4_IF4 ? random_between(r, 0, 1) << 7 : 0));
}

random_weights random_weights_new(fp4_format format, size_t rows, size_t cols, rng *r)
{
    const bool has_tensor_scale = fp4_format_describe(format)->has_tensor_scale;
    const size_t gap = random_below(r, 2) * random_below(r, 40);
    fp4_sizes sizes;

    assert_ok(fp4_tensor_sizes(&sizes, format, rows, cols));
    random_weights w = {.codes = strided_new(rows, sizes.row_code_bytes, gap),
                        .scales = strided_new(rows, sizes.row_scale_bytes, gap / 3)};
    w.tensor = (fp4_tensor){
        format,
        rows,
        cols,
        w.codes.buffer.data,
        w.scales.buffer.data,
        .tensor_scale = has_tensor_scale ? (float)random_uniform(r) : 1,
        .row_scales = random_below(r, 2) ? calloc(rows + 1, sizeof(float)) : NULL,
        .codes_stride = w.codes.stride,
        .scales_stride = w.scales.stride,
    };
    for (size_t row = 0; row < rows; row++) {
        for (size_t i = 0; i < sizes.row_code_bytes; i++)
            row_of(w.codes, row)[i] = (uint8_t)random_bits(r);
        for (size_t i = 0; i < sizes.row_scale_bytes; i++)
            row_of(w.scales, row)[i] = random_scale(format, r);
        if (w.tensor.row_scales)
            w.tensor.row_scales[row] = has_tensor_scale ? (float)random_uniform(r) : 1;
    }
    guarded_make_read_only(w.codes.buffer);
    guarded_make_read_only(w.scales.buffer);
    return w;
}

void random_weights_free(random_weights w)
{
    free(w.tensor.row_scales);
    guarded_free(w.codes.buffer);
    guarded_free(w.scales.buffer);
}

void choose_activations(fp4_matmul_options *options, rng *r)
{
    const way *how = &ways[random_below(r, WAY_COUNT)];

    options->activations = (fp4_activation_kind)random_below(r, 3);
    if (options->activations != FP4_ACT_QUANTIZED)
        return;
    options->activation_format = how->format;
    options->activation_rule = how->rule;
    if (how->format != FP4_MXFP4 && random_below(r, 2))
        options->activation_scale = 0.01F;
}

float *random_floats(size_t count, rng *r)
{
    float *values = calloc(count + 1, sizeof(float));
    float size = 0;

    for (size_t i = 0; i < count; i++) {
        if (i % 40 == 0)
            size = random_below(r, 10) ? ldexpf(1, random_between(r, -6, 3)) : 0;
        values[i] = size * random_gaussian(r);
    }
    return values;
}

static operand operand_new(size_t cols, size_t block)
{
    return (operand){cols, block, calloc(cols + 32, sizeof(float)),
                     calloc(cols / block + 2, sizeof(float)), 1};
}

operand operand_of_weights(const fp4_tensor *w, size_t row)
{
    operand o = operand_new(w->cols, fp4_format_describe(w->format)->block_size);

    o.tensor_scale = w->row_scales ? w->row_scales[row] : w->tensor_scale;
    for (size_t i = 0; i < w->cols; i++) {
        const uint8_t code = w->codes[row * w->codes_stride + i / 2] >> i % 2 * 4 & 0xF;
        const uint8_t scale = w->scales[row * w->scales_stride + i / o.block];
        const bool is_flagged = w->format == FP4_IF4 && scale > 0x7F;

        if (w->format == FP4_NVINT4 || is_flagged) {
            o.numbers[i] = (float)(code < 8 ? code : code - 16);
            o.scales[i / o.block] = fp4_e4m3_decode(scale & 0x7F) * (is_flagged ? 6.0F / 7 : 1);
        } else {
            o.numbers[i] = 2 * fp4_e2m1_decode(code) + 0.0F;
            o.scales[i / o.block] =
                (w->format == FP4_MXFP4 ? fp4_e8m0_decode(scale) : fp4_e4m3_decode(scale)) / 2;
        }
    }
    return o;
}

static operand as_int8(const float *x, size_t cols)
{
    const operand o = operand_new(cols, 32);

    for (size_t i = 0; i < cols; i++)
        o.scales[i / 32] = fmaxf(o.scales[i / 32], fabsf(x[i]) / 127);
    for (size_t i = 0; i < cols; i++)
        if (o.scales[i / 32] != 0)
            o.numbers[i] = fminf(fmaxf(rintf(x[i] / o.scales[i / 32]), -127), 127);
    return o;
}

static operand as_quantized(const float *x, size_t cols, const fp4_matmul_options *options)
{
    const fp4_quantize_options how = {options->activation_rule,
                                      .tensor_scale = options->activation_scale,
                                      .backend = FP4_BACKEND_SCALAR};
    fp4_tensor row;

    assert_ok(fp4_tensor_alloc(&row, options->activation_format, 1, cols));
    assert_ok(fp4_quantize(&row, x, FP4_F32, &how));
    operand o = operand_of_weights(&row, 0);
    fp4_tensor_free(&row);

    for (size_t i = 0; i * o.block < cols; i++)
        o.scales[i] *= o.tensor_scale;
    o.tensor_scale = 1;
    return o;
}

operand operand_of_activations(const float *x, size_t cols, const fp4_matmul_options *options)
{
    if (options->activations == FP4_ACT_INT8)
        return as_int8(x, cols);
    if (options->activations == FP4_ACT_QUANTIZED)
        return as_quantized(x, cols, options);

    const operand o = {cols, 32, calloc(cols + 32, sizeof(float)), NULL, 1};
    for (size_t i = 0; i < cols; i++)
        o.numbers[i] = x[i];
    return o;
}

void operand_free(operand o)
{
    free(o.numbers);
    free(o.scales);
}

float defined_product(operand w, operand x)
{
    const size_t block = w.block < x.block ? w.block : x.block;
    float sum = 0;

    for (size_t first = 0; first < w.cols; first += block) {
        const float scale = w.scales[first / w.block] * (x.scales ? x.scales[first / x.block] : 1);
        float dot = 0;

        for (size_t i = first; i < first + block; i++)
            dot = fmaf(w.numbers[i], x.numbers[i], dot); /* exact, for integers */
        sum = fmaf(dot, scale, sum);
    }
    return sum * w.tensor_scale;
}
