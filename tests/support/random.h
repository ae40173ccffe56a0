/* Seeded random numbers, the same on every run. */
#ifndef TESTS_RANDOM_H
#define TESTS_RANDOM_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

typedef struct rng {
    uint64_t state;
} rng;

/* SplitMix64, by Steele, Lea and Flood. */
static inline uint64_t random_bits(rng *r)
{
    uint64_t z = r->state += 0x9E3779B97F4A7C15U;

    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9U;
    z = (z ^ z >> 27) * 0x94D049BB133111EBU;
    return z ^ z >> 31;
}

static inline size_t random_below(rng *r, size_t limit)
{
    return (size_t)(random_bits(r) % limit);
}

/* Both ends included. */
static inline int random_between(rng *r, int low, int high)
{
    return low + (int)random_below(r, (size_t)(high - low) + 1);
}

/* In (0, 1]. */
static inline double random_uniform(rng *r)
{
    return (double)((random_bits(r) >> 11) + 1) * 0x1p-53;
}

static inline float random_gaussian(rng *r)
{
    const double radius = sqrt(-2 * log(random_uniform(r)));

    return (float)(radius * cos(6.283185307179586 * random_uniform(r)));
}

#endif
