/* The GEMM of the portable backend. */
#include "kernel/vec/target.h"

#ifdef FP4_PORTABLE

#include "kernel/vec/portable_dot.h"

#define KERNEL_ISA portable
#include "kernel/gemm/kernels.h"

#endif
