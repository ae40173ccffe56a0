/*
 * The micro-kernel of FP4_INTEGER_BLOCKS.
 *
 *     Weights       one panel from fp4_integer_packer: 4 bytes of each of NR rows at a time
 *     Activations   an MC block of int8, with a float scale for each block
 *     Output        float accumulators [MC][NR], which take one FMA for each block
 *     Tile          BLOCKS_MR rows by TILE_VECTORS vectors
 *     Parameters    the kind of scale, and a block_form
 *     Built on      the dot product of four bytes: vpdpbusd, vpmaddubsw, sdot or smmla
 *
 * One K step of a tile's weights is decoded into registers, and each row of activations goes past
 * it. The rows are independent, so the CPU overlaps them unaided.
 */
#ifndef FP4_KERNEL_GEMM_INTEGER_BLOCKS_H
#define FP4_KERNEL_GEMM_INTEGER_BLOCKS_H

#include "kernel/gemm/integer_codes.h"

#define KR_FOURS (2 * HALF_FOURS)

typedef struct integer_weights {
    vint values[KR_FOURS][TILE_VECTORS]; /* as dot_add() takes them */
    vfloat scales[2][TILE_VECTORS];      /* of each half */
} integer_weights;

/* All of these are constants. */
typedef struct block_form {
    size_t block_halves; /* the less of the two operands' */
    bool has_bytes;
    bool adds_exponents; /* in place of multiplying the scales */
} block_form;

/* Sums of 16 bits take a byte as two nibbles, and so unsigned. */
FP4_INLINE bool bytes_have_offset(void)
{
    return form_of_dots() != DOT_SIGNED || !DOT_HAS_WIDE_SUMS;
}

/* The `index`-th four weights of each row in a K step, in the order of fp4_integer_position(). */
FP4_INLINE vint decode_four(panel_slice s, size_t k_step, size_t index, size_t vec,
                            nibble_tables tables, scale_kind kind)
{
    if (packed_bits(kind) == 8)
        return vi_xor(load_word(s, k_step * KR_FOURS + index, vec),
                      vb_splat(bytes_have_offset() ? INT8_MIN : 0));
    return look_up_nibbles(load_word(s, k_step * KR_FOURS / 2 + index / 2, vec), index % 2, tables,
                           on_second_grid(s, 2 * k_step + index / HALF_FOURS, vec, kind), kind);
}

FP4_INLINE vfloat block_scale(panel_slice s, size_t k_step, size_t half, size_t vec,
                              scale_decoder d, scale_kind kind)
{
    return read_scale(s, block_halves(kind) == 2 ? k_step : 2 * k_step + half, vec, d, kind);
}

/* The same rows, as if their span began at a later K step. */
FP4_INLINE fp4_integer_span from_k_step(fp4_integer_span x, size_t k_step)
{
    return (fp4_integer_span){
        (void *)(*x.values + k_step * FP4_KR), (void *)(*x.compensations + 2 * k_step),
        (void *)(*x.split_compensations + 2 * k_step), (void *)(*x.scales + 2 * k_step), x.terms};
}

/* One row's dot products over a block, while its weights come in fours. */
typedef struct block_dots {
    vdot low;
    vdot high; /* of the high nibbles, if bytes must be split */
} block_dots;

FP4_INLINE block_dots start_block(fp4_integer_span x, size_t half, block_form form)
{
    const vdot zero = dot_start(vi_splat(0));

    return (block_dots){form.has_bytes ? zero : start_dot(x, 0, half, form.block_halves), zero};
}

FP4_INLINE block_dots continue_block(block_dots dots, vint weights, const int8_t *x, size_t index,
                                     block_form form)
{
    const int8_t *half = x + index / HALF_FOURS * FP4_HALF_KR;

    if (!form.has_bytes || DOT_HAS_WIDE_SUMS)
        return (block_dots){dot_add_four(dots.low, weights, half, index % HALF_FOURS), dots.high};
    return (block_dots){
        dot_add_four(dots.low, vi_and(weights, vb_splat(0xF)), half, index % HALF_FOURS),
        dot_add_four(dots.high, vb_high_nibbles(weights), half, index % HALF_FOURS)};
}

FP4_INLINE vint finish_block(block_dots dots, fp4_integer_span x, size_t half, block_form form)
{
    vint total = dot_total(dots.low);

    if (form.has_bytes && !DOT_HAS_WIDE_SUMS)
        total = vi_add(total, vi_left(dot_total(dots.high), 4));
    if (!form.has_bytes || !bytes_have_offset())
        return total;

    const vint first = vi_load_splat(&x.compensations[0][half]);
    const vint compensation = form.block_halves == 2
                                  ? vi_add(first, vi_load_splat(&x.compensations[0][half + 1]))
                                  : first;
    return vi_add(total, vi_left(compensation, 3));
}

