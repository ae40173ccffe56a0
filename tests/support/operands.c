#include "support/operands.h"

#include "support/family.h"
#include "support/inputs.h"
#include "support/oracle.h"

#include <stdlib.h>
#include <string.h>

const fp4_matmul_options activation_kinds[KIND_COUNT] = {
    {.activations = FP4_ACT_FLOAT},
    {.activations = FP4_ACT_INT8},
    {.activations = FP4_ACT_INT8_FAST},
    {FP4_ACT_QUANTIZED, .activation_format = FP4_INT8_G32},
    {FP4_ACT_QUANTIZED, .activation_format = FP4_MXFP8_E4M3},
    {FP4_ACT_QUANTIZED, .activation_format = FP4_IF3},
};

fp4_format random_format(rng *r)
{
    fp4_format last = FP4_IF4;

    for (bool takes_all = !random_below(r, 2); takes_all && fp4_format_next(last);)
        last = fp4_format_next(last);
    return (fp4_format)random_between(r, FP4_MXFP4, (int)last);
}

static uint8_t random_exponent(rng *r)
{
    return (uint8_t)(random_below(r, 50) ? random_between(r, 120, 130) : random_between(r, 0, 2));
}

/* The codes that one-byte scales keep to, so that spans of every spread come up. */
typedef struct code_range {
    int least;
    int greatest;
} code_range;

static code_range random_code_range(fp4_format format, rng *r)
{
    const bool is_e8m0 =
        !has_tables(format) && largest_scale(format) == 0xFE && format != FP4_NVFP4_UE5M3;
    const int least = is_e8m0 ? 115 : random_between(r, 0, 30);
    const int binades = (int[]){0, 3, 4, is_e8m0 ? 12 : 9, is_e8m0 ? 13 : 11}[random_below(r, 5)];

    return (code_range){least, binades ? least + binades * (is_e8m0 ? 1 : 8) : 0};
}

/* The index-th of a block's. */
static uint8_t random_scale_byte(fp4_format format, size_t index, code_range range, rng *r)
{
    const size_t bytes = fp4_format_describe(format)->scale_bytes;
    const int e4m3 = random_between(r, 0, 0x7E);

    if (bytes >= 8 && index >= 8)
        return random_exponent(r);
    if (bytes >= 8)
        return (uint8_t)(e4m3 | random_between(r, 0, 1) << 7);
    if (format == FP4_INT8_G32 && index == 1)
        return (uint8_t)(random_between(r, 0, 0x3F) | random_between(r, 0, 1) << 7);
    if (bytes > 1)
        return (uint8_t)(index + 1 < bytes ? random_bits(r) : random_exponent(r) / 2U);
    if (range.greatest && !has_flag(format))
        return (uint8_t)random_between(r, range.least, range.greatest);
    if (largest_scale(format) == 0xFE)
        return format == FP4_NVFP4_UE5M3 ? (uint8_t)random_between(r, 0, 0xFE) : random_exponent(r);
    return (uint8_t)(e4m3 | (has_flag(format) ? random_between(r, 0, 1) << 7 : 0));
}

static float random_tensor_scale(fp4_format format, rng *r)
{
    if (!fp4_format_describe(format)->has_tensor_scale)
        return 1;
    return format == FP4_MXFP4_PHASE ? 1 + (float)random_uniform(r) / 2 : (float)random_uniform(r);
}

