/* Products with weights that were decoded to floats beforehand. */
#ifndef FP4_KERNEL_GEMM_DECODED_H
#define FP4_KERNEL_GEMM_DECODED_H

#include "kernel/gemm/float_tile.h"

/* Turns a step of TILE_STRIPS strips on its side. A scale of 1 leaves their sums as they are. */
FP4_INLINE void load_decoded(float_strips *out, const fp4_decoded *weights, size_t row, size_t step)
{
    FP4_ROLLED
    for (size_t s = 0; s < TILE_STRIPS; s++) {
        FP4_ROLLED
        for (size_t col = 0; col < FP4_STEP; col += 4) {
            const float *values = &weights->values[row + s * LANES][step * FP4_STEP + col];
            vint words[4];

            vi_load_columns(words, (const uint8_t *)values, sizeof weights->values[0]);
            FP4_UNROLL
            for (size_t i = 0; i < 4; i++)
                out->values[col + i][s] = vf_from_bits(words[i]);
        }
        out->scales[0][s] = vf_splat(1);
    }
}

static void simd_multiply_decoded(fp4_sums *sums, const fp4_decoded *weights, fp4_batch x)
{
    float converted[FP4_MAX_BATCH_ROWS * FP4_STEP];
    float_strips strips;

    for (size_t step = 0; step < weights->steps; step++) {
        const size_t at = step * x.rows;

        for (size_t row = 0; x.integer_block && row < x.rows; row++)
            fp4_integers_to_floats(converted + row * FP4_STEP,
                                   (const fp4_integers *)x.steps + 2 * (at + row));
        FP4_ROLLED
        for (size_t row = 0; row < FP4_PANEL_ROWS; row += TILE_STRIPS * LANES) {
            load_decoded(&strips, weights, row, step);
            multiply_floats((float *)sums + row, &strips,
                            x.integer_block ? converted : (const float *)x.steps + at * FP4_STEP,
                            x.rows, FP4_STEP);
        }
    }
}

#endif
