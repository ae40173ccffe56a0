/*
 * The attention kernels that are plain C: quantizing, and masks. Each backend compiles them for its
 * own instructions. Their sums along a row are of integers, so vectorizing them changes no bit.
 */
#ifndef FP4_KERNEL_ATTENTION_PLAIN_H
#define FP4_KERNEL_ATTENTION_PLAIN_H

#include "base/exp.h"
#include "kernel/attention/attention.h"
#include "kernel/isa.h"

/* A vector whose values are all below this is quantized as if they reached it. */
#define LEAST_AMAX 0x1p-60F

#define OUTLIER_RATIO 16.0F

/* Sizes are padded already. Saying so spares each loop its code for a remainder. */
FP4_INLINE size_t padded(size_t size)
{
    return size / FP4_TILE * FP4_TILE;
}

FP4_INLINE int8_t nearest_int8(float value)
{
    return (int8_t)((int32_t)fp4_to_bits(value + FP4_INTEGER_BIAS) -
                    (int32_t)fp4_to_bits(FP4_INTEGER_BIAS));
}

/* As bits. */
FP4_INLINE uint32_t largest_magnitude(const float *values, size_t size)
{
    uint32_t amax = 0;

    for (size_t c = 0; c < size; c++)
        amax = fp4_max_u32(amax, fp4_magnitude_bits(values[c]));
    return amax;
}

/* To integers within `limit`. Returns the scale, which is a bf16 value. */
FP4_INLINE float round_to_integers(int8_t *restrict codes, const float *restrict values,
                                   size_t size, int limit)
{
    const uint32_t amax = fp4_max_u32(largest_magnitude(values, size), fp4_to_bits(LEAST_AMAX));
    const uint32_t exact = fp4_to_bits(fp4_from_bits(amax) * (1 / (float)limit));
    const float scale = fp4_from_bits((exact + 0xFFFF) & 0xFFFF0000); /* rounded up */
    const float inverse = 1 / scale;

    for (size_t c = 0; c < size; c++)
        codes[c] = nearest_int8(values[c] * inverse);
    return scale;
}

/* Rounds a query to int8, and returns its scale. */
static float plain_to_int8(int8_t *codes, int32_t *code_sum, const float *values, size_t size)
{
    const float scale = round_to_integers(codes, values, padded(size), INT8_MAX);
    int32_t sum = 0;

    for (size_t c = 0; c < padded(size); c++)
        sum += codes[c];
    *code_sum = sum;
    return scale;
}

/* Multiplies a row in place. Adding 0 turns -0, whose sign hidden tokens could decide, into +0. */
static void plain_scale(float *row, float factor, size_t size)
{
    for (size_t c = 0; c < padded(size); c++)
        row[c] = row[c] * factor + 0.0F;
}

/* The same, with a factor for each channel. */
static void plain_scale_each(float *restrict row, const float *restrict factors, size_t size)
{
    for (size_t c = 0; c < padded(size); c++)
        row[c] *= factors[c];
}

/* A bf16 tile, as dense rows of [token][channel]. */
static void plain_widen_tile(float *restrict rows, const uint8_t *restrict tile,
                             fp4_tile_format format)
{
    if (!format.holds_keys) {
        for (size_t i = 0; i < FP4_TILE * format.size; i++)
            rows[i] = fp4_load_value(tile, FP4_BF16, i);
        return;
    }
    for (size_t token = 0; token < FP4_TILE; token++)
        for (size_t c = 0; c < format.size; c++)
            rows[token * format.size + c] = fp4_load_value(tile, FP4_BF16, c * FP4_TILE + token);
}

/*
 * The mean of a tile's rows. It leaves out those of zeros, and any that dwarf the smallest of the
 * rest: one such row would add its size to the error of all the others.
 */
FP4_INLINE void find_mean(float *restrict mean, const float *restrict rows, size_t count,
                          size_t size)
{
    float maxima[FP4_TILE];
    float least = FLT_MAX / OUTLIER_RATIO;
    float taken = 0;

    for (size_t row = 0; row < count; row++) {
        maxima[row] = fp4_from_bits(largest_magnitude(rows + row * size, size));
        least = maxima[row] > 0 && maxima[row] < least ? maxima[row] : least;
    }
    memset(mean, 0, size * sizeof *mean);
    for (size_t row = 0; row < count; row++) {
        if (maxima[row] == 0 || maxima[row] > OUTLIER_RATIO * least)
            continue;
        for (size_t c = 0; c < size; c++)
            mean[c] += rows[row * size + c];
        taken++;
    }
    for (size_t c = 0; taken > 0 && c < size; c++)
        mean[c] /= taken;
}

