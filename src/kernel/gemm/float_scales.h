/* Decodes the scales and tables of a span that fp4_float_packer has laid out. */
#ifndef FP4_KERNEL_GEMM_FLOAT_SCALES_H
#define FP4_KERNEL_GEMM_FLOAT_SCALES_H

#include "kernel/gemm/float_codes.h"
#include "kernel/gemm/integer_scales.h"
#include "kernel/quant/scale_values.h"

#define TABLE_ROWS ((size_t)8)

/*
 * With scales and activations within this many binades of 1, no product or sum leaves the normal
 * range.
 */
#define MODERATE_BINADES 32

FP4_INLINE size_t count_scaled_blocks(const float_decoder *d, panel_slice s)
{
    return (s.halves * FP4_HALF_KR + ((size_t)1 << d->block_shift) - 1) >> d->block_shift;
}

FP4_INLINE const uint8_t *tables_at(panel_slice s, size_t block)
{
    return s.scales + (block / 2 * FP4_NR + s.lane) / TABLE_ROWS * s.format->info.scale_bytes;
}

/* A 2-D block is 8 rows high, and so has a table of its own in each set of 16 bytes. */
FP4_INLINE void read_tables(block_factors *out, panel_slice s, size_t blocks)
{
    const size_t table_bytes = s.format->info.scale_bytes;

    for (size_t block = 0; block < blocks; block++) {
        FP4_UNROLL
        for (size_t i = 0; i < TILE_LANES / TABLE_ROWS; i++)
            memcpy((uint8_t *)&out->choices[block] + 16 * i, tables_at(s, block) + i * table_bytes,
                   FP4_TABLE_ENTRIES);
    }
}

/* The E8M0 codes that follow each 2-D block's table, which has two for each row. */
FP4_INLINE vint load_table_scales(panel_slice s, size_t block, size_t vec)
{
    const uint8_t *pairs = tables_at(s, block) + FP4_TABLE_ENTRIES;
    uint8_t codes[LANES * 2];

    FP4_UNROLL
    for (size_t row = 0; row < LANES; row += fp4_min_size(LANES, TABLE_ROWS)) {
        const size_t own = vec * LANES + row;

        memcpy(codes + 2 * row,
               pairs + own / TABLE_ROWS * s.format->info.scale_bytes + own % TABLE_ROWS * 2,
               2 * fp4_min_size(LANES, TABLE_ROWS));
    }
    return vi_and(vi_right(vi_bits(vf_load_bf16(codes)), block % 2 ? 24 : 16), vi_splat(UINT8_MAX));
}

FP4_INLINE vint load_scale_words(panel_slice s, size_t block, size_t vec)
{
    const fp4_format_info *info = &s.format->info;

    if (s.format->method == FP4_METHOD_TABLE)
        return fp4_table_is_scaled(s.format) ? load_table_scales(s, block, vec) : vi_splat(0);
    if (info->scale_bytes <= 1)
        return info->scale_bytes ? vi_load_bytes(scales_at(s, block, vec, 1)) : vi_splat(0);
    return info->block_rows > 1 ? vi_load_splat(s.scales + block * sizeof(float))
                                : vi_load(scales_at(s, block, vec, sizeof(float)));
}

/* For SCALE_IN_TURN. */
FP4_NOINLINE void read_factors_and_scales(float_decoder *d, panel_slice s)
{
    const fp4_format_row format = *s.format; /* which no store can change */
    const vint flag = vi_splat(fp4_second_grid_flag(&format));
    const vfloat factors[2] = {vf_splat(d->grids[0].factor), vf_splat(d->grids[1].factor)};
    const size_t blocks = count_scaled_blocks(d, s);
    block_factors *out = &d->blocks;

    s.format = &format;
    for (size_t block = 0; block < blocks; block++) {
        vint on_second[TILE_VECTORS];

        FP4_UNROLL
        for (size_t vec = 0; vec < TILE_VECTORS; vec++) {
            const vint words = load_scale_words(s, block, vec);

            on_second[vec] = vi_greater(vi_and(words, flag), vi_splat(0));
            out->factors[block][vec] = vf_select(on_second[vec], factors[1], factors[0]);
            out->scales[block][vec] =
                format.method == FP4_METHOD_TABLE && fp4_table_is_scaled(&format)
                    ? vf_from_bits(minifloat_decode_magnitude(&fp4_minifloats[FP4_E8M0], words))
                    : scale_values(&format, words);
        }
        if (format.method != FP4_METHOD_TABLE)
            out->choices[block] = vi_narrow(vi_right(on_second[0], 16), vi_right(on_second[1], 16));
    }
}

