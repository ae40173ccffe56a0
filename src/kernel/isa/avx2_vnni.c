/* AVX2's integer micro-kernels again, with VNNI's dot product. */
#include "kernel/vec/x86_target.h"

#ifdef FP4_AVX_VNNI
FP4_BEGIN_TARGET(FP4_TARGET_AVX_VNNI)

#define FP4_VNNI
#include "kernel/vec/avx2.h"

#define KERNEL_ISA avx2_vnni
#include "kernel/attention/gemms.h"
#include "kernel/gemm/integer_blocks.h"
#include "kernel/gemm/integer_spans.h"

FP4_END_TARGET
#endif
