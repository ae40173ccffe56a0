/*
 * How activations lie in memory. This is the same for every backend, so any of them can use what
 * another has prepared.
 *
 * A GEMM walks along K in spans of 128 values, each of four K steps. An MC block holds the first
 * span of all its rows, then the second, and so on. Rows are padded with zeros to whole spans.
 */
#ifndef FP4_KERNEL_GEMM_MC_BLOCK_H
#define FP4_KERNEL_GEMM_MC_BLOCK_H

#include "base/compiler.h"

#include <stddef.h>
#include <stdint.h>

#define FP4_SPAN        ((size_t)128)
#define FP4_KR          ((size_t)32)
#define FP4_HALF_KR     ((size_t)16)
#define FP4_SPAN_HALVES (FP4_SPAN / FP4_HALF_KR)

#define FP4_MAX_MC ((size_t)128)

/* Returns MC: enough rows to repay decoding the weights, and few enough to stay in the L2 cache. */
FP4_INLINE size_t fp4_mc_for(size_t integer_block)
{
    return integer_block == FP4_SPAN ? FP4_MAX_MC : FP4_MAX_MC / 2;
}

/* An MC block of activations, from one of its spans on. */
typedef struct fp4_mc_block {
    uint8_t *data;
    size_t rows;
    size_t integer_block; /* how many integers share a scale; 0 for floats */
} fp4_mc_block;

typedef float fp4_float_span[FP4_SPAN];

/*
 * x86 multiplies signed bytes by unsigned ones, so its kernels add this to every weight, or 8 times
 * this to a weight that needs the whole byte. A dot product then starts from a compensation: minus
 * that much times the sum of its activations.
 */
#define FP4_WEIGHT_OFFSET 16

typedef struct fp4_span_terms {
    int32_t compensation; /* for the whole span, under the larger offset */
    float scale;          /* of its first value */
} fp4_span_terms;

/*
 * One span of integer activations. Each array has an element for each row. They lie apart, so that
 * a kernel brings into the cache only those that it uses.
 */
typedef struct fp4_integer_span {
    int8_t (*values)[FP4_SPAN]; /* in the order of fp4_integer_position() */
    int32_t (*compensations)[FP4_SPAN_HALVES];
    /* The same in two parts: for the first two of every four values, and for the rest. */
    int16_t (*split_compensations)[FP4_SPAN_HALVES][2];
    float (*scales)[FP4_SPAN_HALVES];
    fp4_span_terms *terms;
} fp4_integer_span;

/* Of one row. */
FP4_INLINE size_t fp4_span_bytes(size_t integer_block)
{
    return integer_block ? FP4_SPAN + 3 * FP4_SPAN_HALVES * sizeof(int32_t) + sizeof(fp4_span_terms)
                         : sizeof(fp4_float_span);
}

FP4_INLINE fp4_mc_block fp4_mc_block_after(fp4_mc_block x, size_t spans)
{
    x.data += spans * x.rows * fp4_span_bytes(x.integer_block);
    return x;
}

FP4_INLINE fp4_integer_span fp4_rows_after(fp4_integer_span x, size_t rows)
{
    return (fp4_integer_span){x.values + rows, x.compensations + rows, x.split_compensations + rows,
                              x.scales + rows, x.terms + rows};
}

/* These two give an MC block's first span. */
FP4_INLINE fp4_integer_span fp4_integers_of(fp4_mc_block x)
{
    fp4_integer_span span;

    span.values = (void *)x.data;
    span.compensations = (void *)(span.values + x.rows);
    span.split_compensations = (void *)(span.compensations + x.rows);
    span.scales = (void *)(span.split_compensations + x.rows);
    span.terms = (void *)(span.scales + x.rows);
    return span;
}

FP4_INLINE fp4_float_span *fp4_floats_of(fp4_mc_block x)
{
    return (void *)x.data;
}

/* Of each eight, the even values come first, to meet the low nibbles of a word of codes. */
FP4_INLINE size_t fp4_integer_position(size_t index)
{
    return index / 8 * 8 + index % 2 * 4 + index % 8 / 2;
}

/* Completes the first row of `x`, given its scales and its split compensations. */
FP4_INLINE void fp4_finish_integers(fp4_integer_span x)
{
    int32_t total = 0;

    for (size_t half = 0; half < FP4_SPAN_HALVES; half++) {
        x.compensations[0][half] =
            x.split_compensations[0][half][0] + x.split_compensations[0][half][1];
        total += x.compensations[0][half];
    }
    *x.terms = (fp4_span_terms){8 * total, x.scales[0][0]};
}

#endif
