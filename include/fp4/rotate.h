/*
 * Block Hadamard rotation, which spreads outliers over their neighbours. It is orthonormal, so a
 * matmul is unchanged if both operands get the same one.
 */
#ifndef FP4_ROTATE_H
#define FP4_ROTATE_H

#include <fp4/execution.h>
#include <fp4/status.h>
#include <fp4/tensor.h>
#include <fp4/version.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

FP4_BEGIN_DECLS

/* Zeroed, it is no rotation. A tensor does not record it: keep it beside the weights. */
typedef struct fp4_rotation {
    size_t points;      /* 16, 32, 64 or 128 consecutive values; it must divide the columns */
    uint64_t sign_seed; /* unless 0, it picks signs to flip first, the same for every block */
} fp4_rotation;

typedef struct fp4_rotate_options {
    bool inverse;
    size_t src_stride; /* bytes from one row to the next; 0 means dense */
    size_t dst_stride;
    fp4_backend backend;
    fp4_parallel_for parallel_for;
    fp4_reserved reserved;
} fp4_rotate_options;

/*
 * Rotates each row of a matrix, into float32. With no rotation, it only widens to float32.
 *
 * `dst` may be `src` itself, if that is float32 with the same stride. NaN or Inf, in the input or
 * by overflow, gives FP4_ERROR_NOT_FINITE once everything is written.
 */
FP4_API fp4_status fp4_rotate(float *dst, const void *src, fp4_dtype dtype, size_t rows,
                              size_t cols, fp4_rotation rotation,
                              const fp4_rotate_options *options);

FP4_END_DECLS

#endif
