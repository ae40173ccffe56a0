#include <fp4/tensor.h>

#include "base/bytes.h"
#include "base/try.h"
#include "format/view.h"

static fp4_status check_table(const fp4_format_row *format, const uint8_t *table)
{
    for (size_t i = 0; i < format->info.scale_bytes; i++) {
        const fp4_minifloat *type = &fp4_minifloats[i < FP4_TABLE_ENTRIES ? FP4_E4M3 : FP4_E8M0];

        if ((table[i] & ~type->sign_bit) > type->max_code)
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

static uint8_t larger_byte(uint8_t a, uint8_t b)
{
    return a > b ? a : b;
}

/*
 * Compilers vectorize this. In a long run, a line of maxima keeps several vectors under way at
 * once.
 */
static uint8_t largest_byte(const uint8_t *bytes, size_t count, uint8_t mask)
{
    uint8_t largest = 0;

    if (count >= 8 * FP4_CACHE_LINE) {
        uint8_t maxima[FP4_CACHE_LINE] = {0};

        for (; count >= FP4_CACHE_LINE; count -= FP4_CACHE_LINE, bytes += FP4_CACHE_LINE)
            for (size_t i = 0; i < FP4_CACHE_LINE; i++)
                maxima[i] = larger_byte(maxima[i], bytes[i] & mask);
        for (size_t i = 0; i < FP4_CACHE_LINE; i++)
            largest = larger_byte(largest, maxima[i]);
    }
    for (size_t i = 0; i < count; i++)
        largest = larger_byte(largest, bytes[i] & mask);
    return largest;
}

/* They vectorize this too, for little-endian pairs of bytes. */
static uint16_t largest_pair(const uint8_t *bytes, size_t count, uint16_t mask)
{
    uint16_t largest = 0;

    for (size_t i = 0; i < count; i++) {
        const uint16_t pair = (uint16_t)((bytes[2 * i] | bytes[2 * i + 1] << 8) & mask);
        largest = pair > largest ? pair : largest;
    }
    return largest;
}

/* Likewise, for four bytes. Anything but a finite float without a sign sets the top bit. */
static bool has_bad_float(const uint8_t *bytes, size_t count)
{
    uint32_t bad = 0;

    for (size_t i = 0; i < count; i++) {
        const uint32_t word = fp4_load_le32(bytes + 4 * i);
        bad |= word | (word + (FP4_F32_SIGN - FP4_F32_INF));
    }
    return bad & FP4_F32_SIGN;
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
    if (format->info.scale_bytes == 4 && !has_bad_float(scales, view->row_blocks))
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

    const uint32_t max_code = fp4_grids[view->format->grid].type->max_code;
    if (largest_byte(codes, view->cols, 0x7F) <= max_code)
        return FP4_OK;

    size_t col = 0;
    while ((codes[col] & 0x7FU) <= max_code)
        col++;
    *block = col / info->block_size;
    return FP4_ERROR_NOT_FINITE;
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
