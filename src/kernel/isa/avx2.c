/* The AVX2 backend. */
#include "kernel/vec/x86_target.h"

#ifdef FP4_X86_64
FP4_BEGIN_TARGET(FP4_TARGET_AVX2)

#include "kernel/vec/avx2.h"

#define KERNEL_ISA avx2
#include "kernel/quant/kernels.h"

const fp4_kernels fp4_avx2_kernels = SIMD_KERNELS(FP4_BACKEND_AVX2, fp4_avx2_stages);

FP4_END_TARGET
#endif
