/* Activations, sorted into MC blocks within a workspace. */
#ifndef FP4_MATMUL_ACTIVATIONS_H
#define FP4_MATMUL_ACTIVATIONS_H

#include <fp4/matmul.h>

#include "base/size.h"
#include "kernel/gemm/mc_block.h"
#include "matmul/handle.h"

/*
 * Rows of activations are sorted by expert, with a copy for each choice. A range is the sorted rows
 * of one MC block, which are all for one expert.
 */
typedef struct fp4_mc_range {
    size_t first_sorted;
    size_t rows;
    size_t expert; /* 0 if there is only one matrix */
} fp4_mc_range;

#define FP4_NOT_ROUTED SIZE_MAX

/* The header of a workspace. The public fp4_activations is only a handle to one. */
typedef struct fp4_packed_activations {
    fp4_seal seal; /* first, so that its address is that of the whole */
    size_t rows;   /* of x; or for experts, the number of choices */
    size_t cols;
    size_t sorted_count;   /* fewer, if some choices went to no expert */
    size_t integer_block;  /* as in fp4_mc_block */
    size_t *row_of_sorted; /* for each sorted row, which of those rows it is */
    size_t *sorted_of_row; /* the other way round, or FP4_NOT_ROUTED */
    size_t *range_of_sorted;
    fp4_mc_range *ranges;
    size_t range_count;
    uint8_t *data;
} fp4_packed_activations;

/* Copies the options, allocating a workspace if they have none. The caller frees *allocation. */
fp4_status fp4_ensure_workspace(fp4_matmul_options *settings, void **allocation, size_t rows,
                                size_t cols, const fp4_matmul_options *options);

/* Checks the options and the workspace, and sets up *activations in it, with no sorted rows yet. */
fp4_status fp4_activations_place(fp4_packed_activations **activations, size_t rows, size_t cols,
                                 const fp4_matmul_options *options);

/* Cuts the next `count` sorted rows, which are for one expert, into ranges. */
void fp4_activations_add_ranges(fp4_packed_activations *activations, size_t count, size_t expert);

/* A range's MC block, from a span on. */
static inline fp4_mc_block fp4_activations_block(const fp4_packed_activations *activations,
                                                 const fp4_mc_range *range, size_t span)
{
    const size_t row_bytes =
        fp4_divide_up(activations->cols, FP4_SPAN) * fp4_span_bytes(activations->integer_block);

    return fp4_mc_block_after((fp4_mc_block){activations->data + range->first_sorted * row_bytes,
                                             range->rows, activations->integer_block},
                              span);
}

/* The options with which FP4_ACT_QUANTIZED quantizes a row. */
static inline fp4_quantize_options fp4_activation_quantizing(const fp4_matmul_options *options)
{
    return (fp4_quantize_options){.scale_rule = options->activation_rule,
                                  .tensor_scale = options->activation_scale,
                                  .stride = options->x_stride,
                                  .backend = options->backend,
                                  .rotation = options->rotation};
}

#endif
