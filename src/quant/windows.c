/* Which scales a search tries. tests/test_search.c holds each window to trying them all. */
#include "quant/recipe.h"

/*
 * On a grid this fine the error is no smooth function of the scale: every few codes give a fresh
 * draw, from a spread that widens with the scale. The best of these 23 has most of the gain.
 */
static const fp4_window int8_window = {0, 128, 8, 1};

fp4_window fp4_search_window(const fp4_format_row *format, fp4_grid grid, bool is_weighted)
{
    if (grid == FP4_GRID_INT8)
        return int8_window;

    const uint32_t mantissa_bits = format->scale_type->mantissa_bits;
    const int32_t down = fp4_grids[grid].search_down + (is_weighted ? 4 : 0);
    const int32_t up =
        fp4_grids[grid].search_up + (format->info.block_size == 8 || is_weighted ? 3 : 0);

    if (mantissa_bits == 0)
        return (fp4_window){is_weighted ? -1 : 0, 1, 1, 1};
    if (mantissa_bits == 3)
        return (fp4_window){-down, up, 1, 1};

    const int32_t eighth = 1 << (mantissa_bits - 3);
    return (fp4_window){-(down + 1) * eighth, (up + 1) * eighth, eighth / 4,
                        eighth < 128 ? 1 : eighth / 128};
}