typedef enum joint_kind {
    JOINT_OF_ONE,
    JOINT_OF_E8M0,
    JOINT_OF_E4M3,
    JOINT_OF_F32
} joint_kind;

/* For valid scales on one grid. Returns the fastest scaling that the products allow. */
FP4_INLINE scaling read_joint_scales_as(float_decoder *d, panel_slice s, joint_kind kind)
{
    const vfloat factor = vf_splat(d->grids[0].factor);
    const vint rebias = vi_splat(FLOAT_EXPONENT(FP4_F32_BIAS - fp4_minifloats[FP4_E4M3].bias));
    const size_t blocks = count_scaled_blocks(d, s);
    vint largest = vi_splat(0);
    vint least = vi_splat(FP4_F32_INF);

    FP4_ROLLED
    for (size_t block = 0; block < blocks; block++) {
        FP4_UNROLL
        for (size_t vec = 0; vec < TILE_VECTORS; vec++) {
            const vint words = kind == JOINT_OF_ONE ? vi_splat(0) : load_scale_words(s, block, vec);
            const vfloat scale = kind == JOINT_OF_E8M0 ? e8m0_value(scale_fields(words, true))
                                 : kind == JOINT_OF_E4M3
                                     ? rebiased(scale_fields(words, false), rebias, false)
                                 : kind == JOINT_OF_F32 ? vf_from_bits(words)
                                                        : vf_splat(1);
            const vfloat product = d->blocks.joint_scales[block][vec] = vf_mul(scale, factor);

            largest = vi_max(largest, vi_bits(product));
            least = vi_min(least, vi_bits(product));
        }
    }
    if (kind <= JOINT_OF_E8M0 &&
        !vi_any(
            vi_or(vi_greater(largest, vi_splat(FLOAT_EXPONENT(FP4_F32_BIAS + MODERATE_BINADES))),
                  vi_greater(vi_splat(FLOAT_EXPONENT(FP4_F32_BIAS - MODERATE_BINADES)), least))))
        return SCALE_DOTS;
    return vi_any(vi_equal(largest, vi_splat(FP4_F32_INF))) ? SCALE_IN_TURN : SCALE_AT_ONCE;
}

FP4_INLINE scaling read_joint_scales(float_decoder *d, panel_slice s)
{
    const fp4_format_row *format = s.format;

    if (format->scale_type == NULL)
        return format->method == FP4_METHOD_TABLE && fp4_table_is_scaled(format)
                   ? read_joint_scales_as(d, s, JOINT_OF_E8M0)
                   : read_joint_scales_as(d, s, JOINT_OF_ONE);
    if (format->info.scale_bytes > 1)
        return read_joint_scales_as(d, s, JOINT_OF_F32);
    return format->scale_type->has_no_zero ? read_joint_scales_as(d, s, JOINT_OF_E8M0)
                                           : read_joint_scales_as(d, s, JOINT_OF_E4M3);
}

/* Prepares the decoder for a tile's span, and returns the fastest scaling that it may use. */
FP4_INLINE scaling read_float_scales(float_decoder *d, panel_slice s, bool is_valid)
{
    const fp4_format_row *format = s.format;
    scaling how = SCALE_IN_TURN;

    if (fp4_is_float_format(format))
        return how;
    if (format->method == FP4_METHOD_TABLE)
        read_tables(&d->blocks, s, count_scaled_blocks(d, s));
    if (is_valid && format->second_grid == FP4_GRID_NONE && format->info.block_size >= GROUP_COLS)
        how = read_joint_scales(d, s);
    if (how == SCALE_IN_TURN)
        read_factors_and_scales(d, s);
    return how;
}

#endif
