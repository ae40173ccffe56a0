/* From the caller's activations to the floats or integers that kernels multiply. */
#ifndef FP4_MATMUL_CONVERT_H
#define FP4_MATMUL_CONVERT_H

#include "matmul/activations.h"

/* Checks the options that say what activations become, and gives fp4_batch.integer_block. */
fp4_status fp4_check_conversion(size_t *integer_block, const fp4_matmul_options *options);

/* Fills in the data of grouped slots. A slot's row of x is its output over outputs_per_input. */
fp4_status fp4_convert(const fp4_packed_activations *activations, const void *x,
                       size_t outputs_per_input, const fp4_matmul_options *options);

#endif
