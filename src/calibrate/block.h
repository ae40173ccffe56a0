/* GPTQ within one block of columns. */
#ifndef FP4_CALIBRATE_BLOCK_H
#define FP4_CALIBRATE_BLOCK_H

#include "calibrate/factor.h"
#include "format/table.h"

/* Some rows of the matrix. Rows do not affect each other. */
typedef struct fp4_gptq_band {
    const fp4_format_row *format;
    const fp4_factors *factors;
    fp4_quantize_options searching; /* which fix the tensor scale and name the backend */
    fp4_tensor dst;                 /* with both strides */
    float *weights;                 /* rotated */
    size_t weights_stride; /* in floats; padded, so that rows do not share a set of the cache */
    /* [places][rows]: a share of earlier errors until the place is quantized, then its own. */
    float *errors;
} fp4_gptq_band;

/* Quantizes the block at place `first`, once all later places' errors have reached it. */
fp4_status fp4_gptq_block(const fp4_gptq_band *band, size_t first);

#endif
