/* The AVX-512 backend. */
#include "kernel/vec/x86_target.h"

#ifdef FP4_X86_64
FP4_BEGIN_TARGET(FP4_TARGET_AVX512)

#include "kernel/vec/avx512.h"

#define KERNEL_ISA avx512
#include "kernel/quant/kernels.h"

const fp4_kernels fp4_avx512_kernels = SIMD_KERNELS(FP4_BACKEND_AVX512, fp4_avx512_stages);

FP4_END_TARGET
#endif