/*
 * The loop is bound by the multiply ports. If one scale is a power of two, adding exponents does as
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

FP4_INLINE vfloat add_block(vfloat sum, vint total, vfloat scale, float x_scale, block_form form)
{
    const vint exponents = vi_sub(vi_bits(scale), vi_splat(fp4_to_bits(1)));
    const vfloat both = form.adds_exponents
                            ? vf_from_bits(vi_add(exponents, vi_bits(vf_splat(x_scale))))
                            : vf_mul(scale, vf_splat(x_scale));

    return vf_fma(vf_from_int(total), both, sum);
}

/* For a GEMV, which keeps its accumulators in registers and decodes as it goes. */
FP4_INLINE void multiply_row(float *acc, panel_slice s, fp4_integer_span span, nibble_tables tables,
                             scale_decoder d, scale_kind kind)
{
    const block_form form = {block_halves(kind), packed_bits(kind) == 8, false};
    vfloat kept[NR_VECTORS];

    FP4_UNROLL
    for (size_t vec = 0; vec < NR_VECTORS; vec++)
        kept[vec] = vf_load(acc + vec * LANES);
    FP4_ROLLED
    for (size_t k_step = 0; 2 * k_step < s.halves; k_step++) {
        const fp4_integer_span x = from_k_step(span, k_step);

        prefetch_panel_codes(s, 2 * k_step, 2, packed_bits(kind));
        FP4_UNROLL
        for (size_t block = 0; block < 2 / form.block_halves; block++) {
            UNROLL_VECTORS
            for (size_t vec = 0; vec < NR_VECTORS; vec++) {
                block_dots dots = start_block(x, block, form);

                FP4_UNROLL
                for (size_t i = block * HALF_FOURS; i < (block + form.block_halves) * HALF_FOURS;
                     i++)
                    dots = continue_block(dots, decode_four(s, k_step, i, vec, tables, kind),
                                          *x.values, i, form);
                kept[vec] = add_block(kept[vec], finish_block(dots, x, block, form),
                                      block_scale(s, k_step, block, vec, d, kind),
                                      x.scales[0][block], form);
            }
        }
    }
    FP4_UNROLL
    for (size_t vec = 0; vec < NR_VECTORS; vec++)
        vf_store(acc + vec * LANES, kept[vec]);
}

/* Of each block of a K step, for one row. */
typedef vint block_totals[2][TILE_VECTORS];

#ifdef DOT_TAKES_TWO_ROWS
#define BLOCKS_MR ((size_t)2)

/* A single row is paired with itself. */
FP4_INLINE void take_totals(block_totals totals[2], const integer_weights *w, fp4_integer_span x,
                            size_t rows, block_form form)
{
    FOR_EACH_OUTPUT (block, vec, 2 / form.block_halves) {
        const size_t first = block * FP4_HALF_KR;
        const int8_t *const values[2] = {x.values[0] + first, x.values[rows - 1] + first};
        vint pair[2];

        dot_two_rows(pair, &w->values[block * HALF_FOURS][vec], TILE_VECTORS, values,
                     form.block_halves * FP4_HALF_KR);
        totals[0][block][vec] = pair[0];
        totals[1][block][vec] = pair[1];
    }
}
#else
#define BLOCKS_MR ((size_t)1)

/* Half K steps are summed apart even within one block, since short chains overlap better. */
FP4_INLINE void take_totals(block_totals totals[1], const integer_weights *w, fp4_integer_span x,
                            size_t rows, block_form form)
{
    const bool is_one_chain = form.has_bytes && !DOT_HAS_WIDE_SUMS && form.block_halves == 2;
    const block_form by_halves = {1, form.has_bytes, false};
    block_dots dots[2][TILE_VECTORS];

    (void)rows;
    FOR_EACH_OUTPUT (half, vec, 2)
        dots[half][vec] = start_block(x, half, by_halves);
    FOR_EACH_OUTPUT (i, vec, KR_FOURS) {
        block_dots *own = &dots[is_one_chain ? 0 : i / HALF_FOURS][vec];

        *own = continue_block(*own, w->values[i][vec], *x.values, i, form);
    }
    FOR_EACH_OUTPUT (block, vec, 2 / form.block_halves) {
        if (form.block_halves == 2 && !is_one_chain)
            dots[0][vec].low = dot_join(dots[0][vec].low, dots[1][vec].low);
        totals[0][block][vec] = finish_block(dots[block][vec], x, block, form);
    }
}
#endif

/* For `rows` rows of `x`, from its first. */
FP4_INLINE void add_k_step(float *acc, const integer_weights *w, fp4_integer_span x, size_t rows,
                           block_form form)
{
    block_totals totals[BLOCKS_MR];

    take_totals(totals, w, x, rows, form);
    FP4_UNROLL
    for (size_t row = 0; row < rows; row++) {
        FOR_EACH_OUTPUT (block, vec, 2 / form.block_halves) {
            float *sum = acc + row * FP4_NR + vec * LANES;

            vf_store(sum, add_block(vf_load(sum), totals[row][block][vec], w->scales[block][vec],
                                    x.scales[row][block], form));
        }
    }
}