/* Stores the mean of some rows as a centre, and subtracts from each just what was stored. */
static void plain_centre(int8_t *restrict centre, float *restrict rows, size_t count, size_t size)
{
    float mean[FP4_MAX_HEAD];

    size = padded(size);
    find_mean(mean, rows, count, size);

    const float scale = round_to_integers(centre, mean, size, INT8_MAX);
    memcpy(centre + size, &scale, sizeof scale);
    for (size_t c = 0; c < size; c++)
        mean[c] = (float)centre[c] * scale;
    for (size_t row = 0; row < count; row++)
        for (size_t c = 0; c < size; c++)
            rows[row * size + c] -= mean[c];
}

/* How well some levels fit a vector x: the sums of x * level and of level * level. */
typedef struct level_fit {
    int32_t product;
    int32_t energy;
} level_fit;

/*
 * Gives each int8 the code of its nearest level, when 127 stands at the constant `top`. The first
 * loop keeps to bytes, or compilers would widen all of it for the sake of the sums.
 */
FP4_INLINE level_fit round_to_levels(uint8_t *restrict codes, const int8_t *restrict x, size_t size,
                                     int top)
{
    int8_t levels[FP4_MAX_HEAD];
    level_fit fit = {0, 0};

    for (size_t c = 0; c < size; c++) {
        const uint8_t sign = x[c] < 0 ? 0xFF : 0;
        const int8_t magnitude = (int8_t)((x[c] ^ sign) - sign);
        uint8_t code = sign & 8;
        uint8_t level = (uint8_t)fp4_kv_levels[0];

        FP4_UNROLL
        for (size_t i = 1; i < 8; i++) {
            const int below = (int)fp4_kv_levels[i - 1];
            const int8_t limit = (int8_t)((below + fp4_kv_levels[i]) * INT8_MAX / (2 * top));
            const uint8_t above = (uint8_t) - (magnitude > limit);

            code = (uint8_t)(code - above);
            level = (uint8_t)(level + (above & (uint8_t)(fp4_kv_levels[i] - below)));
        }
        codes[c] = code;
        levels[c] = (int8_t)((level ^ sign) - sign);
    }
    for (size_t c = 0; c < size; c++) {
        fit.product += x[c] * levels[c];
        fit.energy += levels[c] * levels[c];
    }
    return fit;
}

/* Whether a's levels point more nearly along the vector than b's. */
FP4_INLINE bool fits_better(level_fit a, level_fit b)
{
    return (int64_t)a.product * a.product * b.energy > (int64_t)b.product * b.product * a.energy;
}

/*
 * Turns int8 values into 4-bit codes, and returns the scale from those back to the values. Two
 * spacings of the levels are tried; more would gain under 0.1 dB. The scale keeps the vector's own
 * component whole. Least squares would shrink every vector a little, and that error does not
 * average out over tokens.
 */
FP4_INLINE float round_to_nibbles(uint8_t *restrict codes, const int8_t *restrict x, size_t size)
{
    uint8_t clipped_codes[FP4_MAX_HEAD];
    level_fit fit = round_to_levels(codes, x, size, FP4_TOP_LEVEL);
    const level_fit clipped = round_to_levels(clipped_codes, x, size, FP4_TOP_LEVEL + 2);
    int32_t energy = 0;

    if (fits_better(clipped, fit)) {
        fit = clipped;
        memcpy(codes, clipped_codes, size);
    }
    for (size_t c = 0; c < size; c++)
        energy += x[c] * x[c];
    return energy == 0 ? 0 : (float)energy / (float)fit.product;
}

/*
 * No level is 0, so values that became 0 get their signs back. All one way, they would be a bias.
 */
FP4_INLINE void keep_signs(int8_t *restrict x, const float *restrict values, size_t size)
{
    for (size_t c = 0; c < size; c++) {
        const int32_t bits = (int32_t)fp4_to_bits(values[c]);
        const int8_t sign = (int8_t)((bits & INT32_MAX) == 0 ? 0 : bits < 0 ? -1 : 1);

        x[c] = (int8_t)(x[c] != 0 ? x[c] : sign);
    }
}

/* Returns the token's scale. */
FP4_INLINE float quantize_token(uint8_t *restrict codes, const float *restrict values, size_t size,
                                fp4_kv_type type)
{
    _Alignas(FP4_CACHE_LINE) int8_t integers[FP4_MAX_HEAD];
    const int offset = type == FP4_KV_5_BITS ? FP4_5_BIT_OFFSET : 0;
    const float scale = round_to_integers(integers, values, size, offset ? offset - 1 : INT8_MAX);

    if (type == FP4_KV_4_BITS) {
        keep_signs(integers, values, size);
        return scale * round_to_nibbles(codes, integers, size);
    }
    for (size_t c = 0; c < size; c++)
        codes[c] = (uint8_t)(integers[c] + offset);
    return scale;
}

