/* Decodes the codes of a span that fp4_integer_packer has laid out, by table lookups on bytes. */
#ifndef FP4_KERNEL_GEMM_INTEGER_CODES_H
#define FP4_KERNEL_GEMM_INTEGER_CODES_H

#include "kernel/gemm/integer_scales.h"

#define WORD_LINE (FP4_PANEL_ROWS * FP4_UNIT_WORD)

typedef enum code_kind {
    CODES_NIBBLES,
    CODES_ON_TWO_GRIDS, /* nibbles whose block's scale says which table they index */
    CODES_BYTES
} code_kind;

FP4_INLINE code_kind code_kind_of(const fp4_format_row *format)
{
    if (format->info.element_bits == 8)
        return CODES_BYTES;
    return format->info.element_bits == 4 && format->second_grid != FP4_GRID_NONE
               ? CODES_ON_TWO_GRIDS
               : CODES_NIBBLES;
}

FP4_INLINE size_t packed_bits(code_kind kind)
{
    return kind == CODES_BYTES ? 8 : 4;
}

/* A byte for each nibble, on the first grid and on the second. */
typedef struct nibble_tables {
    vint of_grid[2];
} nibble_tables;

/* `by_grid` has 16 bytes for each grid. A 3-bit code's grid is told by its nibble's top bit. */
FP4_INLINE nibble_tables tables_for(const fp4_format_row *format, const void *by_grid)
{
    static const uint8_t has_top_bit[16] = {0,    0,    0,    0,    0,    0,    0,    0,
                                            0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF};
    const uint8_t *tables = by_grid;

    if (format->info.element_bits == 8)
        return (nibble_tables){{vi_splat(0), vi_splat(0)}};

    const vint first = vb_repeat(tables + 16 * (size_t)format->grid);
    const vint second = vb_repeat(tables + 16 * (size_t)fp4_block_grid(format, UINT8_MAX));
    return (nibble_tables){
        {format->info.element_bits == 3 ? vi_select(vb_repeat(has_top_bit), second, first) : first,
         second}};
}

FP4_INLINE vint load_word(strips s, size_t word, size_t strip)
{
    return vi_load(s.codes + word * WORD_LINE + (s.lane + strip * LANES) * FP4_UNIT_WORD);
}

/* For the low or the high nibble of each byte. `on_second` masks bytes. */
FP4_INLINE vint look_up_nibbles(vint codes, size_t nibble, nibble_tables tables, vint on_second,
                                code_kind kind)
{
    const vint index = nibble ? vb_high_nibbles(codes) : vi_and(codes, vb_splat(0xF));
    const vint first = vb_look_up(tables.of_grid[0], index);

    return kind == CODES_ON_TWO_GRIDS
               ? vi_select(on_second, vb_look_up(tables.of_grid[1], index), first)
               : first;
}

FP4_INLINE vint on_second_grid(const span_scales *scales, size_t half, size_t strip, code_kind kind)
{
    return kind == CODES_ON_TWO_GRIDS ? scales->on_second[half][strip] : vi_splat(0);
}

#endif
