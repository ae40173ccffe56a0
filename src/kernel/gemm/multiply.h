/*
 * The loops of a product over a panel, and their copies for each format. A batch decodes each step
 * once, ahead of its rows. For very few rows that costs too much, and weights are used as they are
 * decoded.
 */
#ifndef FP4_KERNEL_GEMM_MULTIPLY_H
#define FP4_KERNEL_GEMM_MULTIPLY_H

#include "base/size.h"
#include "kernel/gemm/float_tile.h"
#include "kernel/gemm/integer_tile.h"

#define FEW_ROWS ((size_t)2)

/* An extension for dot products has nothing to offer floats, and leaves them to BASE_KERNELS. */
#ifdef BASE_KERNELS
#define HOLDS_FLOATS(x) false
#else
#define HOLDS_FLOATS(x) ((x).integer_block == 0)
#endif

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
    const fp4_integers *half = &x[first / FP4_HALF_STEP];
    vdot dot = block == FP4_STEP ? dot_join(start_dot(&x[0]), start_dot(&x[1])) : start_dot(half);

    FP4_UNROLL
    for (size_t i = first / 4; i < (first + block) / 4; i++)
        dot = continue_dot(dot, strip_integers(s, i), x, i);
    return vf_fma(vf_from_int(dot_total(dot)),
                  vf_mul(strip_scales(s, first), vf_splat(half->scale)), sum);
}

/* Strips and rows take turns, since each one's dot product is a single chain of dependent steps. */
FP4_INLINE void add_float_words(vfloat dots[FEW_ROWS][TILE_STRIPS], size_t rows,
                                const float_word words[TILE_STRIPS], const float *x, bool is_first)
{
    FP4_UNROLL
    for (size_t i = 0; i < 8 * rows; i++) {
        const size_t col = i / rows;
        const size_t row = i % rows;
        const vfloat activation = vf_splat(x[row * FP4_STEP + col]);

        FP4_UNROLL
        for (size_t s = 0; s < TILE_STRIPS; s++) {
            const vfloat value = float_of_word(&words[s], col);
            const vfloat dot = is_first && col == 0 ? vf_mul(value, activation)
                                                    : vf_fma(value, activation, dots[row][s]);

            dots[row][s] = vf_from_bits(vi_in_order(vi_bits(dot)));
        }
    }
}

/* One block from `first` on, for the TILE_STRIPS strips from `s` on, whose sums start at `sums`. */
FP4_INLINE void add_float_block(float *sums, size_t rows, strip s, const float *x, size_t first)
{
    vfloat dots[FEW_ROWS][TILE_STRIPS];
    float_word words[TILE_STRIPS];

    FP4_UNROLL
    for (size_t col = first; col < first + s.by.format->info.block_size; col += 8) {
        FP4_UNROLL
        for (size_t i = 0; i < TILE_STRIPS; i++)
            words[i] = strip_floats(strip_after(s, i), col / 8);
        add_float_words(dots, rows, words, x + col, col == first);
    }
    FP4_UNROLL
    for (size_t i = 0; i < rows * TILE_STRIPS; i++) {
        float *sum = sums + i / TILE_STRIPS * FP4_PANEL_ROWS + i % TILE_STRIPS * LANES;
        const vfloat scales = strip_scales(strip_after(s, i % TILE_STRIPS), first);

        vf_store(sum, vf_fma(dots[i / TILE_STRIPS][i % TILE_STRIPS], scales, vf_load(sum)));
    }
}

/* `count` rows from `row` on. */
FP4_INLINE void multiply_float_rows(fp4_sums *sums, const fp4_panel *panel, fp4_batch x, size_t row,
                                    size_t count, decoder by)
{
    for (size_t step = 0; step < panel->steps; step++) {
        const float *values = (const float *)x.steps + (step * x.rows + row) * FP4_STEP;

        prefetch_step(panel, step, by.format);
        for (size_t s = 0; s < PANEL_STRIPS; s += TILE_STRIPS) {
            FP4_UNROLL
            for (size_t first = 0; first < FP4_STEP; first += by.format->info.block_size)
                add_float_block((float *)(sums + row) + s * LANES, count,
                                strip_of(panel, step, s, by), values, first);
        }
    }
}

