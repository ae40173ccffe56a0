/* The GEMM of the NEON backend. */
#include "kernel/vec/neon_target.h"

#ifdef FP4_AARCH64

#include "kernel/vec/neon_dot.h"

#define KERNEL_ISA neon
#include "kernel/gemm/kernels.h"

#endif
