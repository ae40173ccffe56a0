/* The instruction sets of the AArch64 backends, and how they are scheduled. */
#ifndef FP4_KERNEL_VEC_NEON_TARGET_H
#define FP4_KERNEL_VEC_NEON_TARGET_H

#include "kernel/vec/target.h"

#if defined(FP4_AARCH64) && defined(__clang__)

#define FP4_TARGET_DOTPROD "dotprod"
#define FP4_TARGET_I8MM    "dotprod,i8mm"

/* An older header declares an extension only under the macro that -march would define. */
#if __clang_major__ < 16
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#ifndef __ARM_FEATURE_DOTPROD
#define __ARM_FEATURE_DOTPROD 1
#endif
#ifndef __ARM_FEATURE_MATMUL_INT8
#define __ARM_FEATURE_MATMUL_INT8 1
#endif
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#endif

/* The intrinsics are declared outside our targets, so that they can be inlined into any. */
#include <arm_neon.h>

#elif defined(FP4_AARCH64)

#define FP4_TARGET_DOTPROD "arch=armv8.2-a+dotprod"
#define FP4_TARGET_I8MM    "arch=armv8.2-a+dotprod+i8mm"

/* When it schedules before it has assigned registers, gcc hoists loads until they spill. */
#pragma GCC optimize("no-schedule-insns")

#endif

#endif
