/* The reference kernels. SIMD backends also use them for the last few values of a run. */
#ifndef FP4_KERNEL_QUANT_REFERENCE_REFERENCE_H
#define FP4_KERNEL_QUANT_REFERENCE_REFERENCE_H

#include "kernel/kernels.h"

fp4_amax_kernel fp4_scalar_amax;
fp4_block_amax_kernel fp4_scalar_block_amax;
fp4_quantize_kernel fp4_scalar_quantize;
fp4_phase_kernel fp4_scalar_phase_errors;
fp4_dequantize_kernel fp4_scalar_dequantize;
fp4_fence_kernel fp4_scalar_fence;
fp4_compare_kernel fp4_scalar_compare;
fp4_encode_kernel fp4_scalar_encode;
fp4_decode_kernel fp4_scalar_decode;
fp4_widen_kernel fp4_scalar_widen;
fp4_rotate_kernel fp4_scalar_rotate;
fp4_sum_rows_kernel fp4_scalar_sum_rows;

#define FP4_INT8_MAX 127.0F

/* A block's squared error, summed as PyTorch sums on AVX2: into eight lanes, then across them. */
FP4_INLINE float fp4_sum_squares(const float *squares, size_t count)
{
    float sum = 0;

    for (size_t lane = 0; lane < 8; lane++) {
        float partial = squares[lane];
        for (size_t i = lane + 8; i < count; i += 8)
            partial += squares[i];
        sum += partial;
    }
    return sum;
}

/* A block's squares go to this many sums in turn, so that compilers can vectorize. */
#define FP4_ENERGY_SUMS ((size_t)4)

FP4_INLINE double fp4_add_energies(const double *sums, size_t stride)
{
    return sums[0] + sums[stride] + sums[2 * stride] + sums[3 * stride];
}

FP4_INLINE double fp4_largest_error(const double *errors, size_t count)
{
    double largest = 0;

    for (size_t i = 0; i < count; i++)
        largest = errors[i] > largest ? errors[i] : largest;
    return largest;
}

/* So do a phase's, but those are then added in pairs. */
#define FP4_PHASE_SUMS ((size_t)4)

FP4_INLINE double fp4_add_phase_sums(const double *sums, size_t stride)
{
    return (sums[0] + sums[stride]) + (sums[2 * stride] + sums[3 * stride]);
}

/* One phase's error, by way of any backend's kernels. */
double fp4_round_trip_error(const float *values, size_t count, const fp4_recipe *recipe,
                            fp4_quantize_kernel *quantize, fp4_dequantize_kernel *dequantize);

#endif
