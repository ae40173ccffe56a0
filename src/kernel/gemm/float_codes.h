/*
 * Decodes a span that fp4_float_packer has laid out. A vector of 16-bit lanes holds a code for each
 * row of a tile. Shifts or a table make it an f16, which hardware widens at full speed even if it
 * is subnormal.
 */
#ifndef FP4_KERNEL_GEMM_FLOAT_CODES_H
#define FP4_KERNEL_GEMM_FLOAT_CODES_H

#include "kernel/gemm/tile.h"
#include "kernel/vec/dtype.h"

#define HALF_LINE (FP4_NR * FP4_UNIT_HALF)

#define F16_EXPONENT_BITS 5

/* Any width of code fills whole 16-bit units in this many columns. */
#define GROUP_COLS ((size_t)16)

/* clang-format off */
/* The top bytes of the small grids' values as f16, which hold them whole. */
static const uint8_t f16_top_bytes[][16] = {
    [FP4_GRID_E2M1] = {0, 0x38, 0x3C, 0x3E, 0x40, 0x42, 0x44, 0x46, 0x80, 0xB8, 0xBC, 0xBE, 0xC0, 0xC2, 0xC4, 0xC6},
    [FP4_GRID_INT4] = {0, 0x3C, 0x40, 0x42, 0x44, 0x45, 0x46, 0x47, 0xC8, 0xC7, 0xC6, 0xC5, 0xC4, 0xC2, 0xC0, 0xBC},
    [FP4_GRID_E2M0] = {0, 0x3C, 0x40, 0x44, 0x80, 0xBC, 0xC0, 0xC4},
    [FP4_GRID_INT3] = {0, 0x3C, 0x40, 0x42, 0x80, 0xBC, 0xC0, 0xC2},
};
/* clang-format on */

/* How one grid's codes become f16. */
typedef struct f16_recipe {
    vint table; /* for codes of up to 4 bits */
    vint mask;
    vint nan_bit; /* for E4M3, whose NaN is one step short of f16's exponent */
    uint32_t shift;
    float factor; /* from the f16 to the code's value, times its grid's step */
} f16_recipe;

FP4_INLINE vint vh_splat(uint32_t half)
{
    return vi_splat(half * 0x10001);
}

FP4_INLINE f16_recipe f16_recipe_for(fp4_grid grid, uint32_t bits, float step)
{
    const fp4_minifloat *type = fp4_grids[grid].type;
    const uint32_t magnitude = type->sign_bit - 1;

    if (bits <= 4)
        return (f16_recipe){vb_repeat(f16_top_bytes[grid]), .factor = step};
    return (f16_recipe){
        .mask = vh_splat(0x8000 | magnitude << (fp4_binary16.mantissa_bits - type->mantissa_bits)),
        .nan_bit = vh_splat(type == &fp4_minifloats[FP4_E4M3] ? 0x4000 : 0),
        .shift = F16_EXPONENT_BITS - (bits - 1 - type->mantissa_bits),
        .factor = step * fp4_from_bits((FP4_F32_BIAS + fp4_binary16.bias - type->bias)
                                       << FP4_F32_MANTISSA_BITS)};
}

/* How a block's factor and its scale are applied to its f16 values. */
typedef enum scaling {
    SCALE_IN_TURN, /* as the definition has it; only this allows for NaN and for a second grid */
    SCALE_AT_ONCE, /* by their product, which is exact */
    SCALE_DOTS /* not at all: their product is a power of two, and can wait for the dot product */
} scaling;

/* All of these are constants. */
typedef struct code_form {
    uint32_t bits;
    scaling scaling;
    fp4_dtype dtype; /* of unquantized weights */
    bool has_tables;
} code_form;

/* What goes with the codes of one tile's span, for each block. */
typedef struct block_factors {
    vfloat scales[FP4_SPAN / FP4_MIN_BLOCK_SIZE][TILE_VECTORS];
    vfloat factors[FP4_SPAN / FP4_MIN_BLOCK_SIZE][TILE_VECTORS];
    vfloat joint_scales[FP4_SPAN / FP4_MIN_BLOCK_SIZE][TILE_VECTORS]; /* of those two */
    vint choices[FP4_SPAN / FP4_MIN_BLOCK_SIZE]; /* a mask of the second grid, or the tables */
} block_factors;

