#include "support/family.h"

#include <string.h>

/* Returns how many there are, and puts the index-th into *found. */
static size_t list_ways(way *found, size_t index)
{
    size_t count = 0;

    for (fp4_format format = fp4_format_next(0); format; format = fp4_format_next(format))
        for (fp4_scale_rule rule = 0; fp4_scale_rule_name(rule); rule++)
            if (fp4_scale_rule_fits(rule, format) && count++ == index)
                *found = (way){fp4_format_describe(format)->name, format, rule};
    return count;
}

size_t family_way_count(void)
{
    return list_ways(NULL, SIZE_MAX);
}

way family_way(size_t index)
{
    way found = {0};

    list_ways(&found, index);
    return found;
}

way random_way(rng *r)
{
    const size_t count = family_way_count();

    return count == 0 || random_below(r, 2) ? ways[random_below(r, WAY_COUNT)]
                                            : family_way(random_below(r, count));
}

size_t band_of(way how)
{
    return how.rule == FP4_SCALE_TILED ? 16 : fp4_format_describe(how.format)->block_rows;
}

static bool is_named(fp4_format format, const char *part)
{
    return strstr(fp4_format_describe(format)->name, part) != NULL;
}

bool has_tables(fp4_format format)
{
    return is_named(format, "lut");
}

bool has_flag(fp4_format format)
{
    return is_named(format, "if");
}

grid grid_of(fp4_format format, uint32_t scale)
{
    const size_t bits = fp4_format_describe(format)->element_bits;

    if (format == FP4_INT8_G32)
        return (grid){"int8", 127, 0};
    if (is_named(format, "int") || (has_flag(format) && scale > 0x7F))
        return (grid){bits == 4   ? "int4"
                      : bits == 3 ? "int3"
                                  : "int6",
                      (float)((1 << (bits - 1)) - 1), (float)(bits < 6)};
    if (bits <= 4)
        return bits == 3 ? (grid){"e2m0", 4, 1} : (grid){"e2m1", 6, 0.5F};
    if (bits == 6)
        return is_named(format, "e2m3") ? (grid){"e2m3", 7.5F, 0} : (grid){"e3m2", 28, 0};
    return is_named(format, "e5m2") ? (grid){"e5m2", 57344, 0} : (grid){"e4m3", 448, 0};
}

float step_of(fp4_format format, uint32_t scale)
{
    return grid_of(format, 0).max / grid_of(format, scale).max;
}

float element_value(grid g, uint32_t code)
{
    const uint8_t byte = (uint8_t)code;

    switch ((int)g.max) {
    case 3:
    case 31:
        return (code > (uint32_t)g.max ? -1.0F : 1.0F) * (float)(code & (uint32_t)g.max);
    case 4:
        return (code & 4 ? -1.0F : 1.0F) * (float)(1 << (code & 3) >> 1);
    case 6:
        return fp4_e2m1_decode(byte);
    case 7:
        return g.max == 7 ? (float)(code < 8 ? byte : byte - 16) : fp4_e2m3_decode(byte);
    case 28:
        return fp4_e3m2_decode(byte);
    case 127:
        return (float)(code < 128 ? byte : byte - 256);
    default:
        return g.max == 448 ? fp4_e4m3_decode(byte) : fp4_e5m2_decode(byte);
    }
}

uint32_t largest_scale(fp4_format format)
{
    static const uint32_t of_wide[] = {[2] = 0x7DFF, [4] = 0x7F7FFFFF};
    const size_t bytes = fp4_format_describe(format)->scale_bytes;

    if (format == FP4_INT8_G32)
        return 0x7BFF;
    if (bytes != 1)
        return of_wide[bytes];
    return is_named(format, "mx") || is_named(format, "ue5m3") ? 0xFE : 0x7E;
}

static float float16_value(uint32_t code)
{
    const int exponent = (int)(code >> 10 & 31);
    const float fraction = (float)(code & 1023) / 1024;
    const float size = exponent ? ldexpf(1 + fraction, exponent - 15) : ldexpf(fraction, -14);

    if (exponent == 31)
        return NAN;
    return code & 0x8000 ? -size : size;
}

float scale_value(fp4_format format, uint32_t scale)
{
    const size_t bytes = fp4_format_describe(format)->scale_bytes;

    if (format == FP4_INT8_G32)
        return float16_value(scale);
    if (has_flag(format))
        scale &= 0x7F;
    if (scale > largest_scale(format))
        return NAN;
    if (bytes != 1)
        return bytes == 0 ? 1 : float_of(scale << (32 - 8 * bytes));
    if (is_named(format, "mx"))
        return fp4_e8m0_decode((uint8_t)scale);
    return is_named(format, "ue5m3") ? fp4_ue5m3_decode((uint8_t)scale)
                                     : fp4_e4m3_decode((uint8_t)scale);
}

uint32_t code_at(const fp4_tensor *w, size_t row, size_t col)
{
    const size_t bits = fp4_format_describe(w->format)->element_bits;
    uint32_t code = 0;

    for (size_t i = 0, bit = col * bits; i < bits; i++, bit++)
        code |= (uint32_t)(w->codes[row * w->codes_stride + bit / 8] >> bit % 8 & 1) << i;
    return code;
}

static const uint8_t *scale_bytes_at(const fp4_tensor *w, size_t row, size_t col)
{
    const fp4_format_info *info = fp4_format_describe(w->format);

    return w->scales + row / info->block_rows * w->scales_stride +
           col / info->block_size * info->scale_bytes;
}

uint32_t scale_at(const fp4_tensor *w, size_t row, size_t col)
{
    uint32_t scale = 0;

    for (size_t i = fp4_format_describe(w->format)->scale_bytes; i-- > 0;)
        scale = scale << 8 | scale_bytes_at(w, row, col)[i];
    return scale;
}

float value_at(const fp4_tensor *w, size_t row, size_t col, float tensor_scale)
{
    const uint32_t code = code_at(w, row, col);

    if (has_tables(w->format)) {
        const uint8_t *tile = scale_bytes_at(w, row, col);
        const float scale =
            w->format == FP4_LUT3 ? 1 : fp4_e8m0_decode(tile[8 + row % 8 * 2 + col / 32 % 2]);

        return fp4_e4m3_decode(tile[code]) * (scale * tensor_scale);
    }

    const uint32_t scale = scale_at(w, row, col);
    return (element_value(grid_of(w->format, scale), code) * step_of(w->format, scale)) *
           (scale_value(w->format, scale) * tensor_scale);
}

uint64_t hash_bytes(uint64_t hash, const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        hash = (hash ^ bytes[i]) * UINT64_C(0x100000001B3);
    return hash;
}

uint64_t hash_floats(uint64_t hash, const float *values, size_t count)
{
    for (size_t i = 0; i < 4 * count; i++)
        hash = hash_bytes(hash, &(uint8_t){(uint8_t)(bits_of(values[i / 4]) >> i % 4 * 8)}, 1);
    return hash;
}
