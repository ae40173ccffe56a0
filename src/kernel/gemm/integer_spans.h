/*
 * The micro-kernel of FP4_INTEGER_SPANS. It takes weights from fp4_integer_packer, under E8M0
 * scales for each 32 values or minifloat ones for each 16, and activations with one scale for each
 * span.
 *
 * The sum over a span is defined as exact, so each span may take whichever of three ways fits:
 *
 *  - If its scales are powers of two within 3 binades, they are shifted into the weights' bytes.
 *  - Otherwise each becomes a multiplier of 13 bits, relative to the largest of its row.
 *  - A row with a scale too small for that is left to the reference.
 */
#ifndef FP4_KERNEL_GEMM_INTEGER_SPANS_H
#define FP4_KERNEL_GEMM_INTEGER_SPANS_H

#include "kernel/gemm/integer_tile.h"

/* 128 products of 12 by 127, each by a multiplier under 2^13, fit an int32. */
#define MULTIPLIER_BINADES 12
#define SHIFT_BINADES      3

/* Shifting costs as much as this many rows save by it. */
#define MIN_ROWS_TO_SHIFT 6

/* The exponents of a row's largest scale in a span, and the fields of its least. */
typedef struct scale_range {
    vint top[TILE_STRIPS];
    vint least[TILE_STRIPS];
} scale_range;

FP4_INLINE size_t block_of(bool is_e8m0)
{
    return is_e8m0 ? FP4_STEP : FP4_HALF_STEP;
}

FP4_INLINE vint load_fields(strips s, size_t index, size_t strip, bool is_e8m0)
{
    return scale_fields(vi_load_bytes(scales_at(s, index, strip, 1)), is_e8m0);
}

/* Subnormal codes count in the same unit as the least normal ones. */
FP4_INLINE vint at_least_normal(vint fields, bool is_e8m0)
{
    return is_e8m0 ? fields : vi_max(fields, vi_splat(FLOAT_EXPONENT(1)));
}

/* Leaves each block's fields among the scales' values. */
FP4_INLINE scale_range read_range(span_scales *out, strips s, bool is_e8m0)
{
    scale_range range;

    FP4_UNROLL
    for (size_t strip = 0; strip < TILE_STRIPS; strip++) {
        range.top[strip] = at_least_normal(vi_splat(0), is_e8m0);
        range.least[strip] = vi_splat(INT32_MAX);
    }
    FP4_ROLLED
    for (size_t index = 0; index < s.cols / block_of(is_e8m0); index++) {
        FP4_UNROLL
        for (size_t strip = 0; strip < TILE_STRIPS; strip++) {
            const vint fields = load_fields(s, index, strip, is_e8m0);

            out->values[index * (block_of(is_e8m0) / FP4_HALF_STEP)][strip] = fields;
            range.top[strip] = vi_max(range.top[strip], fields);
            range.least[strip] = vi_min(range.least[strip], fields);
        }
    }
    FP4_UNROLL
    for (size_t strip = 0; strip < TILE_STRIPS; strip++)
        range.top[strip] = vi_and(range.top[strip], vi_splat(FP4_F32_INF));
    return range;
}

/* A mask of the lanes where `fields` lie more than some binades below `top`. */
FP4_INLINE vint lies_below(vint fields, vint top, uint32_t binades, bool is_e8m0)
{
    return vi_greater(vi_sub(top, vi_splat(FLOAT_EXPONENT(binades))),
                      at_least_normal(fields, is_e8m0));
}

FP4_INLINE bool spans_at_most(scale_range range, uint32_t binades, bool is_e8m0)
{
    return !vi_any(vi_or(lies_below(range.least[0], range.top[0], binades, is_e8m0),
                         lies_below(range.least[1], range.top[1], binades, is_e8m0)));
}

/* How far below the top a scale may lie, and still be a whole multiplier. */
FP4_INLINE uint32_t multiplier_reach(bool is_e8m0)
{
    return MULTIPLIER_BINADES - (is_e8m0 ? 0 : SCALE_MANTISSA_BITS);
}