random_weights random_weights_new(fp4_format format, size_t rows, size_t cols, rng *r)
{
    const fp4_format_info *info = fp4_format_describe(format);
    const size_t gap = random_below(r, 2) * random_below(r, 40);
    const code_range range = random_code_range(format, r);
    fp4_sizes sizes;

    assert_ok(fp4_tensor_sizes(&sizes, format, rows, cols));
    random_weights w = {.codes = strided_new(rows, sizes.row_code_bytes, gap),
                        .scales = strided_new(sizes.scale_rows, sizes.row_scale_bytes, gap / 3)};
    w.tensor = (fp4_tensor){
        format,
        rows,
        cols,
        w.codes.buffer.data,
        w.scales.buffer.data,
        .tensor_scale = random_tensor_scale(format, r),
        .row_scales =
            random_below(r, 2) || info->has_row_scales ? calloc(rows + 1, sizeof(float)) : NULL,
        .codes_stride = w.codes.stride,
        .scales_stride = w.scales.stride,
    };
    for (size_t row = 0; row < rows; row++) {
        for (size_t i = 0; i < sizes.row_code_bytes; i++) /* FP8's stay finite */
            row_of(w.codes, row)[i] =
                (uint8_t)random_bits(r) &
                (info->element_bits == 8 && format != FP4_INT8_G32 ? 0xEF : 0xFF);
        for (size_t i = 0; row < sizes.scale_rows && i < sizes.row_scale_bytes; i++)
            row_of(w.scales, row)[i] = random_scale_byte(format, i % info->scale_bytes, range, r);
        if (w.tensor.row_scales)
            w.tensor.row_scales[row] = random_tensor_scale(format, r);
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
    way how = random_way(r);

    while (band_of(how) > 1)
        how = random_way(r);
    options->activations = (fp4_activation_kind)random_below(r, 4);
    if (options->activations != FP4_ACT_QUANTIZED)
        return;
    options->activation_format = how.format;
    options->activation_rule = how.rule;
    if (fp4_format_describe(how.format)->has_tensor_scale && random_below(r, 2))
        options->activation_scale = how.format == FP4_MXFP4_PHASE ? 1.5F : 0.01F;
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
                     calloc(cols / block + 2, sizeof(float)), .tensor_scale = 1};
}

static operand as_floats(size_t cols)
{
    return (operand){cols, 32, calloc(cols + 32, sizeof(float)), .tensor_scale = 1};
}

static bool fits_integers(fp4_format format)
{
    const size_t block = fp4_format_describe(format)->block_size;

    return (block == 16 || block == 32) && (grid_of(format, 0).unit != 0 || format == FP4_INT8_G32);
}

operand operand_of_weights(const fp4_tensor *w, size_t row)
{
    operand o = fits_integers(w->format)
                    ? operand_new(w->cols, fp4_format_describe(w->format)->block_size)
                    : as_floats(w->cols);

    o.has_short_scales = fp4_format_describe(w->format)->scale_bytes == 1 && !has_flag(w->format);
    o.tensor_scale = w->row_scales ? w->row_scales[row] : w->tensor_scale;
    for (size_t i = 0; !o.scales && i < w->cols; i++)
        o.numbers[i] = value_at(w, row, i, 1);
    for (size_t first = 0; o.scales && first < w->cols; first += o.block) {
        const uint32_t scale = scale_at(w, row, first);
        grid g = grid_of(w->format, scale);

        g.unit = w->format == FP4_INT8_G32 ? 1 : g.unit;

        o.scales[first / o.block] =
            scale_value(w->format, scale) * (g.unit * step_of(w->format, scale));
        for (size_t i = first; i < first + o.block && i < w->cols; i++)
            o.numbers[i] = element_value(g, code_at(w, row, i)) / g.unit + 0.0F;
    }
    return o;
}

static operand as_int8(const float *x, size_t cols, size_t block)
{
    const operand o = operand_new(cols, block);

    for (size_t i = 0; i < cols; i++)
        o.scales[i / block] = fmaxf(o.scales[i / block], fabsf(x[i]) / 127);
    for (size_t i = 0; i < cols; i++)
        if (o.scales[i / block] != 0)
            o.numbers[i] = fminf(fmaxf(rintf(x[i] / o.scales[i / block]), -127), 127);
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
    for (size_t i = 0; !o.scales && i < cols; i++)
        o.numbers[i] = value_at(&row, 0, i, o.tensor_scale);
    fp4_tensor_free(&row);

    for (size_t i = 0; o.scales && i * o.block < cols; i++)
        o.scales[i] *= o.tensor_scale;
    o.tensor_scale = 1;
    return o;
}

operand operand_of_activations(const float *x, size_t cols, const fp4_matmul_options *options)
{
    if (options->activations == FP4_ACT_INT8 || options->activations == FP4_ACT_INT8_FAST)
        return as_int8(x, cols, options->activations == FP4_ACT_INT8 ? 32 : 128);
    if (options->activations == FP4_ACT_QUANTIZED)
        return as_quantized(x, cols, options);

    const operand o = as_floats(cols);
    for (size_t i = 0; i < cols; i++)
        o.numbers[i] = x[i];
    return o;
}

void operand_free(operand o)
{
    free(o.numbers);
    free(o.scales);
}

static float matmul_of_decoded(operand w, operand x)
{
    float sum = 0;

    for (size_t first = 0; first < w.cols; first += 32) {
        float dot = 0;

        for (size_t i = first; i < first + 32; i++)
            dot = fmaf(w.numbers[i], x.scales ? x.numbers[i] * x.scales[i / x.block] : x.numbers[i],
                       dot);
        sum += dot;
    }
    return sum * w.tensor_scale;
}

