/* Multiplies one step of decoded weights by a batch of integers. Nothing here depends on the
 * format. */
#ifndef FP4_KERNEL_GEMM_INTEGER_TILE_H
#define FP4_KERNEL_GEMM_INTEGER_TILE_H

#include "kernel/gemm/strip.h"

typedef struct integer_strips {
    vint values[FP4_STEP / 4][TILE_STRIPS];
    vfloat scales[2][TILE_STRIPS]; /* of each half step */
} integer_strips;

FP4_INLINE vdot start_dot(const fp4_integers *x)
{
    if (form_of_dots() == DOT_SIGNED)
        return dot_start(vi_splat(0));
    return dot_start(form_of_dots() == DOT_OFFSET ? vi_load_splat(&x->start)
                                                  : vi_load_splat(x->start_halves));
}

/* `weights` are those of strip_integers(index). */
FP4_INLINE vdot continue_dot(vdot dot, vint weights, const fp4_integers step[2], size_t index)
{
    return dot_add_four(dot, weights, step[index / 4].values, index % 4);
}

/* Of each block of a step. */
typedef vint tile_totals[2][TILE_STRIPS];

#ifdef DOT_TAKES_TWO_ROWS
#define INTEGER_TILE_ROWS ((size_t)2)

FP4_INLINE void arrange_strips(integer_strips *w)
{
    FP4_UNROLL
    for (size_t i = 0; i < STEP_WORDS * TILE_STRIPS; i++)
        dot_pair_weights(&w->values[i / TILE_STRIPS * 2][i % TILE_STRIPS],
                         &w->values[i / TILE_STRIPS * 2 + 1][i % TILE_STRIPS]);
}

/* A single row is paired with itself. */
FP4_INLINE void take_totals(tile_totals totals[2], const integer_strips *w, const fp4_integers *x,
                            size_t rows, size_t block)
{
    FP4_UNROLL
    for (size_t i = 0; i < FP4_STEP / block * TILE_STRIPS; i++) {
        const size_t half = i / TILE_STRIPS;
        const size_t s = i % TILE_STRIPS;
        const int8_t *const values[2] = {x[half].values, x[2 * (rows - 1) + half].values};
        vint pair[2];

        dot_two_rows(pair, &w->values[4 * half][s], TILE_STRIPS, values, sizeof *x,
                     block / FP4_HALF_STEP);
        totals[0][half][s] = pair[0];
        totals[1][half][s] = pair[1];
    }
}
#else
/* The next rows are independent of this one, so the CPU overlaps them unaided. */
#define INTEGER_TILE_ROWS ((size_t)1)

FP4_INLINE void arrange_strips(integer_strips *w)
{
    (void)w;
}

/* Half steps are summed apart even within one block: short chains of steps overlap better. */
FP4_INLINE void take_totals(tile_totals totals[1], const integer_strips *w, const fp4_integers *x,
                            size_t rows, size_t block)
{
    vdot dots[2][TILE_STRIPS];

    (void)rows;
    FP4_UNROLL
    for (size_t i = 0; i < FP4_STEP / 4; i++) {
        FP4_UNROLL
        for (size_t s = 0; s < TILE_STRIPS; s++)
            dots[i / 4][s] = continue_dot(i % 4 == 0 ? start_dot(&x[i / 4]) : dots[i / 4][s],
                                          w->values[i][s], x, i);
    }
    FP4_UNROLL
    for (size_t s = 0; s < TILE_STRIPS; s++) {
        totals[0][0][s] =
            dot_total(block == FP4_STEP ? dot_join(dots[0][s], dots[1][s]) : dots[0][s]);
        totals[0][1][s] = dot_total(dots[1][s]);
    }
}
#endif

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

FP4_INLINE void integer_tile(float *sums, const integer_strips *w, const fp4_integers *x,
                             size_t rows, size_t block, bool by_shifting)
{
    const size_t blocks = FP4_STEP / block;
    tile_totals totals[INTEGER_TILE_ROWS];

    take_totals(totals, w, x, rows, block);
    FP4_UNROLL
    for (size_t i = 0; i < rows * blocks; i++) {
        const size_t row = i / blocks;
        const size_t half = i % blocks;
        const vfloat x_scale = vf_splat(x[2 * row + half].scale);

        if (half == 0)
            prefetch((uintptr_t)(x + 2 * row) + ACTIVATION_PREFETCH_BYTES);
        FP4_UNROLL
        for (size_t s = 0; s < TILE_STRIPS; s++) {
            const vfloat scales = by_shifting ? shift_scale(w->scales[half][s], x_scale)
                                              : vf_mul(w->scales[half][s], x_scale);
            float *sum = sums + row * FP4_PANEL_ROWS + s * LANES;

            vf_store(sum, vf_fma(vf_from_int(totals[row][half][s]), scales, vf_load(sum)));
        }
    }
}

/* From `row` on. */
FP4_INLINE void integer_tiles(float *sums, const integer_strips *w, const fp4_integers *x,
                              size_t row, size_t rows, size_t block)
{
    for (; row + INTEGER_TILE_ROWS <= rows; row += INTEGER_TILE_ROWS)
        integer_tile(sums + row * FP4_PANEL_ROWS, w, x + 2 * row, INTEGER_TILE_ROWS, block, false);
    if (INTEGER_TILE_ROWS > 1 && row < rows)
        integer_tile(sums + row * FP4_PANEL_ROWS, w, x + 2 * row, 1, block, false);
}

FP4_INLINE void multiply_integers(float *sums, integer_strips *w, const fp4_integers *x,
                                  size_t rows, size_t block, bool has_powers_of_two)
{
    bool may_shift = INTEGER_TILE_ROWS == 1 && has_powers_of_two && block == FP4_STEP &&
                     rows >= MIN_ROWS_TO_SHIFT;
    size_t row = 0;

    arrange_strips(w);
    FP4_UNROLL
    for (size_t s = 0; s < TILE_STRIPS; s++)
        may_shift = may_shift && are_moderate(w->scales[0][s]);
    for (; may_shift && row < rows && is_moderate(x[2 * row].scale); row++)
        integer_tile(sums + row * FP4_PANEL_ROWS, w, x + 2 * row, 1, FP4_STEP, true);
    if (block == FP4_STEP)
        integer_tiles(sums, w, x, row, rows, FP4_STEP);
    else
        integer_tiles(sums, w, x, row, rows, FP4_HALF_STEP);
}

#endif
