/* Where prepared activations lie in a workspace. */
#include "matmul/activations.h"

#include "base/size.h"
#include "base/try.h"
#include "matmul/convert.h"

#include <stdlib.h>

_Static_assert(2 * sizeof(fp4_integers) % sizeof(uint64_t) == 0, "a seal covers whole words");

typedef struct layout {
    size_t integer_block;
    size_t step_bytes;
    size_t workspace_bytes;
} layout;

static fp4_status measure(layout *sizes, size_t rows, size_t cols,
                          const fp4_matmul_options *options)
{
    size_t row_bytes;
    size_t all_rows;

    FP4_TRY(fp4_check_conversion(&sizes->integer_block, options));
    sizes->step_bytes = sizes->integer_block ? 2 * sizeof(fp4_integers) : FP4_STEP * sizeof(float);

    /* At worst each row is a group of its own. The header and the data are aligned. */
    FP4_TRY(fp4_multiply_sizes(&row_bytes, fp4_divide_up(cols, FP4_STEP), sizes->step_bytes));
    FP4_TRY(fp4_add_sizes(&row_bytes, row_bytes, 2 * sizeof(size_t) + sizeof(fp4_slot_group)));
    FP4_TRY(fp4_multiply_sizes(&all_rows, rows, row_bytes));
    return fp4_add_sizes(&sizes->workspace_bytes, all_rows,
                         FP4_CHECKPOINT_BYTES + sizeof(fp4_packed_activations) + FP4_CACHE_LINE);
}

fp4_status fp4_workspace_size(size_t *bytes, size_t m, size_t cols,
                              const fp4_matmul_options *options)
{
    layout sizes;

    if (!bytes)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(measure(&sizes, m, cols, options ? options : &(fp4_matmul_options){0}));
    *bytes = sizes.workspace_bytes;
    return FP4_OK;
}

fp4_status fp4_ensure_workspace(fp4_matmul_options *settings, void **allocation, size_t rows,
                                size_t cols, const fp4_matmul_options *options)
{
    *settings = options ? *options : (fp4_matmul_options){0};
    *allocation = NULL;
    if (settings->workspace)
        return FP4_OK;
    FP4_TRY(fp4_workspace_size(&settings->workspace_bytes, rows, cols, settings));
    settings->workspace = *allocation = malloc(settings->workspace_bytes);
    return *allocation ? FP4_OK : FP4_ERROR_OUT_OF_MEMORY;
}

fp4_status fp4_activations_place(fp4_packed_activations **activations, size_t rows, size_t cols,
                                 const fp4_matmul_options *options)
{
    layout sizes;

    FP4_TRY(measure(&sizes, rows, cols, options));
    if (!options->workspace || options->workspace_bytes < sizes.workspace_bytes)
        return FP4_ERROR_SHORT_WORKSPACE;

    /* The fields are set one by one, because the seal must keep its count. */
    fp4_packed_activations *placed = fp4_first_checkpoint(options->workspace);
    placed->rows = rows;
    placed->cols = cols;
    placed->slot_count = 0;
    placed->group_count = 0;
    placed->integer_block = sizes.integer_block;
    placed->step_bytes = sizes.step_bytes;
    placed->slot_outputs = (void *)(placed + 1);
    placed->slot_groups = placed->slot_outputs + rows;
    placed->groups = (void *)(placed->slot_groups + rows);
    placed->data = fp4_align(placed->groups + rows);

    const uint8_t *end = placed->data + rows * fp4_divide_up(cols, FP4_STEP) * sizes.step_bytes;
    fp4_claim_workspace(&placed->seal, (size_t)(end - (const uint8_t *)placed));
    *activations = placed;
    return FP4_OK;
}

void fp4_activations_group(fp4_packed_activations *activations, size_t count, size_t expert)
{
    /* Batches of even size, since each one pays for decoding all the weights. */
    for (size_t left = fp4_divide_up(count, FP4_MAX_BATCH_ROWS); left > 0; left--) {
        const size_t rows = fp4_divide_up(count, left);

        activations->groups[activations->group_count] =
            (fp4_slot_group){activations->slot_count, rows, expert};
        for (size_t i = 0; i < rows; i++)
            activations->slot_groups[activations->slot_count++] = activations->group_count;
        activations->group_count++;
        count -= rows;
    }
}

fp4_status fp4_activations_fill(fp4_packed_activations **activations, const void *x, size_t m,
                                size_t cols, const fp4_matmul_options *options)
{
    FP4_TRY(fp4_activations_place(activations, m, cols, options));
    for (size_t row = 0; row < m; row++)
        (*activations)->slot_outputs[row] = row;
    fp4_activations_group(*activations, m, 0);
    return fp4_convert(*activations, x, 1, options);
}

fp4_status fp4_activations_prepare(const fp4_activations **activations, const void *x, size_t m,
                                   size_t cols, const fp4_matmul_options *options)
{
    fp4_packed_activations *filled;

    if (!activations)
        return FP4_ERROR_NULL_POINTER;
    *activations = NULL;
    FP4_TRY(
        fp4_activations_fill(&filled, x, m, cols, options ? options : &(fp4_matmul_options){0}));
    *activations = fp4_issue_handle(&filled->seal, filled->data);
    return FP4_OK;
}
