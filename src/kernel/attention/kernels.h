/*
 * All of a backend's attention, written once. Its file in kernel/isa/ defines KERNEL_ISA and what
 * vec/primitives.h and vec/dot.h declare, and includes this. An extension for dot products includes
 * only gemms.h.
 */
#ifndef FP4_KERNEL_ATTENTION_KERNELS_H
#define FP4_KERNEL_ATTENTION_KERNELS_H

#include "kernel/attention/gemms.h"
#include "kernel/attention/plain.h"
#include "kernel/attention/softmax.h"

#endif