/* A number with a digit for each power of two from 2^-LEAST_POWER on. Digits may be any size. */
enum {
    LEAST_POWER = 180,
    DIGITS = 340
};

/*
 * Leaves digits of 0 and 1, and returns what is carried out of the top: -1 for a negative number.
 */
static int64_t carry_digits(int64_t digits[DIGITS])
{
    int64_t carry = 0;

    for (size_t i = 0; i < DIGITS; i++) {
        carry += digits[i];
        digits[i] = (int64_t)((uint64_t)carry & 1);
        carry = (carry - digits[i]) / 2;
    }
    return carry;
}

static float round_digits(int64_t digits[DIGITS])
{
    int64_t negated[DIGITS];
    double size = 0;
    int top = DIGITS - 1;

    for (size_t i = 0; i < DIGITS; i++)
        negated[i] = -digits[i];
    const bool is_negative = carry_digits(digits) < 0;
    if (is_negative) {
        carry_digits(negated);
        digits = negated;
    }
    while (top > 0 && !digits[top])
        top--;
    /* Far below a float's last place, it only matters whether there is anything. */
    for (int i = top; i >= 0; i--) {
        if (digits[i])
            size += ldexp(1, (i > top - 40 ? i : top - 40) - LEAST_POWER);
        if (digits[i] && i <= top - 40)
            break;
    }
    return (float)(is_negative ? -size : size);
}

static float matmul_of_spans(operand w, operand x)
{
    float sum = 0;

    for (size_t first = 0; first < w.cols; first += x.block) {
        int64_t digits[DIGITS] = {0};

        for (size_t i = first; i < first + x.block && i < w.cols; i++) {
            int exponent;
            const float fraction = frexpf(w.scales[i / w.block], &exponent);

            digits[exponent - 8 + LEAST_POWER] +=
                (int64_t)(fraction * 256) * (int64_t)(w.numbers[i] * x.numbers[i]);
        }
        sum = fmaf(round_digits(digits), x.scales[first / x.block], sum);
    }
    return sum * w.tensor_scale;
}

float defined_output(operand w, operand x)
{
    if (!w.scales)
        return matmul_of_decoded(w, x);
    if (x.block == 128 && w.has_short_scales)
        return matmul_of_spans(w, x);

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

float *defined_matmul(const float *x, size_t m, const fp4_tensor *w,
                      const fp4_matmul_options *options)
{
    float *y = calloc(m * w->rows + 1, sizeof *y);
    operand *tokens = calloc(m + 1, sizeof *tokens);

    for (size_t i = 0; i < m; i++)
        tokens[i] = operand_of_activations(x + i * w->cols, w->cols, options);
    for (size_t row = 0; row < w->rows; row++) {
        const operand weights = operand_of_weights(w, row);

        for (size_t i = 0; i < m; i++)
            y[i * w->rows + row] = defined_output(weights, tokens[i]);
        operand_free(weights);
    }
    for (size_t i = 0; i < m; i++)
        operand_free(tokens[i]);
    free(tokens);
    return y;
}

static oracle *oracle_of(fp4_dtype dtype)
{
    static oracle halves[3];

    if (!halves[dtype].values)
        halves[dtype] = oracle_for_dtype(dtype);
    return &halves[dtype];
}

uint32_t output_bits(float value, fp4_dtype dtype)
{
    static const uint32_t nans[] = {
        [FP4_F32] = 0x7FC00000, [FP4_BF16] = 0x7FC0, [FP4_F16] = 0x7E00};

    if (isnan(value))
        return nans[dtype];
    return dtype == FP4_F32 ? bits_of(value)
                            : oracle_encode(oracle_of(dtype), value, FP4_ROUND_NEAREST, false);
}

uint32_t bits_at(const void *values, fp4_dtype dtype, size_t index)
{
    const uint8_t *at = (const uint8_t *)values + index * size_of_dtype(dtype);
    uint32_t word;
    uint16_t half;

    if (dtype == FP4_F32) {
        memcpy(&word, at, sizeof word);
        return word;
    }
    memcpy(&half, at, sizeof half);
    return half;
}

float float_at(const void *values, fp4_dtype dtype, size_t index)
{
    const uint32_t bits = bits_at(values, dtype, index);

    return dtype == FP4_F32 ? float_of(bits) : oracle_decode(oracle_of(dtype), bits);
}
