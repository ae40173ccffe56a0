/*
 * The scalar GEMM, which defines the results. SIMD kernels also use it for what is rare or ragged.
 */
#ifndef FP4_KERNEL_GEMM_REFERENCE_H
#define FP4_KERNEL_GEMM_REFERENCE_H

#include "kernel/gemm/gemm.h"

#define FP4_INT8_LIMIT 127.0F

fp4_gemm_kernel fp4_scalar_integer_blocks;
fp4_gemm_kernel fp4_scalar_integer_spans;
fp4_gemm_kernel fp4_scalar_float_blocks;
fp4_gemm_kernel fp4_scalar_dequantized;

/* FP4_INTEGER_SPANS for the first span of one row of a panel. */
void fp4_scalar_add_span(fp4_accumulators *acc, const fp4_panel *weights, size_t row,
                         fp4_mc_block x);

fp4_interleave_kernel fp4_scalar_interleave;
fp4_finish_kernel fp4_scalar_finish;

/* GELU's tanh form is x * sigmoid(x * (FP4_GELU_LINEAR + FP4_GELU_CUBIC * x^2)). */
#define FP4_GELU_LINEAR   1.5957691216F
#define FP4_GELU_CUBIC    0.0713548163F
#define FP4_GPT_OSS_ALPHA 1.702F

#endif
