/* The caller's matrices, after checking: strides are filled in and no offset can overflow. */
#ifndef FP4_FORMAT_VIEW_H
#define FP4_FORMAT_VIEW_H

#include <fp4/quantize.h>
#include <fp4/tensor.h>

#include "codec/dtype.h"
#include "format/table.h"

/* Up to here an E4M3 scale times the tensor scale is finite, so decoding makes no 0 x Inf. */
#define FP4_MAX_TENSOR_SCALE 0x1p119F

/* A quantized matrix. */
typedef struct fp4_view {
    const fp4_format_row *format;
    size_t rows;
    size_t cols;
    size_t row_blocks;
    size_t row_in_block; /* of the first row, where a block has several */
    uint8_t *codes;
    uint8_t *scales;
    size_t codes_stride;
    size_t scales_stride;
    float tensor_scale;
    float *row_scales;
} fp4_view;

/* Consecutive blocks. */
typedef struct fp4_blocks {
    uint8_t *codes;
    uint8_t *scales;
} fp4_blocks;

/* Checks all of a tensor but its tensor scales and its contents. */
fp4_status fp4_view_tensor(fp4_view *view, const fp4_tensor *tensor);

/* Narrows a view to some of its rows. */
fp4_status fp4_view_select_rows(fp4_view *view, size_t first_row, size_t row_count);

/* The same, for rows that are known to exist. */
fp4_view fp4_view_rows(fp4_view view, size_t first_row, size_t row_count);

fp4_status fp4_check_tensor_scale(const fp4_format_row *format, float tensor_scale);

/* Checks the tensor scale, or each row's. */
fp4_status fp4_view_check_scales(const fp4_view *view);

static inline float fp4_view_tensor_scale(const fp4_view *view, size_t row)
{
    return view->row_scales ? view->row_scales[row] : view->tensor_scale;
}

/* Whether all rows together can be treated as one. */
static inline bool fp4_view_is_contiguous(const fp4_view *view)
{
    const fp4_format_info *info = &view->format->info;

    return !view->row_scales && info->block_rows == 1 &&
           view->cols == view->row_blocks * info->block_size &&
           view->codes_stride == view->row_blocks * fp4_block_bytes(view->format) &&
           view->scales_stride == view->row_blocks * info->scale_bytes;
}

FP4_INLINE fp4_blocks fp4_blocks_after(fp4_blocks first, size_t count, const fp4_format_row *format)
{
    return (fp4_blocks){first.codes + count * fp4_block_bytes(format),
                        first.scales + count * format->info.scale_bytes};
}

static inline void fp4_copy_blocks(fp4_blocks dst, fp4_blocks src, size_t count,
                                   const fp4_format_row *format)
{
    memcpy(dst.codes, src.codes, count * fp4_block_bytes(format));
    memcpy(dst.scales, src.scales, count * format->info.scale_bytes);
}

/* Which row of its 2-D block a row is. A 2-D block's height is a power of two. */
static inline size_t fp4_view_row_in_block(const fp4_view *view, size_t row)
{
    return (view->row_in_block + row) & (view->format->info.block_rows - 1);
}

/* `col` starts a block. */
static inline fp4_blocks fp4_view_blocks(const fp4_view *view, size_t row, size_t col)
{
    const size_t block_rows = view->format->info.block_rows;
    const size_t scale_row = block_rows == 1 ? row : (view->row_in_block + row) / block_rows;
    const fp4_blocks first = {view->codes + row * view->codes_stride,
                              view->scales + scale_row * view->scales_stride};

    return fp4_blocks_after(first, col / view->format->info.block_size, view->format);
}

/* Where the values of an unquantized matrix lie. */
typedef struct fp4_float_layout {
    fp4_dtype dtype;
    size_t stride;
    bool is_contiguous;
} fp4_float_layout;

fp4_status fp4_float_layout_init(fp4_float_layout *layout, const void *values, fp4_dtype dtype,
                                 size_t rows, size_t cols, size_t stride);

static inline size_t fp4_float_offset(const fp4_float_layout *layout, size_t row, size_t col)
{
    return row * layout->stride + col * fp4_dtype_size(layout->dtype);
}

#endif
