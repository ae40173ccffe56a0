/* The attention of the AVX2 backend. */
#include "kernel/vec/x86_target.h"

#ifdef FP4_X86_64
FP4_BEGIN_TARGET(FP4_TARGET_AVX2)

#include "kernel/vec/avx2.h"

#define KERNEL_ISA avx2
#include "kernel/attention/kernels.h"

FP4_END_TARGET
#endif
