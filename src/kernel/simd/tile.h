/*
 * Multiplies one step of decoded weights by a batch. A tile is TILE_STRIPS strips by some rows of
 * activations. Nothing here depends on the format.
 */
#ifndef FP4_KERNEL_SIMD_TILE_H
#define FP4_KERNEL_SIMD_TILE_H

#include "kernel/simd/strip.h"

#define TILE_STRIPS     ((size_t)2)
#define FLOAT_TILE_ROWS ((size_t)(REGISTERS < 32 ? 6 : 8))

/* Activations outgrow the second-level cache. */
#define ACTIVATION_PREFETCH_BYTES 3072

typedef struct integer_strips {
    vint values[FP4_STEP / 4][TILE_STRIPS];
    vfloat scales[2][TILE_STRIPS]; /* of each half step */
} integer_strips;

typedef struct float_strips {
    vfloat values[FP4_STEP][TILE_STRIPS];
    vfloat scales[2][TILE_STRIPS];
} float_strips;

/* The four activations that go with strip_integers(index), in every lane. */
FP4_INLINE vint four_integers(const fp4_integers step[2], size_t index)
{
    return vi_load_splat(step[index / 4].values + index % 4 * 4);
}

FP4_INLINE vint start_dot(const fp4_integers *x)
{
    return DOT_IN_HALVES ? vi_load_splat(x->start_halves) : vi_load_splat(&x->start);
}

FP4_INLINE vfloat add_dot(vfloat sum, vint dot, vfloat scales)
{
    return vf_fma(vf_from_int(vi_dot_total(dot)), scales, sum);
}

/*
 * Multipliers are what a product runs out of. If one scale is a power of two, adding exponents does
 * as well, provided that both are moderate: near enough to 1 that their product is normal.
 */
#define MODERATE_FROM     0x20800000U /* 2^-62 */
#define MODERATE_END      0x5E800000U /* 2^62 */
#define MIN_ROWS_TO_SHIFT 16          /* to repay checking the weights */

FP4_INLINE bool is_moderate(float scale)
{
    return fp4_to_bits(scale) - MODERATE_FROM < MODERATE_END - MODERATE_FROM;
}

FP4_INLINE bool are_moderate(vfloat scales)
{
    return vi_all(vi_and(vi_greater(vi_bits(scales), vi_splat(MODERATE_FROM)),
                         vi_greater(vi_splat(MODERATE_END), vi_bits(scales))));
}

FP4_INLINE vfloat shift_scale(vfloat powers_of_two, vfloat scale)
{
    const vint exponents = vi_sub(vi_bits(powers_of_two), vi_splat(fp4_to_bits(1)));

    return vf_from_bits(vi_add(exponents, vi_bits(scale)));
}

/*
 * One row. The next ones are independent of it, so the CPU overlaps them unaided. Half steps have
 * their own dot products even within one block: short chains of dependent steps overlap better.
 */
FP4_INLINE void integer_tile(float *sums, const integer_strips *w, const fp4_integers x[2],
                             size_t block, bool by_shifting)
{
    vint dots[2][TILE_STRIPS];

    prefetch((uintptr_t)x + ACTIVATION_PREFETCH_BYTES);
    FP4_UNROLL
    for (size_t i = 0; i < FP4_STEP / 4; i++) {
        const size_t half = 4 * i / FP4_HALF_STEP;
        const bool is_first = 4 * i % FP4_HALF_STEP == 0;
        const vint four = four_integers(x, i);

        FP4_UNROLL
        for (size_t s = 0; s < TILE_STRIPS; s++)
            dots[half][s] = vi_in_order(
                vi_dot_add(is_first ? start_dot(&x[half]) : dots[half][s], w->values[i][s], four));
    }
    FP4_UNROLL
    for (size_t half = 0; half < FP4_STEP / block; half++) {
        const vfloat x_scale = vf_splat(x[half].scale);

        FP4_UNROLL
        for (size_t s = 0; s < TILE_STRIPS; s++) {
            const vint dot =
                block == FP4_STEP ? vi_dot_join(dots[0][s], dots[1][s]) : dots[half][s];
            const vfloat scales = by_shifting ? shift_scale(w->scales[half][s], x_scale)
                                              : vf_mul(w->scales[half][s], x_scale);

            vf_store(sums + s * LANES, add_dot(vf_load(sums + s * LANES), dot, scales));
        }
    }
}

