/*
 * With the Hessian factored as L D L', a row's errors e cost the sum over j of
 * D[j] (e[j] + sum over i > j of e[i] L[i][j])^2. So columns are quantized from the last to the
 * first, and each is rounded to cancel the inner sum. That is GPTQ in the form of Chee et al.
 * (arXiv:2307.13304), which needs no inverse.
 *
 * The columns are permuted into rising order of activation, with each block's kept together, and a
 * position counts columns in that order. A block's
 * scale can then be chosen after the errors of all earlier blocks have reached it.
 */
#ifndef FP4_CALIBRATE_FACTOR_H
#define FP4_CALIBRATE_FACTOR_H

#include "calibrate/hessian.h"

/* As a block size, this leaves the columns in their order. */
#define FP4_KEEP_ORDER ((size_t)0)

typedef struct fp4_factors {
    size_t positions;  /* the columns, and the padding of their last block */
    size_t *columns;   /* of each position */
    float *lower;      /* L, by rows; only what is below the diagonal */
    float *weights;    /* D */
    double normalizer; /* what the Hessian was multiplied by, to give it a mean energy of 1 */
} fp4_factors;

fp4_status fp4_check_damping(float damping);

/* The caller must free the factors, even after a failure. */
fp4_status fp4_factor(fp4_factors *factors, const float *hessian, size_t cols, size_t block_size,
                      const fp4_gptq_options *options);

/*
 * For positions that are quantized `size` at a time, with no feedback among them: makes L that of
 * the factorization whose D has blocks of that size on its diagonal.
 */
void fp4_group_factors(fp4_factors *factors, size_t size);

void fp4_factors_free(fp4_factors *factors);

#endif
