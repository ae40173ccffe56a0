/* Sizes and ownership of tensors. */
#include <fp4/tensor.h>

#include "base/size.h"
#include "base/try.h"
#include "format/history.h"
#include "format/view.h"

#include <stdlib.h>

fp4_status fp4_tensor_sizes(fp4_sizes *sizes, fp4_format format, size_t rows, size_t cols)
{
    const fp4_format_row *row = fp4_format_find(format);

    if (!sizes)
        return FP4_ERROR_NULL_POINTER;
    if (!row)
        return FP4_ERROR_UNKNOWN_FORMAT;

    /* Once the padded values can be counted twice, so can the codes and scales added together. */
    const size_t row_blocks = fp4_divide_up(cols, row->info.block_size);
    size_t bound;
    FP4_TRY(fp4_multiply_sizes(&bound, row_blocks, row->info.block_size));
    FP4_TRY(fp4_multiply_sizes(&bound, bound, rows));
    FP4_TRY(fp4_multiply_sizes(&bound, bound, row->info.element_bits == 8 ? 2 : 1));

    sizes->row_code_bytes = fp4_code_bytes(row, cols);
    sizes->row_scale_bytes = row_blocks * row->info.scale_bytes;
    sizes->scale_rows = fp4_divide_up(rows, row->info.block_rows);
    sizes->code_bytes = rows * sizes->row_code_bytes;
    sizes->scale_bytes = sizes->scale_rows * sizes->row_scale_bytes;
    return FP4_OK;
}

fp4_status fp4_tensor_alloc(fp4_tensor *tensor, fp4_format format, size_t rows, size_t cols)
{
    fp4_sizes sizes;
    size_t bytes;

    if (!tensor)
        return FP4_ERROR_NULL_POINTER;
    *tensor = (fp4_tensor){0};
    FP4_TRY(fp4_tensor_sizes(&sizes, format, rows, cols));

    /* Before the codes come the row scales, or else the history of the tensor scale. */
    const fp4_format_info *info = fp4_format_describe(format);
    const bool has_row_scales = info->has_row_scales;
    const bool has_history = info->has_tensor_scale && !has_row_scales && sizes.code_bytes > 0;
    const size_t entry_bytes = has_history ? sizeof(fp4_row_history) : 0;
    size_t prefix_bytes;
    FP4_TRY(fp4_multiply_sizes(&prefix_bytes, rows, has_row_scales ? sizeof(float) : entry_bytes));
    FP4_TRY(
        fp4_add_sizes(&bytes, prefix_bytes, FP4_CACHE_LINE + sizes.code_bytes + sizes.scale_bytes));

    /* Aligned by hand, because only calloc hands out zeros without touching the pages. */
    void *allocation = calloc(bytes, 1);
    if (!allocation)
        return FP4_ERROR_OUT_OF_MEMORY;
    uint8_t *codes = fp4_align((uint8_t *)allocation + prefix_bytes);

    *tensor = (fp4_tensor){
        .format = format,
        .rows = rows,
        .cols = cols,
        .codes = codes,
        .scales = codes + sizes.code_bytes,
        .tensor_scale = 1,
        .row_scales = has_row_scales ? allocation : NULL,
        .codes_stride = sizes.row_code_bytes,
        .scales_stride = sizes.row_scale_bytes,
        .allocation = allocation,
    };
    for (size_t row = 0; has_row_scales && row < rows; row++)
        tensor->row_scales[row] = 1;
    if (has_history)
        tensor->history =
            (fp4_scale_history){allocation, codes, rows, sizes.row_code_bytes, .given_scale = 1};
    return FP4_OK;
}

fp4_status fp4_tensor_slice(fp4_tensor *slice, const fp4_tensor *tensor, size_t first_row,
                            size_t row_count)
{
    fp4_view view;

    if (!slice)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_view_tensor(&view, tensor));
    FP4_TRY(fp4_view_select_rows(&view, first_row, row_count));
    if (view.row_in_block != 0 ||
        (row_count % view.format->info.block_rows != 0 && first_row + row_count < tensor->rows))
        return FP4_ERROR_SPLIT_TILE;

    *slice = *tensor;
    slice->rows = row_count;
    slice->codes = view.codes;
    slice->scales = view.scales;
    slice->row_scales = view.row_scales;
    slice->allocation = NULL;
    return FP4_OK;
}

void fp4_tensor_free(fp4_tensor *tensor)
{
    if (!tensor)
        return;
    free(tensor->allocation);
    *tensor = (fp4_tensor){0};
}
