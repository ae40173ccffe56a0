/* GPTQ within one block of columns. */
#ifndef FP4_CALIBRATE_BLOCK_H
#define FP4_CALIBRATE_BLOCK_H

#include "calibrate/factor.h"
#include "format/table.h"

/* With an output Hessian, so many rows are quantized at once, to fill the vectors' lanes. */
#define FP4_ROW_GROUP ((size_t)8)

/* Some rows of the matrix. Without an output Hessian, rows do not affect each other. */
typedef struct fp4_gptq_band {
    const fp4_format_row *format;
    const fp4_factors *factors;
    fp4_quantize_options searching; /* which fix the tensor scale and name the backend */
    fp4_tensor dst;                 /* with both strides */
    float *weights;                 /* rotated */
    size_t weights_stride; /* in floats; padded, so that rows do not share a set of the cache */
    /*
     * [positions][rows]: a share of earlier errors until the position is quantized, then its own.
     */
    float *errors;

    /*
     * NULL, or the factors of the output Hessian. The band then has all rows, and `weights` and
     * `errors` hold them in the order of these positions.
     */
    const fp4_factors *row_factors;
    float *residuals; /* [block size][rows]: a block's errors, with all that other columns added */
    fp4_parallel_for threads; /* for its GEMMs, if it is the only band */
} fp4_gptq_band;

/* Quantizes the block at position `first`, once all later positions' errors have reached it. */
fp4_status fp4_gptq_block(const fp4_gptq_band *band, size_t first);

#endif
