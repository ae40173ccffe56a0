/* The portable backend, for whatever vector unit the compiler's flags allow. */
#include "kernel/vec/target.h"

#ifdef FP4_PORTABLE

#include "kernel/vec/portable.h"

#define KERNEL_ISA portable
#include "kernel/quant/kernels.h"

const fp4_kernels fp4_portable_kernels = SIMD_KERNELS(FP4_BACKEND_PORTABLE, fp4_portable_stages);

#endif
