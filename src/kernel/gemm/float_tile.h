/* Multiplies one step of decoded weights by a batch of floats. It is the same for any format. */
#ifndef FP4_KERNEL_GEMM_FLOAT_TILE_H
#define FP4_KERNEL_GEMM_FLOAT_TILE_H

#include "kernel/gemm/strip.h"

#define FLOAT_TILE_ROWS ((size_t)(REGISTERS < 32 ? 6 : 8))

typedef struct float_strips {
    vfloat values[FP4_STEP][TILE_STRIPS];
    vfloat scales[2][TILE_STRIPS];
} float_strips;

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
