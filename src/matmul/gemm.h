/* Multiplies prepared activations by weights: every MC block by every panel. */
#ifndef FP4_MATMUL_GEMM_H
#define FP4_MATMUL_GEMM_H

#include "matmul/activations.h"
#include "matmul/weights.h"

typedef struct fp4_gemm_problem {
    void *y;
    const fp4_packed_activations *x;
    const fp4_weights *const *experts; /* a range of x names its own */
    const fp4_weights_info *shape;     /* that they must all have */
    size_t first_output;               /* a range of the columns of y */
    size_t output_count;
    /* NULL, or a factor for each row of x. Then a row of y is the sum over a token's choices. */
    const float *router_weights;
    size_t choices_per_token;
    size_t tokens;
} fp4_gemm_problem;

/* The columns of y. */
static inline size_t fp4_output_count(const fp4_weights_info *shape,
                                      const fp4_matmul_options *options)
{
    return options->glu.function && !options->up.weights ? shape->rows / 2 : shape->rows;
}

/* Checks everything that the activations and the weights do not vouch for, and then writes y. */
fp4_status fp4_multiply(fp4_gemm_problem problem, const fp4_matmul_options *options);

#endif
