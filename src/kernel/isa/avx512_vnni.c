/* AVX-512's integer micro-kernels again, with VNNI's dot product. */
#include "kernel/vec/x86_target.h"

#ifdef FP4_X86_64
FP4_BEGIN_TARGET(FP4_TARGET_AVX512_VNNI)

#define FP4_VNNI
#include "kernel/vec/avx512.h"

#define KERNEL_ISA avx512_vnni
#include "kernel/attention/gemms.h"
#include "kernel/gemm/integer_blocks.h"
#include "kernel/gemm/integer_spans.h"

FP4_END_TARGET
#endif
