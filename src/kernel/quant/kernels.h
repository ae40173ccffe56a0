/*
 * All of a backend's SIMD quantizing, written once. Its file in kernel/isa/ defines KERNEL_ISA and
 * what vec/primitives.h declares, includes this, and initialises its table with SIMD_KERNELS.
 */
#ifndef FP4_KERNEL_QUANT_KERNELS_H
#define FP4_KERNEL_QUANT_KERNELS_H

#include "kernel/quant/arrays.h"
#include "kernel/quant/codecs.h"
#include "kernel/quant/compare.h"
#include "kernel/quant/dequantize.h"
#include "kernel/quant/phases.h"
#include "kernel/quant/quantize.h"
#include "kernel/quant/rotate.h"
#include "kernel/quant/sum_rows.h"

#define SIMD_KERNELS(which, stages)                                                                \
    {                                                                                              \
        .backend = (which), .amax = simd_amax, .quantize = simd_quantize,                          \
        .dequantize = simd_dequantize, .encode = simd_encode, .decode = simd_decode,               \
        .widen = simd_widen, .sum_rows = simd_sum_rows, .rotate = simd_rotate,                     \
        .block_amax = simd_block_amax, .fence = simd_fence, .compare = simd_compare,               \
        .phase_errors = simd_phase_errors, .gemm = &(stages),                                      \
    }

#endif
