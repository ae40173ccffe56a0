/*
 * The dot products of one block of integer weights with a tile's rows of integer activations. They
 * are built on the dot product of four bytes: vpdpbusd, vpmaddubsw, sdot or smmla.
 */
#ifndef FP4_KERNEL_GEMM_INTEGER_DOTS_H
#define FP4_KERNEL_GEMM_INTEGER_DOTS_H

#include "kernel/gemm/integer_codes.h"
#include "kernel/vec/dot.h"

#define MOST_TILE_ROWS (REGISTERS * 3 / 8)
#define HALF_FOURS     (FP4_HALF_STEP / 4)

/* How the dot products of a span's blocks are put together. */
typedef enum summing {
    SUM_FLOATS,     /* each is converted, and goes into an FMA with its scales */
    SUM_MULTIPLIED, /* each is multiplied by its scale as an integer, and added up in 32 bits */
    SUM_SHIFTED     /* the scales are shifted into the weights, which makes one long dot product */
} summing;

/* All of these are constants. */
typedef struct tile_form {
    summing sum;
    size_t block_halves; /* 1 or 2 half steps */
    code_kind codes;
    /* The tile decodes the weights as it goes. Unless it has one row, it keeps them for others. */
    bool decodes;
} tile_form;

typedef struct integer_strips {
    vint values[FP4_SPAN / 4][TILE_STRIPS]; /* as dot_add() takes them */
    span_scales scales;                     /* for SUM_SHIFTED, shifts to the right */
} integer_strips;

typedef struct tile_weights {
    integer_strips *decoded;
    strips packed;
    nibble_tables tables;
    const span_walk *walk;
} tile_weights;

/* Unless they are summed in halves, signed bytes need no offset. */
FP4_INLINE bool has_offset(tile_form form)
{
    return form_of_dots() != DOT_SIGNED || (form.codes == CODES_BYTES && !DOT_HAS_WIDE_SUMS);
}

/* The tables of decode_integers(), with an offset added. */
FP4_INLINE nibble_tables integer_tables(const fp4_format_row *format, int8_t offset)
{
    const nibble_tables tables = tables_for(format, fp4_grid_integers);
    const vint minus_offset = vb_splat((int8_t)-offset);

    return (nibble_tables){
        {vb_sub(tables.of_grid[0], minus_offset), vb_sub(tables.of_grid[1], minus_offset)}};
}

FP4_INLINE nibble_tables dot_tables(const fp4_format_row *format)
{
    return integer_tables(format, form_of_dots() == DOT_SIGNED ? 0 : FP4_WEIGHT_OFFSET);
}

/* Eight weights of each row, in the order of fp4_integer_position(): a block's `index`-th eight. */
FP4_INLINE void decode_integers(vint fours[2], const tile_weights *w, size_t half, size_t index,
                                size_t strip, tile_form form)
{
    const span_scales *scales = &w->decoded->scales;
    const vint byte_offset = vb_splat(has_offset(form) ? INT8_MIN : 0);

    FP4_UNROLL
    for (size_t i = 0; i < 2; i++) {
        if (form.codes == CODES_BYTES)
            fours[i] = vi_xor(load_word(w->packed, 4 * half + 2 * index + i, strip), byte_offset);
        else
            fours[i] = look_up_nibbles(load_word(w->packed, 2 * half + index, strip), i, w->tables,
                                       on_second_grid(scales, half, strip, form.codes), form.codes);
        /* The tables' offset of 128 is shifted along with the weights, and must be put right. */
        if (form.sum == SUM_SHIFTED) {
            const vint shift = scales->values[half][strip];

            fours[i] = vb_sub(vi_right_each(fours[i], shift),
                              vb_sub(vi_right_each(vb_splat(INT8_MIN), shift), byte_offset));
        }
    }
}

FP4_INLINE void keep_integers(vint (*dst)[TILE_STRIPS], size_t strip, const vint fours[2])
{
    vint kept[2] = {fours[0], fours[1]};

#ifdef DOT_TAKES_TWO_ROWS
    dot_pair_weights(&kept[0], &kept[1]);
#endif
    dst[0][strip] = kept[0];
    dst[1][strip] = kept[1];
}

/* Only some of each byte's bits. Products with a whole byte would overflow 16-bit sums. */
typedef enum byte_part {
    WHOLE_BYTE,
    LOW_NIBBLE,
    HIGH_NIBBLE
} byte_part;

FP4_INLINE vint part_of(vint bytes, byte_part part)
{
    if (part == WHOLE_BYTE)
        return bytes;
    return part == LOW_NIBBLE ? vi_and(bytes, vb_splat(0xF)) : vb_high_nibbles(bytes);
}