/* The worth of the integer 1, some binades below the top. */
FP4_INLINE vfloat unit_below(vint top, uint32_t binades, scale_decoder d, bool is_e8m0)
{
    const vfloat largest =
        is_e8m0 ? e8m0_value(top) : vf_from_bits(vi_add(top, vi_splat(d.rebias)));

    return vf_mul(largest, vf_splat(d.units[0] / (float)(1U << binades)));
}

FP4_INLINE void make_shifts(span_scales *scales, size_t cols, scale_range range, scale_decoder d)
{
    FP4_UNROLL
    for (size_t strip = 0; strip < TILE_STRIPS; strip++)
        scales->units[strip] = unit_below(range.top[strip], SHIFT_BINADES, d, true);
    for (size_t half = 0; half < cols / FP4_HALF_STEP; half += 2) {
        FP4_UNROLL
        for (size_t strip = 0; strip < TILE_STRIPS; strip++)
            scales->values[half][strip] = vi_right(
                vi_sub(range.top[strip], scales->values[half][strip]), FP4_F32_MANTISSA_BITS);
    }
}

FP4_INLINE void make_multipliers(span_scales *scales, size_t cols, scale_range range,
                                 scale_decoder d, bool is_e8m0)
{
    const size_t block = block_of(is_e8m0);
    vint rebias[TILE_STRIPS];

    FP4_UNROLL
    for (size_t strip = 0; strip < TILE_STRIPS; strip++) {
        scales->units[strip] = unit_below(range.top[strip], MULTIPLIER_BINADES, d, is_e8m0);
        rebias[strip] =
            vi_sub(vi_splat(FLOAT_EXPONENT(FP4_F32_BIAS + MULTIPLIER_BINADES)), range.top[strip]);
    }
    FP4_ROLLED
    for (size_t index = 0; index < cols / block; index++) {
        FP4_UNROLL
        for (size_t strip = 0; strip < TILE_STRIPS; strip++) {
            const vint fields = scales->values[index * (block / FP4_HALF_STEP)][strip];

            put_scale(scales->values, index, block, strip,
                      dot_multiplier(rebiased(fields, rebias[strip], is_e8m0)));
        }
    }
}

/* The lanes where a block's multiplier is not whole, and matters. Blocks of zeros often lie far. */
FP4_INLINE vint find_inexact_lanes(strips s, size_t strip, vint top, bool is_e8m0)
{
    const nibble_tables tables = integer_tables(s.format, 0);
    const size_t words = block_of(is_e8m0) / 8;
    vint inexact = vi_splat(0);

    for (size_t index = 0; index < s.cols / block_of(is_e8m0); index++) {
        const vint fields = load_fields(s, index, strip, is_e8m0);
        vint weights = vi_splat(0);

        for (size_t i = 0; i < 2 * words; i++)
            weights = vi_or(weights, look_up_nibbles(load_word(s, index * words + i / 2, strip),
                                                     i % 2, tables, vi_splat(0), CODES_NIBBLES));
        inexact =
            vi_or(inexact, vi_and_not(lies_below(fields, top, multiplier_reach(is_e8m0), is_e8m0),
                                      vi_equal(weights, vi_splat(0))));
    }
    return inexact;
}

/* Afterwards the tiles add -0 in those lanes, which changes no sum. */
FP4_SHARED void add_inexact_lanes(fp4_sums *sums, span_scales *scales, const span_walk *walk,
                                  size_t tile, const scale_range *range, bool is_e8m0)
{
    const strips s = strips_of(walk, tile);

    for (size_t strip = 0; strip < TILE_STRIPS; strip++) {
        const vint inexact = find_inexact_lanes(s, strip, range->top[strip], is_e8m0);
        int32_t lanes[LANES];

        vi_store(lanes, inexact);
        for (size_t lane = 0; lane < LANES; lane++)
            if (lanes[lane])
                fp4_scalar_add_span(sums, &walk->panel, s.lane + strip * LANES + lane, walk->x);
        for (size_t half = 0; half < s.cols / FP4_HALF_STEP; half++)
            scales->values[half][strip] = vi_and_not(scales->values[half][strip], inexact);
        scales->units[strip] = vf_select(inexact, vf_splat(-0.0F), scales->units[strip]);
    }
}

