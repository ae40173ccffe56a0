/* The AVX2 products again, with VNNI's dot product. */
#include "kernel/vec/x86_target.h"

#ifdef FP4_AVX_VNNI
FP4_BEGIN_TARGET(FP4_TARGET_AVX_VNNI)

#define FP4_VNNI
#include "kernel/vec/avx2.h"

#define BASE_KERNELS fp4_avx2_kernels
#include "kernel/gemm/multiply.h"

void fp4_avx2_vnni_multiply(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
    simd_multiply(sums, weights, x);
}

FP4_END_TARGET
#endif
