/* Sums that are rounded only once. They need the default floating-point mode. */
#ifndef FP4_BASE_EXACT_SUM_H
#define FP4_BASE_EXACT_SUM_H

#include "base/bits.h"

#include <stddef.h>

/* Knuth's two-sum: returns a + b, and gives exactly what its rounding lost. */
static inline double fp4_two_sum(double *lost, double a, double b)
{
    const double sum = a + b;
    const double from_b = sum - a;

    *lost = (a - (sum - from_b)) + (b - from_b);
    return sum;
}

/*
 * Rounds sum + lost to float, where `lost` is under the last place of `sum`. Rounding to odd first
 * keeps the last rounding from mistaking it for a tie.
 */
static inline float fp4_round_pair(double sum, double lost)
{
    uint64_t bits;

    memcpy(&bits, &sum, sizeof bits);
    if (lost < 0 || lost > 0) /* neither, if the sum is not finite */
        bits = (bits - ((lost < 0) != (sum < 0))) | 1;
    memcpy(&sum, &bits, sizeof sum);
    return (float)sum;
}

/*
 * The exact sum of terms that cannot overflow, as a float. A zero is +0. It overwrites the terms.
 */
static inline float fp4_round_exact_sum(double *terms, size_t count)
{
    double sum = 0;
    double lost = 0;

    /* After Shewchuk, this leaves parts with the same sum, in rising order, that do not overlap. */
    for (size_t next = 1; next < count; next++)
        for (size_t i = 0; i < next; i++)
            terms[next] = fp4_two_sum(&terms[i], terms[next], terms[i]);
    /* The first part that is lost outweighs all those below it. */
    while (count > 0 && lost == 0)
        sum = fp4_two_sum(&lost, sum, terms[--count]);
    return fp4_round_pair(sum, lost);
}

#endif
