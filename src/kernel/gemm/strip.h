/*
 * Decodes a panel's weights for products. A strip is LANES of its rows over one step. All that
 * products know of formats is here.
 */
#ifndef FP4_KERNEL_GEMM_STRIP_H
#define FP4_KERNEL_GEMM_STRIP_H

#include "kernel/kernels.h"
#include "kernel/quant/scale_values.h"
#include "kernel/vec/dot.h"

#define PANEL_STRIPS (FP4_PANEL_ROWS / LANES)
#define STEP_WORDS   (FP4_STEP / 8) /* of codes, in each row */

/* A tile, the work that is held in registers, is this many strips by some rows of activations. */
#define TILE_STRIPS ((size_t)2)

/* Activations outgrow the second-level cache. */
#define ACTIVATION_PREFETCH_BYTES 3072

/* Forms of fp4_grid_integers. They have so few bits that as floats, two bytes hold each. */
typedef enum table {
    TABLE_OFFSET_INTEGER,
    TABLE_FLOAT_TOP_BYTE,
    TABLE_FLOAT_NEXT_BYTE,
    TABLE_INTEGER, /* itself */
    TABLE_COUNT
} table;

/* What a kernel knows of its weights: a constant format, or any format and tables made for it. */
typedef struct decoder {
    const fp4_format_row *format;
    bool is_general; /* a constant */
    uint8_t (*tables)[16];
} decoder;

typedef struct strip {
    decoder by;
    const uint8_t *codes;
    const uint8_t *scales;
} strip;

FP4_INLINE strip strip_after(strip s, size_t count)
{
    return (strip){s.by, s.codes + count * sizeof(vint), s.scales + count * LANES};
}

FP4_INLINE strip strip_of(const fp4_panel *panel, size_t step, size_t index, decoder by)
{
    const strip first = {by, panel->codes + step * FP4_STEP_CODE_BYTES,
                         panel->scales + step * fp4_step_scale_bytes(by.format)};

    return strip_after(first, index);
}

/* `col` counts within the step. */
FP4_INLINE vint strip_scale_bytes(strip s, size_t col)
{
    const fp4_format_info *info = &s.by.format->info;
    const uint8_t *first =
        s.scales + (col >= info->block_size) * info->scale_bytes * FP4_PANEL_ROWS;
    vint words = vi_load_bytes(first);

    for (uint32_t i = 1; i < info->scale_bytes; i++)
        words = vi_or(words, vi_left(vi_load_bytes(first + i * FP4_PANEL_ROWS), 8 * i));
    return words;
}

FP4_INLINE vint on_second_grid(strip s, size_t col)
{
    if (s.by.is_general)
        return vi_splat(0); /* its tables know */
    return vi_greater(strip_scale_bytes(s, col), vi_splat(fp4_second_grid_flag(s.by.format) - 1));
}

/* fp4_integer_scale(). */
FP4_SHARED vfloat general_strip_scales(const fp4_format_row *format, const uint8_t *scales,
                                       size_t col)
{
    const strip s = {{.format = format}, .scales = scales};
    vfloat unit = vf_splat(fp4_integer_unit(format, false));

    if (format->second_grid != FP4_GRID_NONE)
        unit = vf_select(on_second_grid(s, col), vf_splat(fp4_integer_unit(format, true)), unit);
    return vf_mul(scale_values(format, strip_scale_bytes(s, col)), unit);
}

/*
 * The same, for valid scales. Shifted into place, a code is a float of the right
 * significand, subnormal or not. The product that brings in the unit also corrects its exponent.
 */
FP4_INLINE vfloat strip_scales(strip s, size_t col)
{
    if (s.by.is_general)
        return general_strip_scales(s.by.format, s.scales, col);

    const fp4_minifloat *type = s.by.format->scale_type;
    const float rebias = fp4_from_bits((2 * FP4_F32_BIAS - type->bias) << FP4_F32_MANTISSA_BITS);
    vint bits =
        vi_left(vi_and_not(strip_scale_bytes(s, col), vi_splat(fp4_second_grid_flag(s.by.format))),
                FP4_F32_MANTISSA_BITS - type->mantissa_bits);
    vfloat unit = vf_splat(fp4_integer_unit(s.by.format, false) * rebias);

    if (type->has_no_zero)
        bits = vi_max(bits, vi_splat(FP4_E8M0_LEAST));
    if (s.by.format->second_grid != FP4_GRID_NONE)
        unit = vf_select(on_second_grid(s, col),
                         vf_splat(fp4_integer_unit(s.by.format, true) * rebias), unit);
    return vf_mul(vf_from_bits(bits), unit);
}

