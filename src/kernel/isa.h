/*
 * A file in kernel/isa/ defines KERNEL_ISA, and the kernels that it includes are named after that.
 */
#ifndef FP4_KERNEL_ISA_H
#define FP4_KERNEL_ISA_H

#define FP4_JOIN(isa, kernel)        fp4_##isa##_##kernel
#define FP4_KERNEL_NAME(isa, kernel) FP4_JOIN(isa, kernel)
#define FP4_ISA_KERNEL(kernel)       FP4_KERNEL_NAME(KERNEL_ISA, kernel)

#endif