typedef vdot tile_dots[MOST_TILE_ROWS][TILE_STRIPS];
typedef vint tile_totals[MOST_TILE_ROWS][TILE_STRIPS];

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares them */
#define FOR_EACH_OUTPUT(row, strip, rows)                                                          \
    FP4_UNROLL for (size_t row = 0; row < (rows); row++)                                           \
    FP4_UNROLL for (size_t strip = 0; strip < TILE_STRIPS; strip++)
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

#ifdef DOT_TAKES_TWO_ROWS
/* An odd row is paired with itself. */
FP4_INLINE void continue_pairs(tile_dots dots, const integer_strips *w, fp4_integer_span x,
                               size_t rows, size_t half, size_t count)
{
    FOR_EACH_OUTPUT (pair, strip, (rows + 1) / 2) {
        const size_t row = 2 * pair;
        const int8_t *const values[2] = {x.values[row] + half * FP4_HALF_STEP,
                                         x.values[fp4_min_size(row + 1, rows - 1)] +
                                             half * FP4_HALF_STEP};
        vint totals[2];

        dot_two_rows(totals, &w->values[half * HALF_FOURS][strip], TILE_STRIPS, values, count);
        dots[row][strip] = dot_join(dots[row][strip], totals[0]);
        if (row + 1 < rows)
            dots[row + 1][strip] = dot_join(dots[row + 1][strip], totals[1]);
    }
}
#endif

/* Adds the products of the block that starts at a half step. */
FP4_INLINE void continue_dots(tile_dots dots, const tile_weights *w, fp4_integer_span x,
                              size_t rows, size_t half, tile_form form, byte_part part)
{
    vint(*decoded)[TILE_STRIPS] = w->decoded->values + half * HALF_FOURS;
    vint fours[TILE_STRIPS][2];

#ifdef DOT_TAKES_TWO_ROWS
    if (!form.decodes) {
        continue_pairs(dots, w->decoded, x, rows, half, form.block_halves * FP4_HALF_STEP);
        return;
    }
#endif
    FP4_UNROLL
    for (size_t i = 0; i < form.block_halves * HALF_FOURS; i++) {
        FP4_UNROLL
        for (size_t strip = 0; strip < TILE_STRIPS; strip++) {
            if (!form.decodes)
                fours[strip][i % 2] = decoded[i][strip];
            else if (i % 2 == 0)
                decode_integers(fours[strip], w, half, i / 2, strip, form);
            if (form.decodes && i % 2 == 0 && rows > 1 && part != HIGH_NIBBLE)
                keep_integers(decoded + i, strip, fours[strip]);
        }
        FOR_EACH_OUTPUT (row, strip, rows)
            dots[row][strip] = dot_add_four(dots[row][strip], part_of(fours[strip][i % 2], part),
                                            x.values[row] + (half + i / 4) * FP4_HALF_STEP, i % 4);
    }
}

/* Of a block of nibbles. */
FP4_INLINE void take_dots(tile_dots dots, const tile_weights *w, fp4_integer_span x, size_t rows,
                          size_t half, tile_form form)
{
    FOR_EACH_OUTPUT (row, strip, rows) {
        const int32_t *starts =
            DOT_HAS_WIDE_SUMS ? &x.starts[row][half] : (void *)x.split_starts[row][half];
        vdot start = dot_start(has_offset(form) ? vi_load_splat(starts) : vi_splat(0));

        if (has_offset(form) && form.block_halves == 2)
            start = dot_join(start, dot_start(vi_load_splat(starts + 1)));
        dots[row][strip] = start;
    }
    continue_dots(dots, w, x, rows, half, form, WHOLE_BYTE);
}

/* Of a block of bytes. */
FP4_INLINE void take_byte_totals(tile_totals totals, const tile_weights *w, fp4_integer_span x,
                                 size_t rows, size_t half, tile_form form)
{
    tile_dots dots;

    FOR_EACH_OUTPUT (row, strip, rows)
        dots[row][strip] = dot_start(vi_splat(0));
    continue_dots(dots, w, x, rows, half, form, DOT_HAS_WIDE_SUMS ? WHOLE_BYTE : LOW_NIBBLE);
    FOR_EACH_OUTPUT (row, strip, rows) {
        vint start = vi_load_splat(&x.starts[row][half]);

        if (form.block_halves == 2)
            start = vi_add(start, vi_load_splat(&x.starts[row][half + 1]));
        totals[row][strip] =
            vi_add(dot_total(dots[row][strip]), has_offset(form) ? vi_left(start, 3) : vi_splat(0));
        dots[row][strip] = dot_start(vi_splat(0));
    }
    if (DOT_HAS_WIDE_SUMS)
        return;
    continue_dots(dots, w, x, rows, half, form, HIGH_NIBBLE);
    FOR_EACH_OUTPUT (row, strip, rows)
        totals[row][strip] = vi_add(totals[row][strip], vi_left(dot_total(dots[row][strip]), 4));
}

#endif
