/* The NEON products again, with SMMLA as well as SDOT. */
#define FP4_DOTPROD
#define FP4_I8MM
#include "kernel/vec/neon_target.h"

#ifdef FP4_AARCH64
FP4_BEGIN_TARGET(FP4_TARGET_I8MM)

#include "kernel/vec/neon_dot.h"

#define BASE_KERNELS fp4_neon_kernels
#include "kernel/gemm/multiply.h"

void fp4_neon_i8mm_multiply(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
    simd_multiply(sums, weights, x);
}

FP4_END_TARGET
#endif
