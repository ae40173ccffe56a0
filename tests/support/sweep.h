/* Walks over the float32 bit patterns. */
#ifndef TESTS_SWEEP_H
#define TESTS_SWEEP_H

#include <stdbool.h>
#include <stddef.h>

#define SWEEP_BATCH 4096

/*
 * Calls `check` on batches of SWEEP_BATCH values. With the environment variable FP4_EXHAUSTIVE set,
 * that covers all 2^32, in order. Otherwise it takes every value whose lower half is zero, with
 * its neighbours, and some at random.
 */
void sweep_floats(void (*check)(const float values[SWEEP_BATCH], void *context), void *context);

/* Whether FP4_EXHAUSTIVE is set in the environment. */
bool is_exhaustive(void);

#endif
