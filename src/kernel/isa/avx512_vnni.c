/* The AVX-512 products again, with VNNI's dot product. */
#include "kernel/vec/x86_target.h"

#ifdef FP4_X86_64
FP4_BEGIN_TARGET(FP4_TARGET_AVX512_VNNI)

#define FP4_VNNI
#include "kernel/vec/avx512.h"

#define BASE_KERNELS fp4_avx512_kernels
#include "kernel/gemm/multiply.h"

void fp4_avx512_vnni_multiply(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
    simd_multiply(sums, weights, x);
}

FP4_END_TARGET
#endif
