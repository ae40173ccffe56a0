#include "io/load/blocks.h"

#include "base/size.h"

#include <stdlib.h>

static uint8_t *place(const fp4_model_tensor *tensor, fp4_part part, uint64_t offset)
{
    return tensor->parts[part] ? (uint8_t *)(uintptr_t)(tensor->parts[part]->data + offset) : NULL;
}

static fp4_status import_rows(const fp4_tensor *quantized, const uint8_t *bytes, size_t stride,
                              fp4_packing packing)
{
    for (size_t row = 0; row < quantized->rows; row++) {
        fp4_tensor slice;
        FP4_TRY(fp4_tensor_slice(&slice, quantized, row, 1));
        FP4_TRY(fp4_import(&slice, bytes + row * stride, packing));
    }
    return FP4_OK;
}

static void transpose_codes(const fp4_tensor *quantized, const fp4_model_tensor *tensor,
                            fp4_region region, const fp4_offsets *at)
{
    const size_t rows = tensor->entry.rows;
    const size_t row_bytes = at->matrix.row_code_bytes;
    const uint64_t offset = (region.expert * row_bytes + at->codes % row_bytes) * rows + region.row;

    fp4_transpose(quantized->codes, place(tensor, FP4_CODES, offset), rows, quantized->codes_stride,
                  region.rows, 1);
}

/* Each of the tensor's scales is the stored one that covers its block. */
static void gather_scales(const fp4_tensor *quantized, const fp4_model_tensor *tensor,
                          fp4_region region)
{
    const fp4_format_info *format = fp4_format_describe(quantized->format);
    const fp4_array *stored = tensor->parts[FP4_SCALES];
    const size_t height =
        tensor->storage.scale_rows ? tensor->storage.scale_rows : format->block_rows;
    const size_t width =
        tensor->storage.scale_cols ? tensor->storage.scale_cols : format->block_size;
    const size_t down = fp4_divide_up(tensor->entry.rows, height);
    const size_t across = fp4_divide_up(tensor->entry.cols, width);
    const size_t row_step = tensor->storage.is_transposed ? 1 : across;
    const size_t col_step = tensor->storage.is_transposed ? down : 1;

    for (size_t row = 0; row < region.rows; row += format->block_rows) {
        const size_t first = region.expert * down * across + (region.row + row) / height * row_step;
        uint8_t *scale = quantized->scales + row / format->block_rows * quantized->scales_stride;

        for (size_t col = 0; col < region.cols; col += format->block_size) {
            const size_t index = first + (region.col + col) / width * col_step;

            if (format->scale_bytes == 1)
                *scale = stored->data[index];
            else
                memcpy(scale, &(float){fp4_array_number(stored, index)}, sizeof(float));
            scale += format->scale_bytes;
        }
    }
}

/*
 * The swizzle's atoms span many rows, so this takes the whole bands around the region, and copies
 * from those.
 */
static fp4_status unswizzle_scales(const fp4_tensor *quantized, const fp4_model_tensor *tensor,
                                   fp4_region region)
{
    const size_t row = region.expert * tensor->storage.swizzled_rows + region.row;
    const size_t skipped = row % FP4_SWIZZLE_ROWS;
    const size_t first_block = region.col / fp4_format_describe(quantized->format)->block_size;
    fp4_tensor bands;
    size_t offset;

    FP4_TRY(fp4_export_size(&offset, FP4_PACKING_TILED_SCALES, quantized->format, row - skipped,
                            tensor->entry.cols));
    FP4_TRY(fp4_tensor_alloc(&bands, quantized->format, skipped + region.rows, tensor->entry.cols));

    const fp4_status status =
        fp4_import(&bands, place(tensor, FP4_SCALES, offset), FP4_PACKING_TILED_SCALES);
    for (size_t i = 0; i < region.rows; i++)
        memcpy(quantized->scales + i * quantized->scales_stride,
               bands.scales + (skipped + i) * bands.scales_stride + first_block,
               quantized->scales_stride);
    fp4_tensor_free(&bands);
    return status;
}

static bool has_plain_scales(const fp4_model_tensor *tensor)
{
    const fp4_format_info *format = fp4_format_describe(tensor->entry.format);
    const fp4_storage *storage = &tensor->storage;
    const fp4_array *scales = tensor->parts[FP4_SCALES];

    if (!scales)
        return true;
    if (storage->is_transposed || storage->swizzled_rows)
        return false;
    return !storage->scale_rows || (storage->scale_rows == format->block_rows &&
                                    storage->scale_cols == format->block_size &&
                                    fp4_types[scales->type].block_bytes == format->scale_bytes);
}

fp4_status fp4_load_blocks(fp4_tensor *quantized, const fp4_model_tensor *tensor, fp4_region region,
                           bool has_row_scales)
{
    const fp4_entry *entry = &tensor->entry;
    const fp4_storage *storage = &tensor->storage;
    const fp4_offsets at = fp4_region_offsets(entry->format, entry->rows, entry->cols, region);
    const bool is_ggml = tensor->naming->codes == FP4_CODES_IN_GGML;
    const bool copies_codes = is_ggml || storage->is_transposed || storage->is_high_first;
    const bool copies_scales = is_ggml || !has_plain_scales(tensor);
    fp4_sizes own;

    *quantized = (fp4_tensor){entry->format, region.rows, region.cols, .tensor_scale = 1};
    FP4_TRY(fp4_tensor_sizes(&own, entry->format, region.rows, region.cols));

    /* One allocation holds all that is copied. A file does not align floats, so they always are. */
    const size_t float_bytes = has_row_scales ? region.rows * sizeof(float) : 0;
    const size_t code_bytes = copies_codes ? own.code_bytes : 0;
    const size_t bytes = float_bytes + code_bytes + (copies_scales ? own.scale_bytes : 0);
    if (bytes > 0)
        FP4_NEED(quantized->allocation = malloc(bytes));

    uint8_t *room = quantized->allocation;
    quantized->row_scales = has_row_scales ? quantized->allocation : NULL;
    quantized->codes = copies_codes ? room + float_bytes : place(tensor, FP4_CODES, at.codes);
    quantized->codes_stride = copies_codes ? own.row_code_bytes : at.matrix.row_code_bytes;
    quantized->scales =
        copies_scales ? room + float_bytes + code_bytes : place(tensor, FP4_SCALES, at.scales);
    quantized->scales_stride = copies_scales ? own.row_scale_bytes : at.matrix.row_scale_bytes;

    if (is_ggml)
        return import_rows(quantized, place(tensor, FP4_CODES, at.codes + at.scales),
                           at.matrix.row_code_bytes + at.matrix.row_scale_bytes, FP4_PACKING_GGML);
    if (storage->is_high_first)
        FP4_TRY(import_rows(quantized, place(tensor, FP4_CODES, at.codes), at.matrix.row_code_bytes,
                            FP4_PACKING_HIGH_FIRST));
    if (storage->is_transposed)
        transpose_codes(quantized, tensor, region, &at);
    if (storage->swizzled_rows)
        return unswizzle_scales(quantized, tensor, region);
    if (copies_scales)
        gather_scales(quantized, tensor, region);
    return FP4_OK;
}
