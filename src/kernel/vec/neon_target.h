/* The instruction sets of the AArch64 backends, and how they are scheduled. */
#ifndef FP4_KERNEL_VEC_NEON_TARGET_H
#define FP4_KERNEL_VEC_NEON_TARGET_H

#include "kernel/vec/target.h"

#if defined(FP4_AARCH64) && defined(__clang__)

#define FP4_TARGET_DOTPROD "dotprod"
#define FP4_TARGET_I8MM    "dotprod,i8mm"

#if __clang_major__ >= 16
/* Each intrinsic has a target of its own, so they are declared outside ours. */
#include <arm_neon.h>
#else
/*
 * The older header declares an extension only under the macro that -march would define. It is
 * included later, and so its intrinsics take the target of the file.
 */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#if defined(FP4_DOTPROD) && !defined(__ARM_FEATURE_DOTPROD)
#define __ARM_FEATURE_DOTPROD 1
#endif
#if defined(FP4_I8MM) && !defined(__ARM_FEATURE_MATMUL_INT8)
#define __ARM_FEATURE_MATMUL_INT8 1
#endif
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#endif

#elif defined(FP4_AARCH64)

#define FP4_TARGET_DOTPROD "arch=armv8.2-a+dotprod"
#define FP4_TARGET_I8MM    "arch=armv8.2-a+dotprod+i8mm"

/* When it schedules before it has assigned registers, gcc hoists loads until they spill. */
#pragma GCC optimize("no-schedule-insns")

#endif

#endif