typedef uint8_t tile_codes[FP4_TILE][FP4_MAX_HEAD];

/* A panel's lines as they are in 8 bits, with a word for each lane. */
typedef uint32_t byte_lines[FP4_TILE / 4][FP4_TILE];

FP4_INLINE void gather_panel(byte_lines lines, tile_codes codes, size_t channel, bool holds_keys)
{
    for (size_t line = 0; line < FP4_TILE / 4; line++) {
        uint8_t *bytes = (uint8_t *)lines[line];

        for (size_t lane = 0; holds_keys && lane < FP4_TILE; lane++)
            memcpy(bytes + 4 * lane, &codes[lane][channel + 4 * line], 4);
        for (size_t lane = 0; !holds_keys && lane < FP4_TILE; lane++) {
            FP4_UNROLL
            for (size_t i = 0; i < 4; i++)
                bytes[4 * lane + i] = codes[4 * line + i][channel + lane];
        }
    }
}

FP4_INLINE void pack_panel(uint8_t *restrict panel, byte_lines lines, fp4_kv_type type)
{
    const uint32_t each_byte = 0x01010101;
    uint32_t words[FP4_TILE] = {0};

    if (type == FP4_KV_8_BITS) {
        memcpy(panel, lines, sizeof(byte_lines));
        return;
    }
    if (type == FP4_KV_5_BITS) {
        for (size_t line = 0; line < FP4_TILE / 4; line++)
            for (size_t lane = 0; lane < FP4_TILE; lane++)
                words[lane] |= (lines[line][lane] >> 4 & each_byte) << line;
        memcpy(panel, words, sizeof words);
        panel += sizeof words;
    }
    for (size_t line = 0; line < FP4_TILE / 4; line += 2, panel += sizeof words) {
        for (size_t lane = 0; lane < FP4_TILE; lane++)
            words[lane] = (lines[line][lane] & 0xF * each_byte) |
                          (lines[line + 1][lane] & 0xF * each_byte) << 4;
        memcpy(panel, words, sizeof words);
    }
}

/* Dense rows of [token][channel], into a quantized tile. */
static void plain_quantize_tile(uint8_t *tile, fp4_tile_format format, const float *rows)
{
    const size_t size = padded(format.size);
    _Alignas(FP4_CACHE_LINE) tile_codes codes;
    _Alignas(FP4_CACHE_LINE) byte_lines lines;

    for (size_t token = 0; token < FP4_TILE; token++)
        fp4_store_value(tile, FP4_BF16, token,
                        quantize_token(codes[token], rows + token * size, size, format.type));
    for (size_t channel = 0; channel < size; channel += FP4_TILE) {
        gather_panel(lines, codes, channel, format.holds_keys);
        pack_panel(tile + fp4_panel_offset(format.type, channel), lines, format.type);
    }
}

/* Negative floats grow in magnitude as their bits do. */
FP4_INLINE bool hides(float mask)
{
    return fp4_to_bits(mask) >= fp4_to_bits(FP4_HIDDEN);
}

/* A bit for each tile in which a mask leaves some token visible. */
static uint32_t plain_visible_tiles(const float *mask, size_t tiles)
{
    uint32_t visible = 0;

    for (size_t tile = 0; tile < tiles; tile++) {
        uint32_t least = UINT32_MAX;

        for (size_t i = 0; i < FP4_TILE; i++)
            least = fp4_min_u32(least, fp4_to_bits(mask[tile * FP4_TILE + i]));
        visible |= (uint32_t)!hides(fp4_from_bits(least)) << tile;
    }
    return visible;
}

/* For one tile. */
static void plain_add_mask(float *restrict scores, const float *restrict mask)
{
    for (size_t i = 0; i < FP4_TILE; i++)
        scores[i] +=
            fp4_from_bits(hides(mask[i]) ? FP4_F32_SIGN | FP4_F32_INF : fp4_to_bits(mask[i]));
}

const fp4_plain_kernels FP4_ISA_KERNEL(plain_kernels) = {
    .to_int8 = plain_to_int8,
    .scale = plain_scale,
    .scale_each = plain_scale_each,
    .widen_tile = plain_widen_tile,
    .centre = plain_centre,
    .quantize_tile = plain_quantize_tile,
    .visible_tiles = plain_visible_tiles,
    .add_mask = plain_add_mask,
};

#endif