FP4_INLINE void multiply_integers(float *sums, const integer_strips *w, const fp4_integers *x,
                                  size_t rows, size_t block, bool has_powers_of_two)
{
    bool may_shift = has_powers_of_two && block == FP4_STEP && rows >= MIN_ROWS_TO_SHIFT;
    size_t row = 0;

    FP4_UNROLL
    for (size_t s = 0; s < TILE_STRIPS; s++)
        may_shift = may_shift && are_moderate(w->scales[0][s]);
    for (; may_shift && row < rows && is_moderate(x[2 * row].scale); row++)
        integer_tile(sums + row * FP4_PANEL_ROWS, w, x + 2 * row, FP4_STEP, true);
    for (; row < rows; row++) {
        if (block == FP4_STEP)
            integer_tile(sums + row * FP4_PANEL_ROWS, w, x + 2 * row, FP4_STEP, false);
        else
            integer_tile(sums + row * FP4_PANEL_ROWS, w, x + 2 * row, FP4_HALF_STEP, false);
    }
}

/* One block, from `first` on. */
FP4_INLINE void float_tile(float *sums, const float_strips *w, const float *x, size_t rows,
                           size_t first, size_t block)
{
    vfloat dots[FLOAT_TILE_ROWS * TILE_STRIPS];

    FP4_UNROLL
    for (size_t row = 0; row < rows; row++)
        prefetch((uintptr_t)(x + row * FP4_STEP + first) + ACTIVATION_PREFETCH_BYTES);
    FP4_UNROLL
    for (size_t i = 0; i < rows * TILE_STRIPS; i++)
        dots[i] = vf_mul(w->values[first][i % TILE_STRIPS],
                         vf_splat(x[i / TILE_STRIPS * FP4_STEP + first]));
    for (size_t col = first + 1; col < first + block; col++) {
        FP4_UNROLL
        for (size_t i = 0; i < rows * TILE_STRIPS; i++)
            dots[i] = vf_fma(w->values[col][i % TILE_STRIPS],
                             vf_splat(x[i / TILE_STRIPS * FP4_STEP + col]), dots[i]);
    }
    FP4_UNROLL
    for (size_t i = 0; i < rows * TILE_STRIPS; i++) {
        float *sum = sums + i / TILE_STRIPS * FP4_PANEL_ROWS + i % TILE_STRIPS * LANES;

        vf_store(sum,
                 vf_fma(dots[i], w->scales[first / FP4_HALF_STEP][i % TILE_STRIPS], vf_load(sum)));
    }
}

/* As many tiles of `height` rows as fit from `row` on. Returns the first row that is left. */
FP4_INLINE size_t float_tiles(float *sums, const float_strips *w, const float *x, size_t row,
                              size_t rows, size_t height, size_t block)
{
    for (; row + height <= rows; row += height)
        for (size_t first = 0; first < FP4_STEP; first += block)
            float_tile(sums + row * FP4_PANEL_ROWS, w, x + row * FP4_STEP, height, first, block);
    return row;
}

FP4_NOINLINE void multiply_floats(float *sums, const float_strips *w, const float *x, size_t rows,
                                  size_t block)
{
    size_t row = float_tiles(sums, w, x, 0, rows, FLOAT_TILE_ROWS, block);

    row = float_tiles(sums, w, x, row, rows, 4, block);
    row = float_tiles(sums, w, x, row, rows, 2, block);
    float_tiles(sums, w, x, row, rows, 1, block);
}

#endif
