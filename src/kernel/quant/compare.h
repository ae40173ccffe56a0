/*
 * The energies of blocks and of their errors. A lane is a block, by way of a transposing load. The
 * primitives have no doubles, so the sums are plain loops over lanes, which compilers vectorize.
 */
#ifndef FP4_KERNEL_QUANT_COMPARE_H
#define FP4_KERNEL_QUANT_COMPARE_H

#include "kernel/quant/reference/reference.h"
#include "kernel/vec/primitives.h"

#include <math.h>

#define COLUMN_LANES (FP4_ENERGY_SUMS * LANES)

/* Returns the largest magnitudes so far. */
FP4_INLINE vint transpose_four(float dst[COLUMN_LANES], const float *src, size_t size, vint amax)
{
    vint columns[FP4_ENERGY_SUMS];

    vi_load_columns(columns, (const uint8_t *)src, size * sizeof *src);
    FP4_UNROLL
    for (size_t i = 0; i < FP4_ENERGY_SUMS; i++) {
        vi_store(dst + i * LANES, columns[i]);
        amax = vi_max(amax, vi_magnitude(vf_from_bits(columns[i])));
    }
    return amax;
}

static void simd_compare(fp4_comparison *restrict out, const float *original, const float *restored,
                         size_t blocks, size_t size)
{
    double maxima[COLUMN_LANES] = {0};

    for (size_t block = 0; block < blocks; block += LANES) {
        double signals[COLUMN_LANES] = {0};
        double squares[COLUMN_LANES] = {0};
        vint amax = vi_splat(0);
        vint restored_amax = vi_splat(0);

        for (size_t at = block * size; at < (block + 1) * size; at += FP4_ENERGY_SUMS) {
            _Alignas(vint) float x[COLUMN_LANES];
            _Alignas(vint) float y[COLUMN_LANES];

            amax = transpose_four(x, original + at, size, amax);
            restored_amax = transpose_four(y, restored + at, size, restored_amax);
            for (size_t i = 0; i < COLUMN_LANES; i++) {
                const double error = fabs((double)y[i] - (double)x[i]);

                signals[i] += (double)x[i] * (double)x[i];
                squares[i] += error * error;
                maxima[i] = error > maxima[i] ? error : maxima[i];
            }
        }
        vi_store(out->amax + block, amax);
        vi_store(out->restored_amax + block, restored_amax);
        for (size_t lane = 0; lane < LANES; lane++) {
            out->signal_energy[block + lane] = fp4_add_energies(signals + lane, LANES);
            out->error_energy[block + lane] = fp4_add_energies(squares + lane, LANES);
        }
    }
    out->max_error = fp4_largest_error(maxima, COLUMN_LANES);
}

#endif
