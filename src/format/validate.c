#include <fp4/tensor.h>

#include "base/try.h"
#include "format/view.h"

static fp4_status check_table(const fp4_format_row *format, const uint8_t *tile)
{
    for (size_t i = 0; i < format->info.scale_bytes; i++) {
        const fp4_minifloat *type = &fp4_minifloats[i < FP4_TABLE_ENTRIES ? FP4_E4M3 : FP4_E8M0];

        if ((tile[i] & ~type->sign_bit) > type->max_code)
            return FP4_ERROR_NAN_BLOCK_SCALE;
    }
    return FP4_OK;
}

static fp4_status check_block(const fp4_format_row *format, const uint8_t *scales, size_t block)
{
    if (format->method == FP4_METHOD_TABLE)
        return check_table(format, scales + block * format->info.scale_bytes);

    const uint32_t code = fp4_scale_code(format, fp4_load_scale(format, scales, block));
    if (code <= format->scale_type->max_code)
        return FP4_OK;
    return code & format->scale_type->sign_bit ? FP4_ERROR_NEGATIVE_BLOCK_SCALE
                                               : FP4_ERROR_NAN_BLOCK_SCALE;
}

/* Compilers vectorize this. */
static uint8_t largest_byte(const uint8_t *bytes, size_t count, uint8_t mask)
{
    uint8_t largest = 0;

    for (size_t i = 0; i < count; i++)
        largest = (bytes[i] & mask) > largest ? bytes[i] & mask : largest;
    return largest;
}

/* Likewise, for little-endian pairs of bytes. */
static uint16_t largest_pair(const uint8_t *bytes, size_t count, uint16_t mask)
{
    uint16_t largest = 0;

    for (size_t i = 0; i < count; i++) {
        const uint16_t pair = (uint16_t)((bytes[2 * i] | bytes[2 * i + 1] << 8) & mask);
        largest = pair > largest ? pair : largest;
    }
    return largest;
}

/* On failure, *block says where. */
static fp4_status check_scales(size_t *block, const fp4_view *view, size_t row)
{
    const fp4_format_row *format = view->format;
    const uint8_t *scales = fp4_view_blocks(view, row, 0).scales;

    if (format->info.scale_bytes == 0 || row % format->info.block_rows != 0)
        return FP4_OK;
    if (format->info.scale_bytes == 1 &&
        largest_byte(scales, view->row_blocks, (uint8_t)fp4_scale_code(format, 0xFF)) <=
            format->scale_type->max_code)
        return FP4_OK;
    if (format->info.scale_bytes == 2 &&
        largest_pair(scales, view->row_blocks, (uint16_t)fp4_scale_code(format, 0xFFFF)) <=
            format->scale_type->max_code)
        return FP4_OK;
    for (*block = 0; *block < view->row_blocks; ++*block)
        FP4_TRY(check_block(format, scales, *block));
    return FP4_OK;
}

static fp4_status check_codes(size_t *block, const fp4_view *view, size_t row)
{
    const fp4_format_info *info = &view->format->info;
    const uint8_t *codes = fp4_view_blocks(view, row, 0).codes;

    if (info->element_bits != 8 || fp4_grids[view->format->grid].is_integer)
        return FP4_OK;
    for (size_t col = 0; col < view->cols; col += info->block_size) {
        *block = col / info->block_size;
        if (largest_byte(codes + col, fp4_min_size(info->block_size, view->cols - col), 0x7F) >
            fp4_grids[view->format->grid].type->max_code)
            return FP4_ERROR_NOT_FINITE;
    }
    return FP4_OK;
}

fp4_status fp4_tensor_validate(const fp4_tensor *tensor, fp4_block_position *bad_block)
{
    fp4_view view;

    FP4_TRY(fp4_view_tensor(&view, tensor));
    FP4_TRY(fp4_view_check_scales(&view));
    for (fp4_block_position at = {0}; view.cols > 0 && at.row < view.rows; at.row++) {
        fp4_status status = check_scales(&at.block, &view, at.row);

        if (status == FP4_OK)
            status = check_codes(&at.block, &view, at.row);
        if (status != FP4_OK && bad_block)
            *bad_block = at;
        FP4_TRY(status);
    }
    return FP4_OK;
}
