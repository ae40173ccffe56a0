/* The NEON backend, which needs nothing beyond Armv8.0. */
#include "kernel/vec/neon_target.h"

#ifdef FP4_AARCH64

#include "kernel/vec/neon.h"

#define KERNEL_ISA neon
#include "kernel/quant/kernels.h"

const fp4_kernels fp4_neon_kernels = SIMD_KERNELS(FP4_BACKEND_NEON, fp4_neon_stages);

#endif
