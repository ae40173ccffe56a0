/* Activations, sorted into batches within a workspace. */
#ifndef FP4_MATMUL_ACTIVATIONS_H
#define FP4_MATMUL_ACTIVATIONS_H

#include <fp4/matmul.h>

#include "base/size.h"
#include "kernel/gemm/operands.h"
#include "matmul/handle.h"

/* A slot is one row of activations on its way to one row of y. Consecutive ones make a batch. */
typedef struct fp4_slot_group {
    size_t first_slot;
    size_t rows;
    size_t expert; /* 0 if there is only one matrix */
} fp4_slot_group;

/* The header of a workspace. The public fp4_activations is only a handle to one. */
typedef struct fp4_packed_activations {
    fp4_seal seal; /* first, so that its address is that of the whole */
    size_t rows;   /* of y */
    size_t cols;
    size_t slot_count;    /* fewer, if some choices went to no expert */
    size_t integer_block; /* as in fp4_batch */
    size_t step_bytes;
    size_t *slot_outputs; /* the row of y */
    size_t *slot_groups;
    fp4_slot_group *groups;
    size_t group_count;
    uint8_t *data;
} fp4_packed_activations;

/* Copies the options, allocating a workspace if they have none. The caller frees *allocation. */
fp4_status fp4_ensure_workspace(fp4_matmul_options *settings, void **allocation, size_t rows,
                                size_t cols, const fp4_matmul_options *options);

/* Checks the options and the workspace, and sets up *activations in it, with no slots filled in. */
fp4_status fp4_activations_place(fp4_packed_activations **activations, size_t rows, size_t cols,
                                 const fp4_matmul_options *options);

/* fp4_activations_prepare(), for use within one call. */
fp4_status fp4_activations_fill(fp4_packed_activations **activations, const void *x, size_t m,
                                size_t cols, const fp4_matmul_options *options);

/* Groups the next `count` slots, for one expert. */
void fp4_activations_group(fp4_packed_activations *activations, size_t count, size_t expert);

/* Where a step of a group's batch begins. */
static inline uint8_t *fp4_activations_step(const fp4_packed_activations *activations,
                                            const fp4_slot_group *group, size_t step)
{
    const size_t steps = fp4_divide_up(activations->cols, FP4_STEP);

    return activations->data +
           (group->first_slot * steps + step * group->rows) * activations->step_bytes;
}

#endif
