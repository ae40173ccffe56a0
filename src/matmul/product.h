/* Multiplies prepared activations by weights: every batch by every panel. */
#ifndef FP4_MATMUL_PRODUCT_H
#define FP4_MATMUL_PRODUCT_H

#include "matmul/activations.h"
#include "matmul/weights.h"

/* Some 20 microseconds for one row of activations: less is not worth waking a thread for. */
#define FP4_MIN_TASK_PRODUCTS ((size_t)1 << 20)

typedef struct fp4_product {
    float *y;
    const fp4_packed_activations *x;
    const fp4_weights *const *experts; /* a group of x names its own */
    const fp4_weights_info *shape;     /* that they must all have */
    size_t first_row;
    size_t row_count;
} fp4_product;

/* Checks everything that the activations and the weights do not vouch for, and then writes y. */
fp4_status fp4_multiply(fp4_product product, const fp4_matmul_options *options);

#endif
