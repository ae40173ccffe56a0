/* Decodes the codes of a span that fp4_integer_packer has laid out, by table lookups on bytes. */
#ifndef FP4_KERNEL_GEMM_INTEGER_CODES_H
#define FP4_KERNEL_GEMM_INTEGER_CODES_H

#include "kernel/gemm/integer_scales.h"
#include "kernel/vec/dot.h"

#define HALF_FOURS (FP4_HALF_KR / 4) /* the groups of four columns in half a K step */

/*
 * For a GEMV's loop over vectors. Computing the integers makes it too long to be worth unrolling.
 */
#if SLOW_LOOK_UP
#define UNROLL_VECTORS FP4_ROLLED
#else
#define UNROLL_VECTORS FP4_UNROLL
#endif

FP4_INLINE size_t packed_bits(scale_kind kind)
{
    return kind == SCALES_F16 ? 8 : 4;
}

/* A byte for each nibble, on the first grid and on the second. */
typedef struct nibble_tables {
    vint of_grid[2];
    /* A SLOW_LOOK_UP takes only tables of integers, and computes their entries from these. */
    fp4_grid grid;
    int8_t offset;
} nibble_tables;

/* `by_grid` has 16 bytes for each grid of nibbles. */
FP4_INLINE nibble_tables tables_for(const fp4_format_row *format, const void *by_grid)
{
    const uint8_t *tables = by_grid;

    if (format->info.element_bits == 8)
        return (nibble_tables){.grid = format->grid};
    return (nibble_tables){{vb_repeat(tables + 16 * (size_t)format->grid),
                            vb_repeat(tables + 16 * (size_t)fp4_block_grid(format, UINT8_MAX))},
                           .grid = format->grid};
}

/* Those of fp4_grid_integers, with an offset added. */
FP4_INLINE nibble_tables integer_tables(const fp4_format_row *format, int8_t offset)
{
    const nibble_tables tables = tables_for(format, fp4_grid_integers);
    const vint minus_offset = vb_splat((int8_t)-offset);

    return (nibble_tables){
        {vb_sub(tables.of_grid[0], minus_offset), vb_sub(tables.of_grid[1], minus_offset)},
        format->grid,
        offset};
}

/* The same, as dot_add() takes them. */
FP4_INLINE nibble_tables dot_tables(const fp4_format_row *format)
{
    return integer_tables(format, form_of_dots() == DOT_SIGNED ? 0 : FP4_WEIGHT_OFFSET);
}

/* What a dot product of a row's nibbles starts from, over one or two half K steps. */
FP4_INLINE vdot start_dot(fp4_integer_span x, size_t row, size_t half, size_t halves)
{
    const int32_t *compensations =
        DOT_HAS_WIDE_SUMS ? &x.compensations[row][half] : (void *)x.split_compensations[row][half];

    if (form_of_dots() == DOT_SIGNED)
        return dot_start(vi_splat(0));

    const vdot start = dot_start(vi_load_splat(compensations));
    return halves == 2 ? dot_join(start, dot_start(vi_load_splat(compensations + 1))) : start;
}

FP4_INLINE vint load_word(panel_slice s, size_t word, size_t vec)
{
    return vi_load(s.codes + word * WORD_LINE + (s.lane + vec * LANES) * FP4_UNIT_WORD);
}

/* The integers of E2M1 rise by 1 as far as 4, then by 2, and at last by 4. */
FP4_INLINE vint e2m1_integers(vint codes)
{
    const vint size = vi_and(codes, vb_splat(7));
    const vint is_negative = vb_greater(codes, vb_splat(7));
    const vint is_last = vb_greater(size, vb_splat(6));
    const vint minus_extra = vi_and(vb_sub(vb_splat(4), size), vb_greater(size, vb_splat(4)));
    const vint value = vb_sub(vb_sub(size, minus_extra), vi_and(is_last, vb_splat(-2)));

    return vb_sub(vi_xor(value, is_negative), is_negative);
}

/* fp4_grid_integers by arithmetic. Two 4-bit grids are always E2M1 and INT4. */
FP4_INLINE vint compute_integers(vint codes, fp4_grid grid, vint on_second, scale_kind kind)
{
    const vint int4 = vb_sub(vi_xor(codes, vb_splat(8)), vb_splat(8));

    if (kind == SCALES_FLAGGED)
        return vi_select(on_second, int4, e2m1_integers(codes));
    return grid == FP4_GRID_INT4 ? int4 : e2m1_integers(codes);
}

/* For the low or the high nibble of each byte. `on_second` masks bytes. */
FP4_INLINE vint look_up_nibbles(vint codes, size_t nibble, nibble_tables tables, vint on_second,
                                scale_kind kind)
{
    const vint index = nibble ? vb_high_nibbles(codes) : vi_and(codes, vb_splat(0xF));

    if (SLOW_LOOK_UP && (tables.grid == FP4_GRID_E2M1 || tables.grid == FP4_GRID_INT4))
        return vb_sub(compute_integers(index, tables.grid, on_second, kind),
                      vb_splat((int8_t)-tables.offset));

    const vint first = vb_look_up(tables.of_grid[0], index);
    return kind == SCALES_FLAGGED
               ? vi_select(on_second, vb_look_up(tables.of_grid[1], index), first)
               : first;
}

#endif
