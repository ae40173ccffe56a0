/* The definition of decoding. */
#include "kernel/scalar/scalar.h"

#include "base/size.h"

#include <math.h>

void fp4_scalar_dequantize(uint8_t *dst, fp4_dtype dtype, fp4_blocks src, size_t count,
                           const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;
    const size_t block_size = format->info.block_size;

    for (size_t start = 0; start < count; start += block_size) {
        const uint8_t scale_byte = *src.scales++;
        const float scale = fp4_scale_value(format, scale_byte) * decoding->tensor_scale;
        const bool second = scale_byte & fp4_second_grid_flag(format);
        const float *grid = fp4_grid_values[fp4_block_grid(format, scale_byte)];
        const float step = second ? fp4_second_grid_step(format) : 1;

        for (size_t i = start; i < fp4_min_size(start + block_size, count); i++) {
            const unsigned code = (unsigned)src.codes[i / 2] >> (i % 2 * 4) & 0xF;
            const float value = (grid[code] * step) * scale;
            /* CPUs differ in which NaN a product gives. */
            fp4_store_value(dst, dtype, i, isnan(scale) ? fp4_from_bits(FP4_F32_NAN) : value);
        }
    }
}
