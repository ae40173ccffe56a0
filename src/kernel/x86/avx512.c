/* Compiled with AVX-512 enabled, so nothing here may run before the CPU has been checked. */
#include "kernel/x86/avx512.h"

#include "kernel/simd/kernels.h"

const fp4_kernels fp4_avx512_kernels = SIMD_KERNELS(FP4_BACKEND_AVX512);
