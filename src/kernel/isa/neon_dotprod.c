/* NEON's integer micro-kernels again, with SDOT. */
#define FP4_DOTPROD
#include "kernel/vec/neon_target.h"

#ifdef FP4_AARCH64
FP4_BEGIN_TARGET(FP4_TARGET_DOTPROD)

#include "kernel/vec/neon_dot.h"

#define KERNEL_ISA neon_dotprod
#include "kernel/attention/gemms.h"
#include "kernel/gemm/integer_blocks.h"
#include "kernel/gemm/integer_spans.h"

FP4_END_TARGET
#endif
