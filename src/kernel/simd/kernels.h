/*
 * The SIMD kernels, written once. A backend is one source file that defines what primitives.h
 * declares, includes this, and initialises its table with SIMD_KERNELS.
 */
#ifndef FP4_KERNEL_SIMD_KERNELS_H
#define FP4_KERNEL_SIMD_KERNELS_H

#include "kernel/simd/arrays.h"
#include "kernel/simd/dequantize.h"
#include "kernel/simd/quantize.h"

#define SIMD_KERNELS(which)                                                                        \
    {                                                                                              \
        .backend = (which), .amax = simd_amax, .quantize = simd_quantize,                          \
        .dequantize = simd_dequantize, .encode = simd_encode, .decode = simd_decode,               \
    }

#endif
