/* The AVX-512 backend. */
#include "kernel/x86/target.h"

#ifdef FP4_X86_64
FP4_BEGIN_TARGET(FP4_TARGET_AVX512)

#include "kernel/x86/avx512.h"

#include "kernel/simd/kernels.h"

const fp4_kernels fp4_avx512_kernels = SIMD_KERNELS(FP4_BACKEND_AVX512);

FP4_END_TARGET
#endif
