/* Compiled with AVX2 enabled, so nothing here may run before the CPU has been checked. */
#include "kernel/x86/avx2.h"

#include "kernel/simd/kernels.h"

const fp4_kernels fp4_avx2_kernels = SIMD_KERNELS(FP4_BACKEND_AVX2);
