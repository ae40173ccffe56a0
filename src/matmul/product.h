/* Multiplies prepared activations by weights: every batch by every panel. */
#ifndef FP4_MATMUL_PRODUCT_H
#define FP4_MATMUL_PRODUCT_H

#include "matmul/activations.h"
#include "matmul/weights.h"

typedef struct fp4_product {
    float *y;
    const fp4_activations *x;
    const fp4_weights *const *experts; /* of one shape; a group of x names its own */
    size_t first_row;
    size_t row_count;
} fp4_product;

/* Checks everything that the activations and the weights do not vouch for, and then writes y. */
fp4_status fp4_multiply(fp4_product product, const fp4_matmul_options *options);

#endif