typedef struct float_decoder {
    f16_recipe grids[2];
    block_factors blocks;
    size_t block_shift; /* from a column to its block */
} float_decoder;

/* Brings the `index`-th code of a group to the top of each lane, above bits of no meaning. */
FP4_INLINE vint load_code(const uint8_t *group, uint32_t index, uint32_t bits)
{
    const uint8_t *unit = group + index * bits / 16 * HALF_LINE;
    const uint32_t end = index * bits % 16 + bits;

    if (end <= 16)
        return vh_left(vi_load(unit), 16 - end);
    return vi_or(vh_left(vi_load(unit + HALF_LINE), 32 - end), vh_right(vi_load(unit), end - 16));
}

/* The top byte of each lane becomes its code's entry, and the low byte the first entry. */
FP4_INLINE vint look_up_code(vint table, vint code, uint32_t bits)
{
    return vb_look_up(table, vi_and(vh_right(code, 8 - bits), vh_splat(((1U << bits) - 1) << 8)));
}

FP4_INLINE vint to_f16(vint code, const f16_recipe *grid, uint32_t bits, scaling how)
{
    if (bits <= 4)
        return look_up_code(grid->table, code, bits);

    const vint half = vi_and(vh_right_signed(code, grid->shift), grid->mask);
    return bits < 8 || how != SCALE_IN_TURN
               ? half
               : vi_or(half, vi_and(vi_add(half, vh_splat(0x80)), grid->nan_bit));
}

/* The weights of one column, under a tensor scale of 1. `first` starts its group. */
FP4_INLINE void decode_column(vfloat values[TILE_VECTORS], panel_slice s, const float_decoder *d,
                              const f16_recipe grids[2], size_t first, uint32_t index,
                              code_form form)
{
    const size_t unit = form.bits == 32 ? FP4_UNIT_WORD : FP4_UNIT_HALF;
    const uint8_t *group = s.codes + first * form.bits / 8 * FP4_NR + s.lane * unit;

    if (form.bits > 8) {
        FP4_UNROLL
        for (size_t vec = 0; vec < TILE_VECTORS; vec++)
            values[vec] = vf_load_as(group, index * FP4_NR + vec * LANES, form.dtype);
        return;
    }

    const size_t block =
        (first + (form.scaling == SCALE_IN_TURN ? index / 8 * 8 : 0)) >> d->block_shift;
    const vint code = load_code(group, index, form.bits);
    vint half = form.has_tables ? to_f16(look_up_code(d->blocks.choices[block], code, form.bits),
                                         &grids[0], 8, form.scaling)
                                : to_f16(code, &grids[0], form.bits, form.scaling);

    if (form.scaling == SCALE_IN_TURN && form.bits < 8 && !form.has_tables)
        half = vi_select(d->blocks.choices[block], to_f16(code, &grids[1], form.bits, form.scaling),
                         half);
    FP4_UNROLL
    for (size_t vec = 0; vec < TILE_VECTORS; vec++) {
        const vfloat value = vf_from_f16(half, vec);

        if (form.scaling == SCALE_IN_TURN)
            values[vec] =
                vf_mul(vf_mul(value, d->blocks.factors[block][vec]), d->blocks.scales[block][vec]);
        else if (form.scaling == SCALE_AT_ONCE)
            values[vec] = vf_mul(value, d->blocks.joint_scales[block][vec]);
        else
            values[vec] = value;
    }
}

FP4_INLINE void start_decoder(float_decoder *d, const fp4_format_row *format)
{
    const bool has_tables = format->method == FP4_METHOD_TABLE;
    const uint32_t bits = has_tables ? 8 : (uint32_t)format->info.element_bits;
    const size_t block = has_tables                 ? FP4_TABLE_SPAN
                         : format->info.scale_bytes ? format->info.block_size
                                                    : FP4_SPAN;

    for (d->block_shift = 0; (size_t)1 << d->block_shift < block;)
        d->block_shift++;
    if (fp4_is_float_format(format))
        return;
    memset(d->blocks.choices, 0, has_tables ? sizeof d->blocks.choices : 0);
    d->grids[0] = f16_recipe_for(format->grid, bits, 1);
    d->grids[1] =
        f16_recipe_for(fp4_block_grid(format, UINT8_MAX), bits, fp4_block_step(format, UINT8_MAX));
}

#endif
