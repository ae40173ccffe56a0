/*
 * How a tile holds the keys, or the values, of 32 tokens of one head. Its `size` is the head's,
 * padded to a multiple of 32.
 *
 * A bf16 tile is [channel][token] for keys, and [token][channel] for values.
 *
 * A quantized tile starts with a bf16 scale for each token, and then has a panel of codes for each
 * 32 channels. A panel is the right-hand operand of a small GEMM: 32 lanes, which are the outputs,
 * by a depth of 32 that is summed over. The lanes of keys are tokens, and those of values channels.
 *
 * A panel has as many lines as a code has bits. Each line has four bytes for each lane, as
 * dot-product instructions take them. In 8 bits those are four of the depth, and in 4 bits eight,
 * the later four as high nibbles. In 5 bits, a first line has the top bits: bit i is for the i-th
 * four of the depth. Four lines of nibbles follow.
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

/* 5-bit codes are integers from -15 to 15, plus this. */
#define FP4_5_BIT_OFFSET 16

/* How much of the depth a line of bytes or nibbles holds. */
FP4_INLINE size_t fp4_line_depth(fp4_kv_type type)
{
    return type == FP4_KV_8_BITS ? 4 : 8;
}

/* Of the panel that has this channel, from the start of a quantized tile. */
FP4_INLINE size_t fp4_panel_offset(fp4_kv_type type, size_t channel)
{
    return FP4_TILE_SCALES + channel / FP4_TILE * (size_t)type * FP4_TILE_LINE;
}

static inline size_t fp4_tile_bytes(fp4_tile_format format)
{
    if (format.type == FP4_KV_BF16)
        return FP4_TILE * format.size * sizeof(uint16_t);
    return fp4_panel_offset(format.type, format.size);
}

/* The integer that a quantized tile has for one channel of one token. */
static inline int fp4_tile_integer(const uint8_t *tile, fp4_tile_format format, size_t token,
                                   size_t channel)
{
    const size_t lane = format.holds_keys ? token : channel % FP4_TILE;
    const size_t depth = format.holds_keys ? channel % FP4_TILE : token;
    const uint8_t *first = tile + fp4_panel_offset(format.type, channel) + 4 * lane + depth % 4;

    if (format.type == FP4_KV_8_BITS)
        return (first[depth / 4 * FP4_TILE_LINE] ^ 0x80) - 0x80;

    const int byte = first[(depth / 8 + (format.type == FP4_KV_5_BITS)) * FP4_TILE_LINE];
    const int nibble = depth % 8 < 4 ? byte & 0xF : byte >> 4;

    if (format.type == FP4_KV_4_BITS)
        return fp4_kv_levels[nibble];
    return (*first >> depth / 4 & 1) * 16 + nibble - FP4_5_BIT_OFFSET;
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
