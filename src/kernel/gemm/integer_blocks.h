/*
 * The micro-kernel of FP4_INTEGER_BLOCKS, on the dot product of four bytes: vpdpbusd, vpmaddubsw,
 * sdot or smmla. It takes weights from fp4_integer_packer, and integer activations.
 *
 * One step of a tile's weights is decoded into registers, and each row of the batch goes past it.
 * The rows are independent, so the CPU overlaps them unaided.
 */
#ifndef FP4_KERNEL_GEMM_INTEGER_BLOCKS_H
#define FP4_KERNEL_GEMM_INTEGER_BLOCKS_H

#include "kernel/gemm/integer_codes.h"

#define STEP_FOURS (2 * HALF_FOURS)

typedef struct integer_step {
    vint values[STEP_FOURS][TILE_STRIPS]; /* as dot_add() takes them */
    vfloat scales[2][TILE_STRIPS];        /* of each half */
} integer_step;

/* All of these are constants. */
typedef struct step_form {
    size_t block_halves; /* the less of the two operands' */
    bool has_bytes;
    bool adds_exponents; /* in place of multiplying the scales */
} step_form;

/* Sums of 16 bits take a byte as two nibbles, and so unsigned. */
FP4_INLINE bool bytes_have_offset(void)
{
    return form_of_dots() != DOT_SIGNED || !DOT_HAS_WIDE_SUMS;
}

/* The `index`-th four weights of each row in a step, in the order of fp4_integer_position(). */
FP4_INLINE vint decode_four(strips s, size_t step, size_t index, size_t strip, nibble_tables tables,
                            scale_kind kind)
{
    if (packed_bits(kind) == 8)
        return vi_xor(load_word(s, step * STEP_FOURS + index, strip),
                      vb_splat(bytes_have_offset() ? INT8_MIN : 0));
    return look_up_nibbles(load_word(s, step * STEP_FOURS / 2 + index / 2, strip), index % 2,
                           tables, on_second_grid(s, 2 * step + index / HALF_FOURS, strip, kind),
                           kind);
}

FP4_INLINE vfloat step_scale(strips s, size_t step, size_t half, size_t strip, scale_decoder d,
                             scale_kind kind)
{
    return read_scale(s, block_halves(kind) == 2 ? step : 2 * step + half, strip, d, kind);
}

/* The same rows, as if their span began at a later step. */
FP4_INLINE fp4_integer_span from_step(fp4_integer_span x, size_t step)
{
    return (fp4_integer_span){(void *)(*x.values + step * FP4_STEP), (void *)(*x.starts + 2 * step),
                              (void *)(*x.split_starts + 2 * step), (void *)(*x.scales + 2 * step),
                              x.terms};
}

/* One row's dot products over a block, while its weights come in fours. */
typedef struct block_dots {
    vdot low;
    vdot high; /* of the high nibbles, if bytes must be split */
} block_dots;

FP4_INLINE block_dots start_block(fp4_integer_span x, size_t half, step_form form)
{
    const vdot zero = dot_start(vi_splat(0));

    return (block_dots){form.has_bytes ? zero : start_dot(x, 0, half, form.block_halves), zero};
}

FP4_INLINE block_dots continue_block(block_dots dots, vint weights, const int8_t *x, size_t index,
                                     step_form form)
{
    const int8_t *half = x + index / HALF_FOURS * FP4_HALF_STEP;

    if (!form.has_bytes || DOT_HAS_WIDE_SUMS)
        return (block_dots){dot_add_four(dots.low, weights, half, index % HALF_FOURS), dots.high};
    return (block_dots){
        dot_add_four(dots.low, vi_and(weights, vb_splat(0xF)), half, index % HALF_FOURS),
        dot_add_four(dots.high, vb_high_nibbles(weights), half, index % HALF_FOURS)};
}

FP4_INLINE vint finish_block(block_dots dots, fp4_integer_span x, size_t half, step_form form)
{
    vint total = dot_total(dots.low);

    if (form.has_bytes && !DOT_HAS_WIDE_SUMS)
        total = vi_add(total, vi_left(dot_total(dots.high), 4));
    if (!form.has_bytes || !bytes_have_offset())
        return total;

    const vint first = vi_load_splat(&x.starts[0][half]);
    const vint start =
        form.block_halves == 2 ? vi_add(first, vi_load_splat(&x.starts[0][half + 1])) : first;
    return vi_add(total, vi_left(start, 3));
}

/*
 * Multipliers are what a GEMM runs out of. If one scale is a power of two, adding exponents does as
 * well, provided that both are moderate: near enough to 1 that their product is normal.
 */
#define MODERATE_FROM          0x20800000U /* 2^-62 */
#define MODERATE_END           0x5E800000U /* 2^62 */
#define MIN_ROWS_TO_ADD_POWERS 16          /* to repay checking the weights */

