/* NEON's integer micro-kernels again, with SMMLA as well as SDOT. */
#define FP4_DOTPROD
#define FP4_I8MM
#include "kernel/vec/neon_target.h"

#ifdef FP4_AARCH64
FP4_BEGIN_TARGET(FP4_TARGET_I8MM)

#include "kernel/vec/neon_dot.h"

#define KERNEL_ISA neon_i8mm
#include "kernel/gemm/integer_blocks.h"
#include "kernel/gemm/integer_spans.h"

FP4_END_TARGET
#endif
