/* The definition of each arithmetic. docs/matmul.md has the same in prose. */
#include "kernel/gemm/reference.h"

#include "base/exact_sum.h"
#include "base/fma.h"
#include "kernel/quant/reference/reference.h"

/* One span of one row of a panel, padded with zeros to whole K steps. */
typedef struct integer_weights {
    size_t cols;
    size_t block;
    int8_t values[FP4_SPAN];       /* in the order of fp4_integer_position() */
    float scales[FP4_SPAN_HALVES]; /* of each half K step */
} integer_weights;

static integer_weights read_integers(const fp4_panel *span, size_t row)
{
    const fp4_format_row *format = span->format;
    integer_weights w = {
        fp4_divide_up(span->cols, FP4_KR) * FP4_KR, format->info.block_size, {0}, {0}};

    for (size_t first = 0; first < w.cols; first += FP4_HALF_KR) {
        const uint32_t scale = fp4_load_scale(format, fp4_panel_scale(span, row, first), 0);

        w.scales[first / FP4_HALF_KR] = fp4_integer_scale(format, scale);
        for (size_t i = first; i < first + FP4_HALF_KR; i++) {
            int8_t *value = &w.values[fp4_integer_position(i)];

            if (format->info.element_bits == 8) {
                memcpy(value, span->codes + fp4_interleaved_offset(FP4_UNIT_INT8_WORD, row, i), 1);
                continue;
            }
            const unsigned pair = span->codes[fp4_interleaved_offset(FP4_UNIT_WORD, row, i / 2)];
            *value = fp4_grid_integers[fp4_block_grid(format, scale)][pair >> i % 2 * 4 & 0xF];
        }
    }
    return w;
}

static int32_t dot_of_integers(const int8_t *w, const int8_t *x, size_t count)
{
    int32_t dot = 0;

    for (size_t i = 0; i < count; i++)
        dot += w[i] * x[i];
    return dot;
}

static float dot_of_floats(const float *w, const float *x, size_t count)
{
    float dot = w[0] * x[0];

    for (size_t i = 1; i < count; i++)
        dot = fp4_fma(w[i], x[i], dot);
    return dot;
}

/* A block ends wherever either operand's scale changes. */
static void add_integer_blocks(fp4_accumulators *acc, const fp4_panel *span, size_t row,
                               fp4_mc_block x)
{
    const integer_weights w = read_integers(span, row);
    const fp4_integer_span q = fp4_integers_of(x);
    const size_t block = fp4_min_size(w.block, x.integer_block);

    for (size_t i = 0; i < x.rows; i++) {
        for (size_t first = 0; first < w.cols; first += block) {
            const size_t half = first / FP4_HALF_KR;
            const int32_t dot = dot_of_integers(w.values + first, q.values[i] + first, block);

            acc[i][row] = fp4_fma((float)dot, w.scales[half] * q.scales[i][half], acc[i][row]);
        }
    }
}

void fp4_scalar_add_span(fp4_accumulators *acc, const fp4_panel *weights, size_t row,
                         fp4_mc_block x)
{
    const fp4_panel span = fp4_panel_columns(*weights, 0, FP4_SPAN);
    const integer_weights w = read_integers(&span, row);
    const fp4_integer_span q = fp4_integers_of(x);

    for (size_t i = 0; i < x.rows; i++) {
        double terms[FP4_SPAN_HALVES]; /* each of them exact */

        for (size_t half = 0, first = 0; half < FP4_SPAN_HALVES; half++, first += FP4_HALF_KR)
            terms[half] = (double)w.scales[half] *
                          dot_of_integers(w.values + first, q.values[i] + first, FP4_HALF_KR);
        acc[i][row] =
            fp4_fma(fp4_round_exact_sum(terms, FP4_SPAN_HALVES), q.terms[i].scale, acc[i][row]);
    }
}

static void add_float_blocks(fp4_accumulators *acc, const fp4_panel *span, size_t row,
                             fp4_mc_block x)
{
    const integer_weights w = read_integers(span, row);
    fp4_float_span values;

    for (size_t i = 0; i < FP4_SPAN; i++)
        values[i] = (float)w.values[fp4_integer_position(i)];
    for (size_t i = 0; i < x.rows; i++)
        for (size_t first = 0; first < w.cols; first += w.block)
            acc[i][row] =
                fp4_fma(dot_of_floats(values + first, fp4_floats_of(x)[i] + first, w.block),
                        w.scales[first / FP4_HALF_KR], acc[i][row]);
}

/* Under a tensor scale of 1. */
static void dequantize_span(fp4_float_span values, const fp4_panel *span, size_t row)
{
    const fp4_format_row *format = span->format;
    const size_t block = format->info.block_size;
    uint8_t codes[sizeof(fp4_float_span)];

    fp4_float_packer.unpack(codes, span, row);
    if (fp4_is_float_format(format)) {
        fp4_scalar_widen(values, codes, fp4_dtype_of_format(format), span->cols);
        return;
    }
    for (size_t first = 0; first < span->cols; first += block)
        fp4_scalar_dequantize(
            (uint8_t *)(values + first), FP4_F32,
            (fp4_blocks){codes + fp4_code_bytes(format, first), fp4_panel_scale(span, row, first)},
            fp4_min_size(block, span->cols - first),
            &(fp4_decoding){format, 1, false, row % format->info.block_rows});
}

static void add_dequantized(fp4_accumulators *acc, const fp4_panel *span, size_t row,
                            fp4_mc_block x)
{
    const fp4_integer_span q = fp4_integers_of(x);
    fp4_float_span w = {0};
    fp4_float_span values;

    dequantize_span(w, span, row);
    for (size_t i = 0; i < x.rows; i++) {
        for (size_t col = 0; col < FP4_SPAN; col++)
            values[col] = x.integer_block ? (float)q.values[i][fp4_integer_position(col)] *
                                                q.scales[i][col / FP4_HALF_KR]
                                          : fp4_floats_of(x)[i][col];
        for (size_t first = 0; first < span->cols; first += FP4_KR)
            acc[i][row] += dot_of_floats(w + first, values + first, FP4_KR);
    }
}

typedef void span_adder(fp4_accumulators *acc, const fp4_panel *span, size_t row, fp4_mc_block x);

static void multiply(fp4_accumulators *acc, const fp4_panel *weights, fp4_mc_block x,
                     span_adder *add)
{
    for (size_t col = 0; col < weights->cols; col += FP4_SPAN, x = fp4_mc_block_after(x, 1)) {
        const fp4_panel span = fp4_panel_columns(*weights, col, FP4_SPAN);

        for (size_t row = 0; row < FP4_NR; row++)
            add(acc, &span, row, x);
    }
}

void fp4_scalar_integer_blocks(fp4_accumulators *acc, const fp4_panel *weights, fp4_mc_block x)
{
    multiply(acc, weights, x, add_integer_blocks);
}

void fp4_scalar_integer_spans(fp4_accumulators *acc, const fp4_panel *weights, fp4_mc_block x)
{
    multiply(acc, weights, x, fp4_scalar_add_span);
}

void fp4_scalar_float_blocks(fp4_accumulators *acc, const fp4_panel *weights, fp4_mc_block x)
{
    multiply(acc, weights, x, add_float_blocks);
}

void fp4_scalar_dequantized(fp4_accumulators *acc, const fp4_panel *weights, fp4_mc_block x)
{
    multiply(acc, weights, x, add_dequantized);
}