FP4_INLINE bool is_moderate(float scale)
{
    return fp4_to_bits(scale) - MODERATE_FROM < MODERATE_END - MODERATE_FROM;
}

FP4_INLINE bool are_moderate(vfloat scales)
{
    return vi_all(vi_and(vi_greater(vi_bits(scales), vi_splat(MODERATE_FROM)),
                         vi_greater(vi_splat(MODERATE_END), vi_bits(scales))));
}

FP4_INLINE vfloat add_block(vfloat sum, vint total, vfloat scale, float x_scale, step_form form)
{
    const vint exponents = vi_sub(vi_bits(scale), vi_splat(fp4_to_bits(1)));
    const vfloat both = form.adds_exponents
                            ? vf_from_bits(vi_add(exponents, vi_bits(vf_splat(x_scale))))
                            : vf_mul(scale, vf_splat(x_scale));

    return vf_fma(vf_from_int(total), both, sum);
}

/* For a GEMV, which keeps its sums in registers and decodes as it goes. */
FP4_INLINE void multiply_row(float *sums, strips s, fp4_integer_span span, nibble_tables tables,
                             scale_decoder d, scale_kind kind)
{
    const step_form form = {block_halves(kind), packed_bits(kind) == 8, false};
    vfloat kept[PANEL_STRIPS];

    FP4_UNROLL
    for (size_t strip = 0; strip < PANEL_STRIPS; strip++)
        kept[strip] = vf_load(sums + strip * LANES);
    FP4_ROLLED
    for (size_t step = 0; 2 * step < s.halves; step++) {
        const fp4_integer_span x = from_step(span, step);

        prefetch_panel_codes(s, 2 * step, 2, packed_bits(kind));
        FP4_UNROLL
        for (size_t block = 0; block < 2 / form.block_halves; block++) {
            UNROLL_STRIPS
            for (size_t strip = 0; strip < PANEL_STRIPS; strip++) {
                block_dots dots = start_block(x, block, form);

                FP4_UNROLL
                for (size_t i = block * HALF_FOURS; i < (block + form.block_halves) * HALF_FOURS;
                     i++)
                    dots = continue_block(dots, decode_four(s, step, i, strip, tables, kind),
                                          *x.values, i, form);
                kept[strip] =
                    add_block(kept[strip], finish_block(dots, x, block, form),
                              step_scale(s, step, block, strip, d, kind), x.scales[0][block], form);
            }
        }
    }
    FP4_UNROLL
    for (size_t strip = 0; strip < PANEL_STRIPS; strip++)
        vf_store(sums + strip * LANES, kept[strip]);
}

/* Of each block of a step, for one row. */
typedef vint step_totals[2][TILE_STRIPS];

#ifdef DOT_TAKES_TWO_ROWS
#define STEP_ROWS ((size_t)2)

/* A single row is paired with itself. */
FP4_INLINE void take_totals(step_totals totals[2], const integer_step *w, fp4_integer_span x,
                            size_t rows, step_form form)
{
    FOR_EACH_OUTPUT (block, strip, 2 / form.block_halves) {
        const size_t first = block * FP4_HALF_STEP;
        const int8_t *const values[2] = {x.values[0] + first, x.values[rows - 1] + first};
        vint pair[2];

        dot_two_rows(pair, &w->values[block * HALF_FOURS][strip], TILE_STRIPS, values,
                     form.block_halves * FP4_HALF_STEP);
        totals[0][block][strip] = pair[0];
        totals[1][block][strip] = pair[1];
    }
}
#else
#define STEP_ROWS ((size_t)1)

/* Half steps are summed apart even within one block, since short chains overlap better. */
FP4_INLINE void take_totals(step_totals totals[1], const integer_step *w, fp4_integer_span x,
                            size_t rows, step_form form)
{
    const bool is_one_chain = form.has_bytes && !DOT_HAS_WIDE_SUMS && form.block_halves == 2;
    const step_form by_halves = {1, form.has_bytes, false};
    block_dots dots[2][TILE_STRIPS];

    (void)rows;
    FOR_EACH_OUTPUT (half, strip, 2)
        dots[half][strip] = start_block(x, half, by_halves);
    FOR_EACH_OUTPUT (i, strip, STEP_FOURS) {
        block_dots *own = &dots[is_one_chain ? 0 : i / HALF_FOURS][strip];

        *own = continue_block(*own, w->values[i][strip], *x.values, i, form);
    }
    FOR_EACH_OUTPUT (block, strip, 2 / form.block_halves) {
        if (form.block_halves == 2 && !is_one_chain)
            dots[0][strip].low = dot_join(dots[0][strip].low, dots[1][strip].low);
        totals[0][block][strip] = finish_block(dots[block][strip], x, block, form);
    }
}
#endif

