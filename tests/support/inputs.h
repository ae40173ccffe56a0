/* Values to quantize, from typical to spiteful. */
#ifndef TESTS_INPUTS_H
#define TESTS_INPUTS_H

#include <fp4/fp4.h>

#include "support/random.h"

typedef enum input_kind {
    INPUT_GAUSSIAN,
    INPUT_WIDE,     /* block magnitudes over 30 binades */
    INPUT_ANY_BITS, /* any finite float, in a band of exponents that moves with the block */
    INPUT_SPARSE,   /* mostly zeros of either sign, and negatives that underflow when scaled */
    INPUT_TIES,     /* on or beside the midpoints between elements and between scales */
    INPUT_FEW,      /* so few distinct values that candidates' errors often tie */
    INPUT_KIND_COUNT
} input_kind;

/* Fills a row with finite values. `unit` is the tensor scale that INPUT_TIES aims at. */
void generate_row(float *row, size_t cols, input_kind kind, float unit, rng *r);

/* Stores values as `dtype`, rounded to nearest and kept finite. */
void store_as(uint8_t *dst, fp4_dtype dtype, const float *values, size_t count);

size_t size_of_dtype(fp4_dtype dtype);

#endif
