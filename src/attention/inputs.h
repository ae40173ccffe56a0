/* The caller's arrays of [tokens][heads][channels], and the checks on their shapes and values. */
#ifndef FP4_ATTENTION_INPUTS_H
#define FP4_ATTENTION_INPUTS_H

#include "attention/cache.h"

typedef struct fp4_heads {
    const uint8_t *data;
    fp4_head_layout layout; /* with no stride left 0 */
    size_t tokens;
    size_t heads;
    size_t channels;
} fp4_heads;

/* Fills in the strides, and checks that such an array can exist with no two heads overlapping. */
fp4_status fp4_resolve_heads(fp4_heads *array);

static inline size_t fp4_head_offset(const fp4_heads *array, size_t token, size_t head)
{
    return token * array->layout.token_stride + head * array->layout.head_stride;
}

/* One head as floats, padded with zeros to `size`. */
void fp4_read_head(float *dst, size_t size, const fp4_heads *array, size_t token, size_t head,
                   const fp4_kernels *kernels);

/* Queries, keys and values must be finite, and small enough that no score can overflow. */
fp4_status fp4_check_inputs(const fp4_heads *array, const fp4_kernels *kernels,
                            fp4_parallel_for parallel_for);

/* The same for masks and sinks, but they may be as low as -Inf. */
fp4_status fp4_check_biases(const fp4_heads *array, const fp4_kernels *kernels,
                            fp4_parallel_for parallel_for);

#endif
