/* A guess that an array is the codes of a weight under one naming, and the ways to test it. */
#ifndef FP4_IO_LAYOUT_GUESS_H
#define FP4_IO_LAYOUT_GUESS_H

#include "io/layout/layout.h"

typedef struct fp4_guess {
    fp4_model_tensor
        tensor; /* a right guess gets its format, its rank and the arrays of its scales */
    fp4_name name;
    size_t shape[FP4_MAX_RANK];
    /* The arrays are this layout's, but in a form that we do not read. No other may take them. */
    bool is_foreign;
    const fp4_model *model;
    json_t *cache; /* an object in which a layout may keep what it has parsed */
    fp4_io_error *error;
} fp4_guess;

/* NULL if the model has no such array. */
const fp4_array *fp4_find_part(const fp4_guess *guess, fp4_part part);

/* The errors for a part that is absent, or has the wrong type or shape. */
fp4_status fp4_missing_part(const fp4_guess *guess, fp4_part part, const char *what);
fp4_status fp4_misshapen_part(const fp4_guess *guess, const fp4_array *part);

/*
 * Deduces the format from the types and shapes of the codes and their scales. It takes any 4-bit
 * codes for MXFP4 or NVFP4, so a layout that holds other such formats must name them itself.
 */
fp4_status fp4_recognise_by_shapes(fp4_guess *guess);

/* The same for FP8 codes, whose scales may each cover a 2-D block of this size. */
fp4_status fp4_recognise_fp8(fp4_guess *guess, size_t block_rows, size_t block_cols);

/*
 * Takes the weight for `format`, with swizzled scales. Those of a stack are either
 * padded for each expert, or swizzled as one matrix.
 */
fp4_status fp4_recognise_swizzled(fp4_guess *guess, fp4_format format, bool pads_each_expert);

#endif
