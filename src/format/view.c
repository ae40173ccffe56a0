#include "format/view.h"

#include "base/size.h"
#include "base/try.h"

fp4_status fp4_view_tensor(fp4_view *view, const fp4_tensor *tensor)
{
    fp4_sizes sizes;

    if (!tensor)
        return FP4_ERROR_NULL_POINTER;
    FP4_TRY(fp4_tensor_sizes(&sizes, tensor->format, tensor->rows, tensor->cols));

    const fp4_format_row *format = fp4_format_find(tensor->format);
    const bool has_scales = format->info.scale_bytes > 0;
    if (format->info.has_row_scales && !tensor->row_scales)
        return FP4_ERROR_NO_ROW_SCALES;
    *view = (fp4_view){
        .format = format,
        .rows = tensor->rows,
        .cols = tensor->cols,
        .row_blocks = fp4_divide_up(tensor->cols, format->info.block_size),
        .codes = tensor->codes,
        .scales = has_scales ? tensor->scales : tensor->codes, /* never null, and never read */
        .codes_stride = tensor->codes_stride,
        .scales_stride = has_scales ? tensor->scales_stride : 0,
        .tensor_scale = tensor->tensor_scale,
        .row_scales = tensor->row_scales,
    };
    FP4_TRY(fp4_check_rows(&view->codes_stride, view->codes, view->rows, sizes.row_code_bytes));
    return fp4_check_rows(&view->scales_stride, view->scales, sizes.scale_rows,
                          sizes.row_scale_bytes);
}

fp4_view fp4_view_rows(fp4_view view, size_t first_row, size_t row_count)
{
    view.rows = row_count;
    if (view.row_scales)
        view.row_scales += first_row;
    if (row_count > 0 && view.cols > 0) { /* an empty tensor may have null pointers */
        const fp4_blocks first = fp4_view_blocks(&view, first_row, 0);
        view.codes = first.codes;
        view.scales = first.scales;
    }
    view.row_in_block = fp4_view_row_in_block(&view, first_row);
    return view;
}

fp4_status fp4_view_select_rows(fp4_view *view, size_t first_row, size_t row_count)
{
    FP4_TRY(fp4_check_row_range(first_row, row_count, view->rows));
    *view = fp4_view_rows(*view, first_row, row_count);
    return FP4_OK;
}

fp4_status fp4_check_tensor_scale(const fp4_format_row *format, float tensor_scale)
{
    /* As bits, since a host that flushes subnormals would take a tiny scale for zero. */
    const uint32_t bits = fp4_to_bits(tensor_scale);

    if (!format->info.has_tensor_scale && bits != fp4_to_bits(1))
        return FP4_ERROR_NO_TENSOR_SCALE_IN_FORMAT;
    if (fp4_has_phase(format) && (bits < fp4_to_bits(1) || bits >= fp4_to_bits(2)))
        return FP4_ERROR_BAD_TENSOR_SCALE;
    if (bits == 0 || bits > fp4_to_bits(FP4_MAX_TENSOR_SCALE))
        return FP4_ERROR_BAD_TENSOR_SCALE;
    return FP4_OK;
}

fp4_status fp4_view_check_scales(const fp4_view *view)
{
    if (!view->row_scales)
        return fp4_check_tensor_scale(view->format, view->tensor_scale);
    for (size_t row = 0; row < view->rows; row++)
        FP4_TRY(fp4_check_tensor_scale(view->format, view->row_scales[row]));
    return FP4_OK;
}

fp4_status fp4_float_layout_init(fp4_float_layout *layout, const void *values, fp4_dtype dtype,
                                 size_t rows, size_t cols, size_t stride)
{
    size_t row_bytes;

    if ((unsigned)dtype >= FP4_DTYPE_COUNT)
        return FP4_ERROR_UNKNOWN_DTYPE;
    FP4_TRY(fp4_multiply_sizes(&row_bytes, cols, fp4_dtype_size(dtype)));
    FP4_TRY(fp4_check_rows(&stride, values, rows, row_bytes));
    *layout =
        (fp4_float_layout){.dtype = dtype, .stride = stride, .is_contiguous = stride == row_bytes};
    return FP4_OK;
}
