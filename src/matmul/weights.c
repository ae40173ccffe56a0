/* Borrowed weights, and what they share with packed ones. */
#include "matmul/weights.h"

#include "base/size.h"
#include "base/try.h"

#include <stdlib.h>

fp4_status fp4_new_weights(fp4_weights **weights, const fp4_view *view, size_t bytes,
                           const fp4_pack_options *options)
{
    const fp4_packer *packer = fp4_find_packer(view->format);
    void *allocation = NULL;

    if (!options->memory)
        FP4_NEED(allocation = malloc(bytes));
    else if (options->memory_bytes < bytes)
        return FP4_ERROR_SHORT_WORKSPACE;

    uint8_t *start = allocation ? allocation : options->memory;
    *weights = (void *)(start + -(uintptr_t)start % _Alignof(fp4_weights));
    **weights = (fp4_weights){
        .info = {view->format->format, view->rows, view->cols, 0, bytes},
        .allocation = allocation,
        .packer = packer,
        .kr_bytes = packer->kr_bytes(view->format),
        .unpacked = *view,
        .row_scales = view->row_scales,
    };
    return FP4_OK;
}

fp4_status fp4_view_floats(fp4_view *view, const fp4_float_matrix *matrix)
{
    fp4_float_layout layout;

    if (!matrix)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_float_layout_init(&layout, matrix->values, matrix->dtype, matrix->rows,
                                  matrix->cols, matrix->stride));

    uint8_t *values = (uint8_t *)(uintptr_t)matrix->values; /* which nothing writes to */
    *view = (fp4_view){.format = &fp4_float_formats[matrix->dtype],
                       .rows = matrix->rows,
                       .cols = matrix->cols,
                       .row_blocks = fp4_divide_up(matrix->cols, FP4_KR),
                       .codes = values,
                       .scales = values,
                       .codes_stride = layout.stride,
                       .tensor_scale = 1};
    return FP4_OK;
}

fp4_status fp4_weights_check_scales(const fp4_weights *weights, size_t first, size_t count)
{
    FP4_TRY(fp4_weights_check_history(weights, first, count));
    for (size_t row = first; weights->unpacked.row_scales && row < first + count; row++)
        FP4_TRY(fp4_check_tensor_scale(weights->unpacked.format, weights->row_scales[row]));
    return FP4_OK;
}

fp4_status fp4_weights_borrow(fp4_weights **weights, const fp4_tensor *tensor)
{
    fp4_view view;

    if (!weights)
        return FP4_ERROR_NULL_POINTER;
    *weights = NULL;
    FP4_TRY(fp4_view_tensor(&view, tensor));
    if (!view.row_scales)
        FP4_TRY(fp4_view_check_scales(&view));
    FP4_TRY(fp4_check_history(tensor, 0, view.rows));

    /* Row scales are read in place, so they cannot fall behind. */
    const fp4_row_history *history = view.row_scales ? NULL : fp4_find_history(tensor);
    const size_t history_bytes = history ? view.rows * sizeof *history : 0;
    FP4_TRY(fp4_new_weights(weights, &view, sizeof(fp4_weights) + history_bytes,
                            &(fp4_pack_options){0}));
    (*weights)->history = history;
    if (history)
        memcpy(*weights + 1, history, history_bytes);
    return FP4_OK;
}

fp4_status fp4_weights_borrow_floats(fp4_weights **weights, const fp4_float_matrix *matrix)
{
    fp4_view view;

    if (!weights)
        return FP4_ERROR_NULL_POINTER;
    *weights = NULL;
    FP4_TRY(fp4_view_floats(&view, matrix));
    return fp4_new_weights(weights, &view, sizeof(fp4_weights), &(fp4_pack_options){0});
}

void fp4_weights_free(fp4_weights *weights)
{
    if (weights)
        free(weights->allocation);
}

const fp4_weights_info *fp4_weights_describe(const fp4_weights *weights)
{
    return weights ? &weights->info : NULL;
}
