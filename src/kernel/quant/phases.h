/*
 * The squared error of MXFP4 under each of its phases. A lane is a phase, so the values are read
 * once and nothing is packed. It is built on broadcasts and on nearest_value().
 */
#ifndef FP4_KERNEL_QUANT_PHASES_H
#define FP4_KERNEL_QUANT_PHASES_H

#include "kernel/quant/dequantize.h"
#include "kernel/quant/quantize.h"

#define PHASE_BLOCK ((size_t)32)

/* For LANES phases, and whole blocks of magnitudes. */
FP4_INLINE void try_phases(double errors[LANES], const float *sizes, const uint32_t *maxima,
                           size_t blocks, const fp4_recipe recipes[LANES])
{
    const grid_lanes grid = lanes_of_grid(FP4_TUNED_ROW(FP4_MXFP4), false);
    double sums[FP4_PHASE_SUMS * LANES] = {0};
    float phases[LANES];
    float inverse_phases[LANES];

    for (size_t lane = 0; lane < LANES; lane++) {
        phases[lane] = recipes[lane].tensor_scale;
        inverse_phases[lane] = recipes[lane].inverse_scale;
    }
    for (size_t block = 0; block < blocks; block++, sizes += PHASE_BLOCK) {
        const vfloat amax =
            vf_mul(vf_from_bits(vi_load_splat(maxima + block)), vf_load(inverse_phases));
        const vfloat unit = vf_mul(
            power_of_two_scales(amax, FP4_SCALE_STANDARD, FP4_GRID_E2M1).value, vf_load(phases));
        const vfloat inverse = vf_div(vf_splat(1), unit);
        _Alignas(vint) float differences[PHASE_BLOCK * LANES];

        FP4_UNROLL
        for (size_t i = 0; i < PHASE_BLOCK; i++) {
            const vfloat x = vf_splat(sizes[i]);
            const vfloat element = nearest_value(clamp_to_grid(vf_mul(x, inverse), &grid), &grid);

            vf_store(differences + i * LANES, vf_sub(vf_mul(element, unit), x));
        }
        /* The primitives have no doubles, but compilers vectorize this. */
        for (size_t first = 0; first < FP4_COUNT_OF(differences); first += FP4_COUNT_OF(sums))
            for (size_t i = 0; i < FP4_COUNT_OF(sums); i++)
                sums[i] += (double)differences[first + i] * (double)differences[first + i];
    }
    for (size_t lane = 0; lane < LANES; lane++)
        errors[lane] = fp4_add_phase_sums(sums + lane, LANES);
}

static void simd_phase_errors(double errors[FP4_PHASES], const float *values, size_t count,
                              const fp4_recipe recipes[FP4_PHASES])
{
    const size_t blocks = fp4_divide_up(count, PHASE_BLOCK);
    uint32_t maxima[CHUNK_BLOCKS];
    float sizes[FP4_PHASE_VALUES];

    if (recipes->rule != FP4_SCALE_STANDARD) {
        for (size_t phase = 0; phase < FP4_PHASES; phase++)
            errors[phase] = fp4_round_trip_error(values, count, &recipes[phase], simd_quantize,
                                                 simd_dequantize);
        return;
    }
    find_maxima(maxima, (const uint8_t *)values, FP4_F32, count, PHASE_BLOCK);
    memset(sizes + (blocks - 1) * PHASE_BLOCK, 0, PHASE_BLOCK * sizeof *sizes);
    for (size_t i = 0; i < count; i++)
        sizes[i] = fp4_from_bits(fp4_magnitude_bits(values[i]));
    FP4_ROLLED
    for (size_t phase = 0; phase < FP4_PHASES; phase += LANES)
        try_phases(errors + phase, sizes, maxima, blocks, recipes + phase);
}

#endif
