/*
 * The loops of a product over a panel, and their copies for each format. A batch decodes each step
 * once, ahead of its rows. For very few rows that costs too much, and weights are used as they are
 * decoded.
 */
#ifndef FP4_KERNEL_SIMD_MULTIPLY_H
#define FP4_KERNEL_SIMD_MULTIPLY_H

#include "base/size.h"
#include "kernel/simd/tile.h"

#define FEW_ROWS ((size_t)2)

FP4_INLINE void prefetch_step(const fp4_panel *panel, size_t step, const fp4_format_row *format)
{
    FP4_UNROLL
    for (size_t at = 0; at < FP4_STEP_CODE_BYTES; at += FP4_CACHE_LINE)
        prefetch(panel->next_codes + step * panel->next_codes_stride + at);
    prefetch(panel->next_scales + step * fp4_step_scale_bytes(format));
}

FP4_INLINE vfloat add_integer_block(vfloat sum, strip s, const fp4_integers x[2], size_t first,
                                    size_t block)
{
    vint dot = start_dot(&x[first / FP4_HALF_STEP]);

    if (block == FP4_STEP)
        dot = vi_dot_join(dot, start_dot(&x[1]));
    FP4_UNROLL
    for (size_t i = first / 4; i < (first + block) / 4; i++)
        dot = vi_in_order(vi_dot_add(dot, strip_integers(s, i), four_integers(x, i)));
    return add_dot(sum, dot,
                   vf_mul(strip_scales(s, first), vf_splat(x[first / FP4_HALF_STEP].scale)));
}

FP4_INLINE void add_float_word(vfloat dots[FEW_ROWS], size_t rows, strip s, const float *x,
                               size_t word, bool is_first)
{
    vfloat values[8];

    strip_floats(values, s, word);
    FP4_UNROLL
    for (size_t i = 0; i < 8 * rows; i++) {
        const vfloat value = values[i / rows];
        const vfloat activation = vf_splat(x[i % rows * FP4_STEP + 8 * word + i / rows]);
        vfloat *dot = &dots[i % rows];

        *dot = is_first && i < rows ? vf_mul(value, activation) : vf_fma(value, activation, *dot);
        if (i / rows == 7)
            *dot = vf_from_bits(vi_in_order(vi_bits(*dot)));
    }
}

/* Strips take turns, since each one's sum is a single chain of dependent steps. */
FP4_INLINE void add_float_block(vfloat sums[][PANEL_STRIPS], size_t rows, const fp4_panel *panel,
                                size_t step, const float *x, size_t first,
                                const fp4_format_row *format)
{
    vfloat dots[PANEL_STRIPS][FEW_ROWS];

    FP4_UNROLL
    for (size_t col = first; col < first + format->info.block_size; col += 8) {
        FP4_UNROLL
        for (size_t s = 0; s < PANEL_STRIPS; s++)
            add_float_word(dots[s], rows, strip_of(panel, step, s, format), x, col / 8,
                           col == first);
    }
    FP4_UNROLL
    for (size_t i = 0; i < PANEL_STRIPS * rows; i++) {
        const size_t s = i / rows;
        vfloat *sum = &sums[i % rows][s];

        *sum =
            vf_fma(dots[s][i % rows], strip_scales(strip_of(panel, step, s, format), first), *sum);
    }
}

/* `count` rows from `row` on: 1 for integers. */
FP4_INLINE void multiply_few(fp4_sums *sums, const fp4_panel *panel, fp4_batch x, size_t row,
                             size_t count, bool is_float, const fp4_format_row *format)
{
    const size_t block = format->info.block_size;
    vfloat own[FEW_ROWS][PANEL_STRIPS];

    FP4_UNROLL
    for (size_t i = 0; i < count * PANEL_STRIPS; i++)
        own[i / PANEL_STRIPS][i % PANEL_STRIPS] =
            vf_load(sums[row + i / PANEL_STRIPS] + i % PANEL_STRIPS * LANES);
    for (size_t step = 0, at = row; step < panel->steps; step++, at += x.rows) {
        prefetch_step(panel, step, format);
        FP4_UNROLL
        for (size_t first = 0; first < FP4_STEP; first += block) {
            if (is_float) {
                add_float_block(own, count, panel, step, (const float *)x.steps + at * FP4_STEP,
                                first, format);
                continue;
            }
            FP4_UNROLL
            for (size_t s = 0; s < PANEL_STRIPS; s++)
                own[0][s] = add_integer_block(own[0][s], strip_of(panel, step, s, format),
                                              (const fp4_integers *)x.steps + 2 * at, first, block);
        }
    }
    FP4_UNROLL
    for (size_t i = 0; i < count * PANEL_STRIPS; i++)
        vf_store(sums[row + i / PANEL_STRIPS] + i % PANEL_STRIPS * LANES,
                 own[i / PANEL_STRIPS][i % PANEL_STRIPS]);
}

