/* An exponential of our own, since those of C libraries differ in their last bits. */
#ifndef FP4_BASE_EXP_H
#define FP4_BASE_EXP_H

#include "base/fma.h"

/*
 * Below the first, the result is taken as 0; above the second, as Inf. Between them it is normal.
 */
#define FP4_EXP_LEAST    (-87.0F)
#define FP4_EXP_GREATEST 88.0F

#define FP4_LOG2_E       0x1.715476p0F
#define FP4_LN2_HIGH     0x1.62E43p-1F
#define FP4_LN2_LOW      (-0x1.05C61p-29F)
#define FP4_INTEGER_BIAS 0x1.8p23F /* adding it leaves the nearest integer in the low bits */

/* Taylor's series, from the highest power down. */
static const float fp4_exp_terms[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                                      1.0F / 6,    0.5F,       1,          1};

/* Its error is under 0.94 units in the last place, over all floats. NaN gives anything. */
static inline float fp4_exp(float x)
{
    const float biased = fp4_fma(x, FP4_LOG2_E, FP4_INTEGER_BIAS);
    const float twos = biased - FP4_INTEGER_BIAS;
    const float rest = fp4_fma(-twos, FP4_LN2_LOW, fp4_fma(-twos, FP4_LN2_HIGH, x));
    float value = fp4_exp_terms[0];

    if (x < FP4_EXP_LEAST || x > FP4_EXP_GREATEST)
        return fp4_from_bits(x < 0 ? 0 : FP4_F32_INF);
    for (size_t i = 1; i < FP4_COUNT_OF(fp4_exp_terms); i++)
        value = fp4_fma(value, rest, fp4_exp_terms[i]);
    return fp4_from_bits(fp4_to_bits(value) + (fp4_to_bits(biased) << FP4_F32_MANTISSA_BITS));
}

#endif
