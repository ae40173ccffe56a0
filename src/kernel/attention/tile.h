/*
 * How a tile holds the keys, or the values, of 32 tokens of one head. Its `size` is the head's,
 * padded to a multiple of 32.
 *
 * A bf16 tile is [channel][token] for keys, and [token][channel] for values.
 *
 * A quantized tile starts with a bf16 scale for each token, and then has panels of codes. A panel
 * is the right-hand operand of a small GEMM: 32 lanes, which are the outputs, by a depth that is
 * summed over. Keys are one panel, with tokens as lanes. Values are a panel for each 32 channels,
 * with those as lanes. Each line of a panel has four bytes for each lane, as dot-product
 * instructions take them: four steps of depth, or in 4 bits eight, the later four as high nibbles.
 */
#ifndef FP4_KERNEL_ATTENTION_TILE_H
#define FP4_KERNEL_ATTENTION_TILE_H

#include <fp4/kv_cache.h>

#include "codec/dtype.h"

#define FP4_TILE        ((size_t)FP4_KV_TILE_TOKENS)
#define FP4_MAX_HEAD    ((size_t)FP4_KV_MAX_HEAD_SIZE)
#define FP4_TILE_SCALES (FP4_TILE * sizeof(uint16_t)) /* bytes */
#define FP4_TILE_LINE   (FP4_TILE * 4)                /* bytes */

typedef struct fp4_tile_format {
    fp4_kv_type type;
    size_t size;
    bool holds_keys;
} fp4_tile_format;

/*
 * What 4-bit codes stand for. Rotated vectors are nearly Gaussian, and these are Lloyd and Max's
 * levels for that distribution, in eighths of its deviation.
 */
#define FP4_TOP_LEVEL 22

static const int8_t fp4_kv_levels[16] = {1,  3,  5,  7,  10,  13,  17,  FP4_TOP_LEVEL,
                                         -1, -3, -5, -7, -10, -13, -17, -FP4_TOP_LEVEL};

/* How many steps of depth a line of a quantized panel holds. */
FP4_INLINE size_t fp4_line_depth(fp4_kv_type type)
{
    return type == FP4_KV_4_BITS ? 8 : 4;
}

/* Of the panel of values that starts at `channel`, from the start of the tile's codes. */
FP4_INLINE size_t fp4_value_panel_offset(fp4_kv_type type, size_t channel)
{
    return channel / fp4_line_depth(type) * FP4_TILE_LINE;
}

static inline size_t fp4_tile_bytes(fp4_tile_format format)
{
    if (format.type == FP4_KV_BF16)
        return FP4_TILE * format.size * sizeof(uint16_t);
    return FP4_TILE_SCALES + format.size / fp4_line_depth(format.type) * FP4_TILE_LINE;
}

/* The integer that a quantized tile has for one channel of one token. */
static inline int fp4_tile_integer(const uint8_t *tile, fp4_tile_format format, size_t token,
                                   size_t channel)
{
    const size_t lane = format.holds_keys ? token : channel % FP4_TILE;
    const size_t depth = format.holds_keys ? channel : channel / FP4_TILE * FP4_TILE + token;
    const size_t line = format.type == FP4_KV_4_BITS ? depth / 8 : depth / 4;
    const int byte = tile[FP4_TILE_SCALES + line * FP4_TILE_LINE + 4 * lane + depth % 4];

    if (format.type == FP4_KV_4_BITS)
        return fp4_kv_levels[depth % 8 < 4 ? byte & 0xF : byte >> 4];
    return (byte ^ 0x80) - 0x80;
}

static inline float fp4_tile_scale(const uint8_t *tile, size_t token)
{
    return fp4_load_value(tile, FP4_BF16, token);
}

/* One channel of one token, in a tile of any type. */
static inline float fp4_tile_value(const uint8_t *tile, fp4_tile_format format, size_t token,
                                   size_t channel)
{
    if (format.type != FP4_KV_BF16)
        return (float)fp4_tile_integer(tile, format, token, channel) * fp4_tile_scale(tile, token);
    return fp4_load_value(tile, FP4_BF16,
                          format.holds_keys ? channel * FP4_TILE + token
                                            : token * format.size + channel);
}

/*
 * Quantized keys are stored less a centre: an int8 for each channel, and then a float scale. A
 * query's product with the centre is added back to its scores.
 */
static inline size_t fp4_centre_bytes(size_t size)
{
    return size + sizeof(float);
}

static inline float fp4_centre_scale(const int8_t *centre, size_t size)
{
    return fp4_load_value((const uint8_t *)centre + size, FP4_F32, 0);
}

#endif