/* From `row` on, for as long as the form holds. Returns the first row that is left. */
FP4_INLINE size_t add_k_step_to_rows(float *acc, const integer_weights *w, fp4_mc_block mc_block,
                                     size_t k_step, size_t row, block_form form)
{
    fp4_integer_span x = from_k_step(fp4_rows_after(fp4_integers_of(mc_block), row), k_step);
    /*
     * An MC block outgrows the first-level cache, so each K step prefetches a quarter of the next
     * span.
     */
    const size_t share = fp4_span_bytes(FP4_KR) / (FP4_SPAN / FP4_KR);
    uintptr_t next =
        (uintptr_t)mc_block.data + (FP4_SPAN / FP4_KR + k_step) * share * mc_block.rows;

    acc += row * FP4_NR;
    FP4_ROLLED
    for (; row + BLOCKS_MR <= mc_block.rows; row += BLOCKS_MR, next += BLOCKS_MR * share) {
        if (form.adds_exponents && !is_moderate(**x.scales))
            return row;
        prefetch(next);
        add_k_step(acc, w, x, BLOCKS_MR, form);
        acc += BLOCKS_MR * FP4_NR;
        x = fp4_rows_after(x, BLOCKS_MR);
    }
    if (BLOCKS_MR > 1 && row < mc_block.rows)
        add_k_step(acc, w, x, 1, form);
    return mc_block.rows;
}

FP4_INLINE void multiply_rows(float *acc, panel_slice s, fp4_mc_block x, nibble_tables tables,
                              scale_decoder d, scale_kind kind)
{
    const bool has_bytes = packed_bits(kind) == 8;
    const bool has_kr_blocks = block_halves(kind) == 2 && x.integer_block >= FP4_KR;

    FP4_ROLLED
    for (size_t k_step = 0; 2 * k_step < s.halves; k_step++) {
        integer_weights w;
        size_t row = 0;

        prefetch_codes(s, 2 * k_step, 2, packed_bits(kind));
        FOR_EACH_OUTPUT (i, vec, KR_FOURS)
            w.values[i][vec] = decode_four(s, k_step, i, vec, tables, kind);
        FOR_EACH_OUTPUT (half, vec, 2)
            w.scales[half][vec] = block_scale(s, k_step, half, vec, d, kind);
#ifdef DOT_TAKES_TWO_ROWS
        FOR_EACH_OUTPUT (i, vec, HALF_FOURS)
            dot_pair_weights(&w.values[2 * i][vec], &w.values[2 * i + 1][vec]);
#endif
        if (kind == SCALES_E8M0 && BLOCKS_MR == 1 && has_kr_blocks &&
            x.rows >= MIN_ROWS_TO_ADD_POWERS && are_moderate(w.scales[0][0]) &&
            are_moderate(w.scales[0][1]))
            row = add_k_step_to_rows(acc, &w, x, k_step, 0, (block_form){2, false, true});
        if (has_kr_blocks)
            add_k_step_to_rows(acc, &w, x, k_step, row, (block_form){2, has_bytes, false});
        else
            add_k_step_to_rows(acc, &w, x, k_step, row, (block_form){1, has_bytes, false});
    }
}

FP4_INLINE void multiply_blocks(fp4_accumulators *acc, const fp4_panel *weights, fp4_mc_block x,
                                scale_decoder decoder, scale_kind kind)
{
    const nibble_tables tables = dot_tables(weights->format);
    const bool is_gemv = x.rows == 1 && x.integer_block >= block_halves(kind) * FP4_HALF_KR;

    for (span_walk walk = first_span(weights, x); walk.panel.cols > 0; next_span(&walk)) {
        prefetch_scales(&walk);
        if (is_gemv) {
            multiply_row(*acc, slice_of(&walk, 0), fp4_integers_of(walk.x), tables, decoder, kind);
            continue;
        }
        FP4_ROLLED
        for (size_t tile = 0; tile < PANEL_TILES; tile++)
            multiply_rows(*acc + tile * TILE_LANES, slice_of(&walk, tile), walk.x, tables, decoder,
                          kind);
    }
}

fp4_gemm_kernel FP4_ISA_KERNEL(integer_blocks);

void FP4_ISA_KERNEL(integer_blocks)(fp4_accumulators *acc, const fp4_panel *weights, fp4_mc_block x)
{
    const scale_decoder decoder = scale_decoder_for(weights->format);

    SWITCH_ON_SCALES(decoder, multiply_blocks, acc, weights, x, decoder)
}

#endif