FP4_INLINE tile_form span_form(summing sum, bool is_e8m0, bool decodes)
{
    const bool takes_steps = sum == SUM_SHIFTED || (is_e8m0 && DOT_MULTIPLIED_VALUES == FP4_STEP);

    return (tile_form){sum, takes_steps ? 2 : 1, CODES_NIBBLES, decodes};
}

FP4_SHARED void later_spans(float *sums, integer_strips *w, size_t cols, fp4_batch x, summing sum,
                            bool is_e8m0)
{
    if (DOT_HAS_WIDE_SUMS && sum == SUM_SHIFTED)
        later_tiles(sums, w, cols, x, span_form(SUM_SHIFTED, true, false));
    else if (is_e8m0 && DOT_MULTIPLIED_VALUES == FP4_STEP)
        later_tiles(sums, w, cols, x, span_form(SUM_MULTIPLIED, true, false));
    else
        later_tiles(sums, w, cols, x, span_form(SUM_MULTIPLIED, false, false));
}

FP4_INLINE void sum_span(float *sums, const tile_weights *w, summing sum, bool is_e8m0)
{
    const fp4_batch x = w->walk->x;

    integer_tile(sums, w, fp4_integers_of(x), decoding_rows(x.rows), span_form(sum, is_e8m0, true));
    if (x.rows > DECODING_TILE_ROWS)
        later_spans(sums, w->decoded, w->packed.cols, x, sum, is_e8m0);
}

FP4_INLINE void multiply_spans(fp4_sums *sums, const fp4_panel *weights, fp4_batch x, bool is_e8m0)
{
    const scale_decoder decoder = scale_decoder_for(weights->format);
    const nibble_tables tables = dot_tables(weights->format);
    /* These go as far left as a byte allows, so that shifting them right loses nothing. */
    const nibble_tables to_shift = {
        {vi_left(integer_tables(weights->format, FP4_WEIGHT_OFFSET).of_grid[0], SHIFT_BINADES)}};
    const bool may_shift = DOT_HAS_WIDE_SUMS && is_e8m0 && x.rows >= MIN_ROWS_TO_SHIFT;
    integer_strips decoded;

    for (span_walk walk = first_span(weights, x); walk.panel.cols > 0; next_span(&walk)) {
        prefetch_scales(&walk);
        FP4_ROLLED
        for (size_t tile = 0; tile < PANEL_TILES; tile++) {
            tile_weights w = {&decoded, strips_of(&walk, tile), tables, &walk};
            const size_t cols = w.packed.cols;
            const scale_range range = read_range(&decoded.scales, w.packed, is_e8m0);
            float *out = *sums + tile * TILE_LANES;

            if (may_shift && spans_at_most(range, SHIFT_BINADES, true)) {
                w.tables = to_shift;
                make_shifts(&decoded.scales, cols, range, decoder);
                sum_span(out, &w, SUM_SHIFTED, true);
                continue;
            }

            make_multipliers(&decoded.scales, cols, range, decoder, is_e8m0);
            if (!spans_at_most(range, multiplier_reach(is_e8m0), is_e8m0)) {
                /* Copies, so that the loop's own can stay in registers. */
                const span_walk here = walk;
                const scale_range far = range;

                add_inexact_lanes(sums, &decoded.scales, &here, tile, &far, is_e8m0);
            }
            sum_span(out, &w, SUM_MULTIPLIED, is_e8m0);
        }
    }
}

fp4_gemm_kernel FP4_ISA_KERNEL(integer_spans);

void FP4_ISA_KERNEL(integer_spans)(fp4_sums *sums, const fp4_panel *weights, fp4_batch x)
{
    if (weights->format->scale_type->has_no_zero)
        multiply_spans(sums, weights, x, true);
    else
        multiply_spans(sums, weights, x, false);
}

#endif