/* clang-format off */
static const uint8_t tables[][3][16] = {
    [FP4_GRID_E2M1] = {
        {12,   13,   14,   15,   16,   18,   20,   24,   12,   11,   10,   9,    8,    6,    4,    0},
        {0x00, 0x3F, 0x40, 0x40, 0x40, 0x40, 0x41, 0x41, 0x00, 0xBF, 0xC0, 0xC0, 0xC0, 0xC0, 0xC1, 0xC1},
        {0x00, 0x80, 0x00, 0x40, 0x80, 0xC0, 0x00, 0x40, 0x00, 0x80, 0x00, 0x40, 0x80, 0xC0, 0x00, 0x40},
    },
    [FP4_GRID_INT4] = {
        {12,   13,   14,   15,   16,   17,   18,   19,   4,    5,    6,    7,    8,    9,    10,   11},
        {0x00, 0x3F, 0x40, 0x40, 0x40, 0x40, 0x40, 0x40, 0xC1, 0xC0, 0xC0, 0xC0, 0xC0, 0xC0, 0xC0, 0xBF},
        {0x00, 0x80, 0x00, 0x40, 0x80, 0xA0, 0xC0, 0xE0, 0x00, 0xE0, 0xC0, 0xA0, 0x80, 0x40, 0x00, 0x80},
    },
};
/* clang-format on */

FP4_INLINE vint load_table(fp4_grid grid, table which)
{
    return vb_repeat(which == TABLE_INTEGER ? (const uint8_t *)fp4_grid_integers[grid]
                                            : tables[grid][which]);
}

/* A second grid has 3 bits, and the nibble's top bit for its flag. */
FP4_INLINE void make_tables(uint8_t made[TABLE_COUNT][16], const fp4_format_row *format)
{
    FP4_ROLLED
    for (size_t nibble = 0; nibble < 16; nibble++) {
        const int8_t integer =
            fp4_grid_integers[fp4_block_grid(format, nibble < 8 ? 0 : 0xFF)][nibble];
        const uint32_t bits = fp4_to_bits((float)integer);

        made[TABLE_OFFSET_INTEGER][nibble] = (uint8_t)(integer + FP4_WEIGHT_OFFSET);
        made[TABLE_FLOAT_TOP_BYTE][nibble] = (uint8_t)(bits >> 24);
        made[TABLE_FLOAT_NEXT_BYTE][nibble] = (uint8_t)(bits >> 16);
        made[TABLE_INTEGER][nibble] = (uint8_t)integer;
    }
}

/* For the low or the high nibble of each byte. `second` masks the bytes on the second grid. */
FP4_INLINE vint look_up(vint codes, size_t nibble, vint second, table which, strip s)
{
    const vint index = nibble ? vb_high_nibbles(codes) : vi_and(codes, vb_splat(0xF));

    if (s.by.is_general)
        return vb_look_up(vb_repeat(s.by.tables[which]), index);

    const vint first = vb_look_up(load_table(s.by.format->grid, which), index);

    if (s.by.format->second_grid == FP4_GRID_NONE)
        return first;
    return vi_select(second, vb_look_up(load_table(s.by.format->second_grid, which), index), first);
}

/* The step's values from 4 * index on, in the order of fp4_integer_position(), as dot_add() takes
 * them. */
FP4_INLINE vint strip_integers(strip s, size_t index)
{
    return look_up(vi_load(s.codes + index / 2 * FP4_CODE_LINE), index % 2,
                   on_second_grid(s, 4 * index),
                   form_of_dots() == DOT_SIGNED ? TABLE_INTEGER : TABLE_OFFSET_INTEGER, s);
}

/* Eight values of each row, as the upper halves of floats: two to a lane. */
typedef struct float_word {
    vint pairs[2][2]; /* by the values' nibble; then the first two such values, or the last two */
} float_word;

/* The step's values from 8 * word on. */
FP4_INLINE float_word strip_floats(strip s, size_t word)
{
    /* Interleaving spreads eight bytes over four lanes, so rows first give two to either half. */
    static const uint8_t by_pairs[16] = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    const vint codes = vb_look_up(vi_load(s.codes + word * FP4_CODE_LINE), vb_repeat(by_pairs));
    const vint second = vb_look_up(on_second_grid(s, 8 * word), vb_repeat(by_pairs));
    float_word out;

    FP4_UNROLL
    for (size_t nibble = 0; nibble < 2; nibble++) {
        const vint top = look_up(codes, nibble, second, TABLE_FLOAT_TOP_BYTE, s);
        const vint next = look_up(codes, nibble, second, TABLE_FLOAT_NEXT_BYTE, s);

        out.pairs[nibble][0] = vb_interleave_low(next, top);
        out.pairs[nibble][1] = vb_interleave_high(next, top);
    }
    return out;
}

FP4_INLINE vfloat float_of_word(const float_word *word, size_t index)
{
    const vint pair = word->pairs[index % 2][index / 4];

    return vf_from_bits(index / 2 % 2 ? vi_and(pair, vi_splat(0xFFFF0000)) : vi_left(pair, 16));
}

#endif
