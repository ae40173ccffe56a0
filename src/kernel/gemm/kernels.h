/*
 * All of a backend's SIMD GEMM, written once. Its file in kernel/isa/ defines KERNEL_ISA and what
 * vec/primitives.h and vec/dot.h declare, and includes this. An extension for dot products includes
 * only the two integer micro-kernels.
 */
#ifndef FP4_KERNEL_GEMM_KERNELS_H
#define FP4_KERNEL_GEMM_KERNELS_H

#include "kernel/gemm/dequantized.h"
#include "kernel/gemm/epilogue.h"
#include "kernel/gemm/float_blocks.h"
#include "kernel/gemm/integer_blocks.h"
#include "kernel/gemm/integer_spans.h"
#include "kernel/gemm/prepare.h"

const fp4_gemm_stages FP4_ISA_KERNEL(stages) = {simd_to_int8, simd_arrange, simd_interleave,
                                                simd_glu, simd_finish};

#endif
