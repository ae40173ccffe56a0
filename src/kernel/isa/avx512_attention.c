/* The attention of the AVX-512 backend. */
#include "kernel/vec/x86_target.h"

#ifdef FP4_X86_64
FP4_BEGIN_TARGET(FP4_TARGET_AVX512)

#include "kernel/vec/avx512.h"

#define KERNEL_ISA avx512
#include "kernel/attention/kernels.h"

FP4_END_TARGET
#endif