/* For `rows` rows of `x`, from its first. */
FP4_INLINE void add_step(float *sums, const integer_step *w, fp4_integer_span x, size_t rows,
                         step_form form)
{
    step_totals totals[STEP_ROWS];

    take_totals(totals, w, x, rows, form);
    FP4_UNROLL
    for (size_t row = 0; row < rows; row++) {
        FOR_EACH_OUTPUT (block, strip, 2 / form.block_halves) {
            float *sum = sums + row * FP4_PANEL_ROWS + strip * LANES;

            vf_store(sum, add_block(vf_load(sum), totals[row][block][strip],
                                    w->scales[block][strip], x.scales[row][block], form));
        }
    }
}

/* From `row` on, for as long as the form holds. Returns the first row that is left. */
FP4_INLINE size_t add_steps(float *sums, const integer_step *w, fp4_batch batch, size_t step,
                            size_t row, step_form form)
{
    fp4_integer_span x = from_step(fp4_rows_after(fp4_integers_of(batch), row), step);
    /* A batch outgrows the first-level cache, so each step asks for a quarter of the next span. */
    const size_t share = fp4_span_bytes(FP4_STEP) / (FP4_SPAN / FP4_STEP);
    uintptr_t next = (uintptr_t)batch.data + (FP4_SPAN / FP4_STEP + step) * share * batch.rows;

    sums += row * FP4_PANEL_ROWS;
    FP4_ROLLED
    for (; row + STEP_ROWS <= batch.rows; row += STEP_ROWS, next += STEP_ROWS * share) {
        if (form.adds_exponents && !is_moderate(**x.scales))
            return row;
        prefetch(next);
        add_step(sums, w, x, STEP_ROWS, form);
        sums += STEP_ROWS * FP4_PANEL_ROWS;
        x = fp4_rows_after(x, STEP_ROWS);
    }
    if (STEP_ROWS > 1 && row < batch.rows)
        add_step(sums, w, x, 1, form);
    return batch.rows;
}

FP4_INLINE void multiply_rows(float *sums, strips s, fp4_batch x, nibble_tables tables,
                              scale_decoder d, scale_kind kind)
{
    const bool has_bytes = packed_bits(kind) == 8;
    const bool has_steps = block_halves(kind) == 2 && x.integer_block >= FP4_STEP;

    FP4_ROLLED
    for (size_t step = 0; 2 * step < s.halves; step++) {
        integer_step w;
        size_t row = 0;

        prefetch_codes(s, 2 * step, 2, packed_bits(kind));
        FOR_EACH_OUTPUT (i, strip, STEP_FOURS)
            w.values[i][strip] = decode_four(s, step, i, strip, tables, kind);
        FOR_EACH_OUTPUT (half, strip, 2)
            w.scales[half][strip] = step_scale(s, step, half, strip, d, kind);
#ifdef DOT_TAKES_TWO_ROWS
        FOR_EACH_OUTPUT (i, strip, HALF_FOURS)
            dot_pair_weights(&w.values[2 * i][strip], &w.values[2 * i + 1][strip]);
#endif
        if (kind == SCALES_E8M0 && STEP_ROWS == 1 && has_steps &&
            x.rows >= MIN_ROWS_TO_ADD_POWERS && are_moderate(w.scales[0][0]) &&
            are_moderate(w.scales[0][1]))
            row = add_steps(sums, &w, x, step, 0, (step_form){2, false, true});
        if (has_steps)
            add_steps(sums, &w, x, step, row, (step_form){2, has_bytes, false});
        else
            add_steps(sums, &w, x, step, row, (step_form){1, has_bytes, false});
    }
}

FP4_INLINE void multiply_blocks(fp4_sums *sums, const fp4_panel *weights, fp4_batch x,
                                scale_decoder decoder, scale_kind kind)
{
    const nibble_tables tables = dot_tables(weights->format);
    const bool is_gemv = x.rows == 1 && x.integer_block >= block_halves(kind) * FP4_HALF_STEP;

    for (span_walk walk = first_span(weights, x); walk.panel.cols > 0; next_span(&walk)) {
        prefetch_scales(&walk);
        if (is_gemv) {
            multiply_row(*sums, strips_of(&walk, 0), fp4_integers_of(walk.x), tables, decoder,
                         kind);
            continue;
        }
        FP4_ROLLED
        for (size_t tile = 0; tile < PANEL_TILES; tile++)
            multiply_rows(*sums + tile * TILE_LANES, strips_of(&walk, tile), walk.x, tables,
                          decoder, kind);
    }
}

fp4_gemm_kernel FP4_ISA_KERNEL(integer_blocks);

void FP4_ISA_KERNEL(integer_blocks)(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
    const scale_decoder decoder = scale_decoder_for(weights->format);

    SWITCH_ON_SCALES(decoder, multiply_blocks, sums, weights, x, decoder)
}

#endif
