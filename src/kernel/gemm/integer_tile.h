/*
 * Multiplies one span of integer weights by a batch of integer activations. The first tile decodes
 * the weights in the shadow of its dot products, and the others read what it has left.
 */
#ifndef FP4_KERNEL_GEMM_INTEGER_TILE_H
#define FP4_KERNEL_GEMM_INTEGER_TILE_H

#include "kernel/gemm/integer_dots.h"

/* Except under SUM_SHIFTED, a tile keeps both a dot product and a sum for each output. */
#define SCALED_TILE_ROWS   (REGISTERS / 5 / DOT_REGISTERS)
#define DECODING_TILE_ROWS (REGISTERS / 8 / DOT_REGISTERS)

/*
 * A tile that decodes asks for weights. Any other asks for the activations of the next, since a
 * batch outgrows the first-level cache.
 */
FP4_INLINE void prefetch_for_block(const tile_weights *w, fp4_integer_span x, size_t rows,
                                   size_t half, tile_form form)
{
    const size_t count = form.block_halves * FP4_HALF_STEP;

    if (form.decodes) {
        prefetch_codes(w->walk, w->packed, half * FP4_HALF_STEP, count, packed_bits(form.codes));
        return;
    }
    FP4_UNROLL
    for (size_t at = 0; at < rows * count; at += FP4_CACHE_LINE)
        prefetch((uintptr_t)(x.values + rows) + half * FP4_HALF_STEP * rows + at);
}

FP4_INLINE void sum_floats(float *sums, const tile_weights *w, fp4_integer_span x, size_t rows,
                           tile_form form)
{
    vfloat kept[MOST_TILE_ROWS][TILE_STRIPS];

    FOR_EACH_OUTPUT (row, strip, rows)
        kept[row][strip] = vf_load(sums + row * FP4_PANEL_ROWS + strip * LANES);
    FP4_ROLLED
    for (size_t half = 0; half < w->packed.cols / FP4_HALF_STEP; half += form.block_halves) {
        tile_totals totals;
        tile_dots dots;

        prefetch_for_block(w, x, rows, half, form);
        if (form.codes == CODES_BYTES)
            take_byte_totals(totals, w, x, rows, half, form);
        else
            take_dots(dots, w, x, rows, half, form);
        FOR_EACH_OUTPUT (row, strip, rows) {
            const vint total =
                form.codes == CODES_BYTES ? totals[row][strip] : dot_total(dots[row][strip]);
            const vfloat scale = vf_mul(vf_from_bits(w->decoded->scales.values[half][strip]),
                                        vf_splat(x.scales[row][half]));

            kept[row][strip] = vf_fma(vf_from_int(total), scale, kept[row][strip]);
        }
    }
    FOR_EACH_OUTPUT (row, strip, rows)
        vf_store(sums + row * FP4_PANEL_ROWS + strip * LANES, kept[row][strip]);
}

/* A unit is a power of two, so converting is the only rounding that the exact sum goes through. */
FP4_INLINE void add_span_total(float *sum, vint total, vfloat unit, float x_scale)
{
    vf_store(sum, vf_fma(vf_mul(vf_from_int(total), unit), vf_splat(x_scale), vf_load(sum)));
}

FP4_INLINE void sum_multiplied(float *sums, const tile_weights *w, fp4_integer_span x, size_t rows,
                               tile_form form)
{
    const span_scales *scales = &w->decoded->scales;
    tile_totals totals;

    FOR_EACH_OUTPUT (row, strip, rows)
        totals[row][strip] = vi_splat(0);
    FP4_ROLLED
    for (size_t half = 0; half < w->packed.cols / FP4_HALF_STEP; half += form.block_halves) {
        tile_dots dots;

        prefetch_for_block(w, x, rows, half, form);
        take_dots(dots, w, x, rows, half, form);
        FOR_EACH_OUTPUT (row, strip, rows)
            totals[row][strip] =
                dot_add_multiple(totals[row][strip], dots[row][strip], scales->values[half][strip]);
    }
    FOR_EACH_OUTPUT (row, strip, rows)
        add_span_total(sums + row * FP4_PANEL_ROWS + strip * LANES, totals[row][strip],
                       scales->units[strip], x.terms[row].scale);
}

/* Activations beyond the weights' columns are zeros, so the span's start holds for any length. */
FP4_INLINE void sum_shifted(float *sums, const tile_weights *w, fp4_integer_span x, size_t rows,
                            tile_form form)
{
    tile_dots dots;

    FOR_EACH_OUTPUT (row, strip, rows)
        dots[row][strip] =
            dot_start(has_offset(form) ? vi_load_splat(&x.terms[row].start) : vi_splat(0));
    FP4_ROLLED
    for (size_t half = 0; half < w->packed.cols / FP4_HALF_STEP; half += form.block_halves) {
        prefetch_for_block(w, x, rows, half, form);
        continue_dots(dots, w, x, rows, half, form, WHOLE_BYTE);
    }
    FOR_EACH_OUTPUT (row, strip, rows)
        add_span_total(sums + row * FP4_PANEL_ROWS + strip * LANES, dot_total(dots[row][strip]),
                       w->decoded->scales.units[strip], x.terms[row].scale);
}

FP4_INLINE size_t most_rows(tile_form form)
{
    if (form.decodes)
        return DECODING_TILE_ROWS;
    return form.sum == SUM_SHIFTED ? MOST_TILE_ROWS : SCALED_TILE_ROWS;
}

FP4_INLINE void tile_of_height(float *sums, const tile_weights *w, fp4_integer_span x, size_t rows,
                               tile_form form)
{
    if (form.sum == SUM_FLOATS)
        sum_floats(sums, w, x, rows, form);
    else if (form.sum == SUM_MULTIPLIED)
        sum_multiplied(sums, w, x, rows, form);
    else
        sum_shifted(sums, w, x, rows, form);
}

FP4_INLINE void integer_tile(float *sums, const tile_weights *w, fp4_integer_span x, size_t rows,
                             tile_form form)
{
#define TILE_OF_HEIGHT(height) tile_of_height(sums, w, x, height, form)
    SWITCH_ON_HEIGHT(rows, most_rows(form), TILE_OF_HEIGHT)
#undef TILE_OF_HEIGHT
}

/* The rows of the tile that decodes. It leaves none alone, since a tile of one row is slow. */
FP4_INLINE size_t decoding_rows(size_t rows)
{
    if (rows == DECODING_TILE_ROWS + 1 && DECODING_TILE_ROWS > 2)
        return DECODING_TILE_ROWS - 1;
    return fp4_min_size(rows, DECODING_TILE_ROWS);
}

/* For the rows of a batch after that tile's. */
FP4_INLINE void later_tiles(float *sums, integer_strips *decoded, size_t cols, fp4_batch batch,
                            tile_form form)
{
    const tile_weights w = {decoded, .packed.cols = cols};
    size_t row = decoding_rows(batch.rows);
    const tiling t = tiling_for(batch.rows - row, most_rows(form));

    for (size_t tile = 0; tile < t.tiles; tile++) {
        const size_t rows = t.height + (tile < t.taller);

        integer_tile(sums + row * FP4_PANEL_ROWS, &w, fp4_rows_after(fp4_integers_of(batch), row),
                     rows, form);
        row += rows;
    }
}

#endif