FP4_INLINE void decode_integers(integer_strips *out, size_t index, strip s)
{
    FP4_UNROLL
    for (size_t i = 0; i < FP4_STEP / 4; i++)
        out->values[i][index] = strip_integers(s, i);
    out->scales[0][index] = strip_scales(s, 0);
    out->scales[1][index] = strip_scales(s, FP4_HALF_STEP);
}

FP4_INLINE void decode_floats(float_strips *out, size_t index, strip s)
{
    for (size_t word = 0; word < STEP_WORDS; word++) {
        vfloat values[8];

        strip_floats(values, s, word);
        FP4_UNROLL
        for (size_t i = 0; i < 8; i++)
            out->values[8 * word + i][index] = values[i];
    }
    out->scales[0][index] = strip_scales(s, 0);
    out->scales[1][index] = strip_scales(s, FP4_HALF_STEP);
}

FP4_INLINE void multiply_batch(fp4_sums *sums, const fp4_panel *panel, fp4_batch x, bool is_float,
                               const fp4_format_row *format)
{
    const size_t block = format->info.block_size;
    integer_strips integers;
    float_strips floats;

    for (size_t step = 0; step < panel->steps; step++) {
        prefetch_step(panel, step, format);
        for (size_t first = 0; first < PANEL_STRIPS; first += TILE_STRIPS) {
            float *out = (float *)sums + first * LANES;

            FP4_UNROLL
            for (size_t s = 0; s < TILE_STRIPS; s++) {
                if (is_float)
                    decode_floats(&floats, s, strip_of(panel, step, first + s, format));
                else
                    decode_integers(&integers, s, strip_of(panel, step, first + s, format));
            }
            if (is_float)
                multiply_floats(out, &floats, (const float *)x.steps + step * x.rows * FP4_STEP,
                                x.rows, block);
            else
                multiply_integers(out, &integers, (const fp4_integers *)x.steps + step * x.rows * 2,
                                  x.rows, fp4_min_size(block, x.integer_block),
                                  fp4_scale_type(format)->mantissa_bits == 0);
        }
    }
}

FP4_INLINE void multiply(fp4_sums *sums, const fp4_panel *weights, fp4_batch x,
                         const fp4_format_row *format)
{
    const fp4_panel panel = *weights; /* which no store can change */

    if (x.integer_block >= format->info.block_size && x.rows == 1) {
        multiply_few(sums, &panel, x, 0, 1, false, format);
    } else if (x.integer_block != 0) {
        multiply_batch(sums, &panel, x, false, format);
    } else if (x.rows > FEW_ROWS + 1) {
        multiply_batch(sums, &panel, x, true, format);
    } else {
        if (x.rows >= FEW_ROWS)
            multiply_few(sums, &panel, x, 0, FEW_ROWS, true, format);
        if (x.rows != FEW_ROWS)
            multiply_few(sums, &panel, x, x.rows - 1, 1, true, format);
    }
}

#define DEFINE_MULTIPLIER(format, ...)                                                             \
    static void multiply_##format(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)           \
    {                                                                                              \
        multiply(sums, weights, x, &fp4_format_rows[format]);                                      \
    }
#define LIST_MULTIPLIER(format, ...) [format] = multiply_##format,

FP4_FORMATS(DEFINE_MULTIPLIER)
static fp4_multiply_kernel *const multipliers[] = {FP4_FORMATS(LIST_MULTIPLIER)};

static void simd_multiply(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
    multipliers[weights->format->format](sums, weights, x);
}

#endif