FP4_INLINE void multiply_integer_row(fp4_sums row_sums, const fp4_panel *panel,
                                     const fp4_integers *x, decoder by)
{
    const size_t block = by.format->info.block_size;
    vfloat sums[PANEL_STRIPS];

    FP4_UNROLL
    for (size_t s = 0; s < PANEL_STRIPS; s++)
        sums[s] = vf_load(row_sums + s * LANES);
    for (size_t step = 0; step < panel->steps; step++, x += 2) {
        prefetch_step(panel, step, by.format);
        FP4_UNROLL
        for (size_t first = 0; first < FP4_STEP; first += block) {
            FP4_UNROLL
            for (size_t s = 0; s < PANEL_STRIPS; s++)
                sums[s] = add_integer_block(sums[s], strip_of(panel, step, s, by), x, first, block);
        }
    }
    FP4_UNROLL
    for (size_t s = 0; s < PANEL_STRIPS; s++)
        vf_store(row_sums + s * LANES, sums[s]);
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
        const float_word values = strip_floats(s, word);

        FP4_UNROLL
        for (size_t i = 0; i < 8; i++)
            out->values[8 * word + i][index] = float_of_word(&values, i);
    }
    out->scales[0][index] = strip_scales(s, 0);
    out->scales[1][index] = strip_scales(s, FP4_HALF_STEP);
}

typedef union decoded_strips {
    integer_strips integers;
    float_strips floats;
} decoded_strips;

FP4_INLINE void decode_strip(decoded_strips *out, size_t index, strip s, bool is_float)
{
    if (is_float)
        decode_floats(&out->floats, index, s);
    else
        decode_integers(&out->integers, index, s);
}

/* The TILE_STRIPS strips from `first` on. */
FP4_INLINE void decode_strips(decoded_strips *out, strip first, bool is_float)
{
    if (first.by.is_general) {
        FP4_ROLLED
        for (size_t s = 0; s < TILE_STRIPS; s++)
            decode_strip(out, s, strip_after(first, s), is_float);
    } else {
        FP4_UNROLL
        for (size_t s = 0; s < TILE_STRIPS; s++)
            decode_strip(out, s, strip_after(first, s), is_float);
    }
}

FP4_INLINE void multiply_batch(fp4_sums *sums, const fp4_panel *panel, fp4_batch x, bool is_float,
                               decoder by)
{
    const size_t block = by.format->info.block_size;
    decoded_strips w;

    for (size_t step = 0; step < panel->steps; step++) {
        const size_t at = step * x.rows;

        prefetch_step(panel, step, by.format);
        for (size_t first = 0; first < PANEL_STRIPS; first += TILE_STRIPS) {
            float *out = (float *)sums + first * LANES;

            decode_strips(&w, strip_of(panel, step, first, by), is_float);
            if (!is_float)
                multiply_integers(out, &w.integers, (const fp4_integers *)x.steps + at * 2, x.rows,
                                  fp4_min_size(block, x.integer_block),
                                  !by.is_general && by.format->scale_type->mantissa_bits == 0);
            else if (block == FP4_STEP) /* as constants, each gets a copy of its own */
                multiply_floats(out, &w.floats, (const float *)x.steps + at * FP4_STEP, x.rows,
                                FP4_STEP);
            else
                multiply_floats(out, &w.floats, (const float *)x.steps + at * FP4_STEP, x.rows,
                                FP4_HALF_STEP);
        }
    }
}

FP4_INLINE void multiply(fp4_sums *sums, const fp4_panel *weights, fp4_batch x, decoder by)
{
    const fp4_panel panel = *weights; /* which no store can change */

    if (x.integer_block >= by.format->info.block_size && x.rows == 1) {
        multiply_integer_row(sums[0], &panel, x.steps, by);
    } else if (!HOLDS_FLOATS(x)) {
        multiply_batch(sums, &panel, x, false, by);
    } else if (x.rows > FEW_ROWS + 1) {
        multiply_batch(sums, &panel, x, true, by);
    } else {
        if (x.rows >= FEW_ROWS)
            multiply_float_rows(sums, &panel, x, 0, FEW_ROWS, by);
        if (x.rows != FEW_ROWS)
            multiply_float_rows(sums, &panel, x, x.rows - 1, 1, by);
    }
}

#define DEFINE_MULTIPLIER(format, ...)                                                             \
    static void multiply_##format(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)           \
    {                                                                                              \
        multiply(sums, weights, x, (decoder){FP4_TUNED_ROW(format), false, NULL});                 \
    }
#define LIST_MULTIPLIER(format, ...) multiply_##format,

FP4_TUNED_FORMATS(DEFINE_MULTIPLIER)
static fp4_multiply_kernel *const multipliers[] = {FP4_TUNED_FORMATS(LIST_MULTIPLIER)};

/* One loop for any number of rows, which keeps it small. */
FP4_SHARED void multiply_generally(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
    uint8_t made[TABLE_COUNT][16];

    make_tables(made, weights->format);
    multiply_batch(sums, weights, x, HOLDS_FLOATS(x), (decoder){weights->format, true, made});
}

static void simd_multiply(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
#ifdef BASE_KERNELS
    if (x.integer_block == 0) {
        BASE_KERNELS.multiply(sums, weights, x);
        return;
    }
#endif
    if (fp4_is_tuned(weights->format))
        multipliers[fp4_format_index(weights->format)](sums, weights, x);
    else
        multiply_generally(sums, weights, x);
}

#endif
