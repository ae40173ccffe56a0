/* From the caller's activations to the floats or integers that kernels multiply. */
#ifndef FP4_MATMUL_CONVERT_H
#define FP4_MATMUL_CONVERT_H

#include "matmul/activations.h"

/*
 * Fills in the data of all sorted rows. Each row of x is converted once, for `uses` consecutive
 * rows.
 */
fp4_status fp4_convert(const fp4_packed_activations *activations, const void *x, size_t uses,
                       const fp4_matmul_options *options);

#endif
