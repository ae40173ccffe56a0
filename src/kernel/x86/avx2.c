/* Compiled with AVX2 enabled, so nothing here may run before the CPU has been checked. */
#include "kernel/x86/avx2.h"

#include "kernel/simd/kernels.h"

const fp4_kernels fp4_avx2_kernels = SIMD_KERNELS(FP4_BACKEND_AVX2_BASE, simd_multiply);
#ifdef FP4_AVX_VNNI
const fp4_kernels fp4_avx2_vnni_kernels = SIMD_KERNELS(FP4_BACKEND_AVX2, fp4_avx2_vnni_multiply);
#endif
