/* Parts of a tensor, small enough to hold in memory whatever its size. */
#ifndef FP4_IO_LOAD_REGION_H
#define FP4_IO_LOAD_REGION_H

#include "io/model/model.h"

/* A rectangle of one expert's matrix. `col` starts a block in every format and packing. */
typedef struct fp4_region {
    size_t expert;
    size_t row;
    size_t rows;
    size_t col;
    size_t cols;
} fp4_region;

/* As bf16 and with its output, this fits an L2 cache. */
#define FP4_REGION_VALUES ((size_t)1 << 19)

typedef enum fp4_cut {
    FP4_CUT_ROWS,    /* whole rows or part of one, unless the entry's own format has 2-D blocks */
    FP4_CUT_BANDS,   /* through no format's 2-D blocks */
    FP4_CUT_COLUMNS, /* the same, and tall */
    FP4_CUT_MATRICES /* whatever their size */
} fp4_cut;

/* Steps through an entry, from a zeroed region; false after the last. */
bool fp4_next_region(fp4_region *region, const fp4_entry *entry, fp4_cut cut);

/* Where a region starts in the codes and the scales of its weight, in some format. */
typedef struct fp4_offsets {
    uint64_t codes;
    uint64_t scales;
    fp4_sizes matrix;
} fp4_offsets;

fp4_offsets fp4_region_offsets(fp4_format format, size_t rows, size_t cols, fp4_region region);

/* The same region in the tensor that a view is of. */
fp4_region fp4_region_in_whole(const fp4_model_tensor *tensor, fp4_region region);

/*
 * As fp4_entry_load(). The region starts at the top of a 2-D block, or lies within one row of 2-D
 * blocks.
 */
fp4_status fp4_load_region(fp4_tensor *quantized, const fp4_model_tensor *tensor, fp4_region region,
                           fp4_io_error *error);

/*
 * The tensor scale or input scale at the start of a region, restated. An absent one stands for a
 * multiplier of 1.
 */
fp4_status fp4_load_number(float *number, fp4_scale_meaning meaning, const fp4_model_tensor *tensor,
                           fp4_part part, fp4_region region, fp4_io_error *error);

/* Whether a stack's gate and up projections have tensor scales that differ. */
bool fp4_has_unequal_halves(const fp4_model_tensor *tensor);

/* Whether the weight has an input scale that is meant for its own format. */
bool fp4_has_input_scale(const fp4_model_tensor *tensor);

/* Unquantized values, as the core takes them. */
typedef struct fp4_floats {
    const void *values;
    fp4_dtype dtype;
    size_t rows;
    size_t cols;
    size_t stride;
    void *allocation; /* to free() */
} fp4_floats;

/*
 * Gives any region of any weight as floats. A quantized one is decoded to `dtype`, with its
 * rotation undone and its columns' scales applied. With `upright` false the values may come
 * transposed, which saves a copy. The caller frees floats->allocation, even after a failure.
 */
typedef struct fp4_float_request {
    fp4_dtype dtype;
    bool upright;
    fp4_io_error *error;
} fp4_float_request;

fp4_status fp4_load_floats(fp4_floats *floats, const fp4_model_tensor *tensor, fp4_region region,
                           fp4_float_request request);

/* These replace the values with a dense copy, where that changes anything. */
fp4_status fp4_transpose_floats(fp4_floats *floats);
fp4_status fp4_convert_floats(fp4_floats *floats, fp4_dtype dtype);

/* The error for a region of floats that holds NaN or Inf. It says where. */
fp4_status fp4_not_finite(const fp4_model_tensor *tensor, fp4_region region, fp4_io_error *error);

/* Lets the system take back the memory that reading the region brought in. */
void fp4_release_region(const fp4_model_tensor *tensor, fp4_region region);

/* dst[c][r] = src[r][c], for elements of 1, 2 or 4 bytes. `dst` is dense. */
void fp4_transpose(void *dst, const void *src, size_t src_stride, size_t rows, size_t cols,
                   size_t size);

#endif
