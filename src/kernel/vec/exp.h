/* base/exp.h, a vector at a time. */
#ifndef FP4_KERNEL_VEC_EXP_H
#define FP4_KERNEL_VEC_EXP_H

#include "base/exp.h"
#include "kernel/vec/primitives.h"

/* It gives anything outside FP4_EXP_LEAST and FP4_EXP_GREATEST. */
FP4_INLINE vfloat vf_exp_in_range(vfloat x)
{
    const vfloat biased = vf_fma(x, vf_splat(FP4_LOG2_E), vf_splat(FP4_INTEGER_BIAS));
    const vfloat twos = vf_sub(biased, vf_splat(FP4_INTEGER_BIAS));
    const vfloat rest =
        vf_fnma(twos, vf_splat(FP4_LN2_LOW), vf_fnma(twos, vf_splat(FP4_LN2_HIGH), x));
    vfloat value = vf_splat(fp4_exp_terms[0]);

    FP4_UNROLL
    for (size_t i = 1; i < FP4_COUNT_OF(fp4_exp_terms); i++)
        value = vf_fma(value, rest, vf_splat(fp4_exp_terms[i]));
    return vf_from_bits(vi_add(vi_bits(value), vi_left(vi_bits(biased), FP4_F32_MANTISSA_BITS)));
}

FP4_INLINE vfloat vf_exp(vfloat x)
{
    const vint bits = vi_bits(vf_exp_in_range(x));

    return vf_from_bits(vi_select(vf_less(vf_splat(FP4_EXP_GREATEST), x), vi_splat(FP4_F32_INF),
                                  vi_and_not(bits, vf_less(x, vf_splat(FP4_EXP_LEAST)))));
}

#endif
