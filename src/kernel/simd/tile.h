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

/* For the block from `first` on. */
FP4_INLINE vint start_dot(const fp4_integers step[2], size_t first, size_t block)
{
    const size_t at =
        DOT_IN_HALVES ? offsetof(fp4_integers, start_halves) : offsetof(fp4_integers, start);
    const vint start = vi_load_splat((const uint8_t *)&step[first / FP4_HALF_STEP] + at);

    return block == FP4_STEP ? vi_dot_join(start, vi_load_splat((const uint8_t *)&step[1] + at))
                             : start;
}

FP4_INLINE vfloat add_dot(vfloat sum, vint dot, vfloat weight_scales, const fp4_integers *x)
{
    return vf_fma(vf_from_int(vi_dot_total(dot)), vf_mul(weight_scales, vf_splat(x->scale)), sum);
}

/* One row. The next ones are independent of it, so the CPU overlaps them unaided. */
FP4_INLINE void integer_tile(float *sums, const integer_strips *w, const fp4_integers x[2],
                             size_t block)
{
    FP4_UNROLL
    for (size_t first = 0; first < FP4_STEP; first += block) {
        const size_t half = first / FP4_HALF_STEP;
        vint dots[TILE_STRIPS];

        FP4_UNROLL
        for (size_t s = 0; s < TILE_STRIPS; s++)
            dots[s] = start_dot(x, first, block);
        FP4_UNROLL
        for (size_t i = first / 4; i < (first + block) / 4; i++) {
            const vint four = four_integers(x, i);

            FP4_UNROLL
            for (size_t s = 0; s < TILE_STRIPS; s++)
                dots[s] = vi_in_order(vi_dot_add(dots[s], w->values[i][s], four));
        }
        FP4_UNROLL
        for (size_t s = 0; s < TILE_STRIPS; s++)
            vf_store(sums + s * LANES,
                     add_dot(vf_load(sums + s * LANES), dots[s], w->scales[half][s], &x[half]));
    }
}

FP4_INLINE void multiply_integers(float *sums, const integer_strips *w, const fp4_integers *x,
                                  size_t rows, size_t block)
{
    for (size_t row = 0; row < rows; row++) {
        prefetch((uintptr_t)(x + 2 * row) + ACTIVATION_PREFETCH_BYTES);
        if (block == FP4_STEP)
            integer_tile(sums + row * FP4_PANEL_ROWS, w, x + 2 * row, FP4_STEP);
        else
            integer_tile(sums + row * FP4_PANEL_ROWS, w, x + 2 * row, FP4_HALF_STEP);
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
