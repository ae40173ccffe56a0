/* A fused multiply-add on any machine. Some fmaf()s round twice, MinGW's among them. */
#ifndef FP4_BASE_FMA_H
#define FP4_BASE_FMA_H

#include "base/exact_sum.h"

/* Whether the compiler has an instruction for it. clang does not define __FP_FAST_FMAF. */
#if defined(__GNUC__) && (defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__aarch64__) ||   \
                          defined(__riscv_flen) || defined(__VSX__))
#define FP4_HAS_FMA
#endif

/* a * b + c, rounded once. It needs the default floating-point mode. */
static inline float fp4_fma(float a, float b, float c)
{
#ifdef FP4_HAS_FMA
    return __builtin_fmaf(a, b, c);
#else
    double lost;
    const double sum = fp4_two_sum(&lost, (double)a * (double)b, (double)c); /* an exact product */

    return fp4_round_pair(sum, lost);
#endif
}

#endif
