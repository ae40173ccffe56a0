/* The definition of decoding. */
#include "kernel/quant/reference/reference.h"

static float decode_from_table(fp4_blocks block, size_t index, const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;
    const float entry = fp4_e4m3_decode(block.scales[fp4_load_code(format, block.codes, index)]);

    return entry * (fp4_table_scale(format, block.scales, decoding->row_in_block, index) *
                    decoding->tensor_scale);
}

static void decode_block(float *values, fp4_blocks block, size_t count,
                         const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;

    if (format->method == FP4_METHOD_TABLE) {
        for (size_t i = 0; i < count; i++)
            values[i] = decode_from_table(block, i, decoding);
        return;
    }

    const uint32_t stored = fp4_load_scale(format, block.scales, 0);
    const float scale = fp4_scale_value(format, stored) * decoding->tensor_scale;
    const fp4_grid grid = fp4_block_grid(format, stored);
    const float step = fp4_block_step(format, stored);

    for (size_t i = 0; i < count; i++)
        values[i] = (fp4_grid_decode(grid, fp4_load_code(format, block.codes, i)) * step) * scale;
}

void fp4_scalar_dequantize(uint8_t *dst, fp4_dtype dtype, fp4_blocks src, size_t count,
                           const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;

    for (size_t start = 0, block = 0; start < count; start += format->info.block_size, block++) {
        const size_t size = fp4_min_size(format->info.block_size, count - start);
        float values[FP4_MAX_BLOCK_SIZE];

        decode_block(values, fp4_blocks_after(src, block, format), size, decoding);
        for (size_t i = 0; i < size; i++)
            fp4_store_value(dst, dtype, start + i, fp4_with_standard_nan(values[i]));
    }
}

/* Ordinary stores need none. */
void fp4_scalar_fence(void)
{
}
