/*
 * The micro-kernel of FP4_INTEGER_SPANS.
 *
 *     Weights       one panel from fp4_integer_packer, with an E8M0 scale for each 32 nibbles or a
 *                   minifloat one for each 16
 *     Activations   an MC block of int8, with a float scale for each span
 *     Output        float accumulators [MC][NR], which take one FMA for each span
 *     Tile          DECODING_MR, SHIFTED_MR or MULTIPLIED_MR rows by TILE_VECTORS vectors
 *     Parameters    a span_form
 *     Built on      the dot product of four bytes: vpdpbusd, vpmaddubsw, sdot or smmla
 *
 * The first tile decodes a span's weights while it waits for its own dot products, and keeps them
 * for the other tiles. The sum over a span is defined as exact, so each span may take whichever of
 * three ways fits:
 *
 *  - If its scales are powers of two within 3 binades, they are shifted into the weights' bytes.
 *  - Otherwise each becomes a multiplier of 13 bits, relative to the largest of its row.
 *  - A row with a scale too small for that is left to the reference.
 */
#ifndef FP4_KERNEL_GEMM_INTEGER_SPANS_H
#define FP4_KERNEL_GEMM_INTEGER_SPANS_H

#include "base/bytes.h"
#include "kernel/gemm/span_tile.h"

/* 128 products of 12 by 127, each by a multiplier under 2^13, fit an int32. */
#define MULTIPLIER_BINADES 12
#define SHIFT_BINADES      3

/* Shifting costs as much as this many rows save by it. */
#define MIN_ROWS_TO_SHIFT 7

#define SPAN_WORDS (FP4_SPAN / 8)

/* A scale's exponent. Subnormal codes count in the same unit as the least normal ones. */
FP4_INLINE uint8_t exponent_of(uint8_t code, bool is_e8m0)
{
    const uint8_t field = code >> SCALE_MANTISSA_BITS;

    return is_e8m0 ? code : field > 1 ? field : 1;
}

/* How many binades below the largest a scale may lie, and still be a whole multiplier. */
FP4_INLINE unsigned multiplier_reach(bool is_e8m0)
{
    return MULTIPLIER_BINADES - (is_e8m0 ? 0 : SCALE_MANTISSA_BITS);
}

FP4_INLINE size_t count_blocks(panel_slice s, bool is_e8m0)
{
    return is_e8m0 ? s.halves / 2 : s.halves;
}

/* For each row of a panel: the exponent of its largest scale in a span. */
typedef struct scale_range {
    vint tops[NR_VECTORS];
    vint spread; /* the most binades between the scales of a row, among those in each lane */
    vint least;  /* the least code, likewise */
} scale_range;

FP4_INLINE vint exponents_of(vint codes, bool is_e8m0)
{
    return is_e8m0 ? codes : vi_max(vi_right(codes, SCALE_MANTISSA_BITS), vi_splat(1));
}

FP4_INLINE scale_range find_range(panel_slice s, bool is_e8m0)
{
    uint8_t largest[FP4_NR + sizeof(vint)];
    uint8_t least[FP4_NR + sizeof(vint)];
    scale_range range = {.spread = vi_splat(0), .least = vi_splat(UINT8_MAX)};

    /* Bytes have only a signed maximum, so these two masks put them in rising or falling order. */
    FP4_UNROLL
    for (size_t row = 0; row < FP4_NR; row += sizeof(vint)) {
        vint rising = vb_splat(INT8_MIN);
        vint falling = vb_splat(INT8_MIN);

        FP4_ROLLED
        for (size_t block = 0; block < count_blocks(s, is_e8m0); block++) {
            const vint codes = vb_load_at_most_32(s.scales + block * FP4_NR + row);

            rising = vb_max(rising, vi_xor(codes, vb_splat(INT8_MIN)));
            falling = vb_max(falling, vi_xor(codes, vb_splat(INT8_MAX)));
        }
        vi_store(largest + row, vi_xor(rising, vb_splat(INT8_MIN)));
        vi_store(least + row, vi_xor(falling, vb_splat(INT8_MAX)));
    }
    FP4_UNROLL
    for (size_t vec = 0; vec < NR_VECTORS; vec++) {
        const vint code = vi_load_bytes(least + vec * LANES);
        const vint bottom = exponents_of(code, is_e8m0);

        range.least = vi_min(range.least, code);
        range.tops[vec] = exponents_of(vi_load_bytes(largest + vec * LANES), is_e8m0);
        range.spread = vi_max(range.spread, vi_sub(range.tops[vec], bottom));
    }
    return range;
}

FP4_INLINE bool lies_within(const scale_range *range, uint32_t binades)
{
    return !vi_any(vi_greater(range->spread, vi_splat(binades)));
}

FP4_INLINE void make_bases(span_bases *out, const scale_range *range, scale_decoder d, bool is_e8m0,
                           bool shifts)
{
    const float unit = d.units[0] / (float)(1U << (shifts ? SHIFT_BINADES : MULTIPLIER_BINADES));

    FP4_UNROLL
    for (size_t lane = 0; lane < FP4_NR; lane += LANES) {
        const vint top = range->tops[lane / LANES];
        const vint fields = vi_left(top, FP4_F32_MANTISSA_BITS);
        const vfloat power =
            is_e8m0 ? e8m0_value(fields) : vf_from_bits(vi_add(fields, vi_splat(d.rebias)));

        vi_store(out->bases + lane,
                 shifts
                     ? top
                     : vi_sub(vi_splat(FLOAT_EXPONENT(FP4_F32_BIAS + MULTIPLIER_BINADES)), fields));
        vf_store(out->units + lane, vf_mul(power, vf_splat(unit)));
    }
}

/* Whether a row has a block whose multiplier is not whole, and matters. Zeros often lie far. */
FP4_INLINE bool has_far_block(panel_slice s, size_t row, uint32_t top, bool is_e8m0)
{
    const size_t words = is_e8m0 ? 4 : 2;
    uint32_t codes = 0;

    for (size_t block = 0; block < count_blocks(s, is_e8m0); block++) {
        const uint8_t scale = s.scales[block * FP4_NR + row];

        if (exponent_of(scale, is_e8m0) + multiplier_reach(is_e8m0) >= top || (!is_e8m0 && !scale))
            continue;
        for (size_t word = block * words; word < (block + 1) * words; word++)
            codes |= fp4_load_le32(s.codes + word * WORD_LINE + row * FP4_UNIT_WORD);
    }
    return codes != 0;
}

/* Adds such rows by the reference. With `rest` for their codes, tiles then add -0 to them. */
FP4_NOINLINE void add_far_rows(fp4_accumulators *acc, uint8_t rest[SPAN_WORDS * WORD_LINE],
                               span_bases *bases, const span_walk *walk, const uint32_t *tops,
                               bool is_e8m0)
{
    const panel_slice s = slice_of(walk, 0);

    memcpy(rest, s.codes, 2 * s.halves * WORD_LINE);
    for (size_t row = 0; row < FP4_NR; row++) {
        if (!has_far_block(s, row, tops[row], is_e8m0))
            continue;
        fp4_scalar_add_span(acc, &walk->panel, row, walk->x);
        for (size_t word = 0; word < SPAN_WORDS; word++)
            memset(rest + word * WORD_LINE + row * FP4_UNIT_WORD, 0, FP4_UNIT_WORD);
        bases->units[row] = -0.0F;
    }
}

/* The rows of the tile that decodes. It leaves none alone, since a tile of one row is slow. */
FP4_INLINE size_t decoding_rows(size_t rows)
{
    if (rows == DECODING_MR + 1 && DECODING_MR > 2)
        return DECODING_MR - 1;
    return fp4_min_size(rows, DECODING_MR);
}

/* How the rows after those are cut into tiles. */
FP4_INLINE tiling later_tiling(size_t rows, size_t most)
{
    return rows > DECODING_MR ? tiling_for(rows - decoding_rows(rows), most) : (tiling){0};
}

FP4_INLINE void later_tiles_as(float *acc, decoded_span *decoded, const span_bases *bases,
                               panel_slice s, fp4_mc_block mc_block, tiling t, span_form form)
{
    const tile_weights w = {decoded, bases, .packed = s};
    size_t row = decoding_rows(mc_block.rows);

    FP4_ROLLED
    for (size_t extra = t.taller > 0, count = extra ? t.taller : t.tiles; row < mc_block.rows;
         extra = 0, count = t.tiles - t.taller) {
        span_tiles(acc + row * FP4_NR, &w, fp4_rows_after(fp4_integers_of(mc_block), row), count,
                   t.mr + extra, form);
        row += count * (t.mr + extra);
    }
}

/* Apart from the tile that decodes, so that neither takes the other's registers. */
FP4_NOINLINE void later_tiles(float *acc, const tile_weights *w, const fp4_mc_block *x,
                              const tiling *t, bool is_e8m0, bool shifts)
{
    if (DOT_HAS_WIDE_SUMS && shifts)
        later_tiles_as(acc, w->decoded, w->bases, w->packed, *x, *t,
                       (span_form){true, .shifts = true});
    else if (is_e8m0)
        later_tiles_as(acc, w->decoded, w->bases, w->packed, *x, *t, (span_form){.is_e8m0 = true});
    else
        later_tiles_as(acc, w->decoded, w->bases, w->packed, *x, *t, (span_form){0});
}

FP4_INLINE void sum_span(fp4_accumulators *acc, tile_weights w, const span_walk *walk,
                         const uint8_t *codes, const tiling *later, span_form form)
{
    const fp4_mc_block x = walk->x;

    FP4_ROLLED
    for (size_t tile = 0; tile < PANEL_TILES; tile++) {
        w.packed = slice_of(walk, tile);
        w.packed.codes = codes;
        span_tiles(*acc + w.packed.lane, &w, fp4_integers_of(x), 1, decoding_rows(x.rows), form);
        if (later->tiles > 0) {
            const tile_weights kept = {w.decoded, w.bases, .packed = w.packed};
            const fp4_mc_block mc_block = x;

            later_tiles(*acc + w.packed.lane, &kept, &mc_block, later, form.is_e8m0, form.shifts);
        }
    }
}

FP4_INLINE void sum_span_of_row(float *acc, tile_weights w, const span_walk *walk,
                                const uint8_t *codes, const scale_range *range, bool is_e8m0)
{
    const fp4_integer_span x = fp4_integers_of(walk->x);

    w.packed = slice_of(walk, 0);
    w.packed.codes = codes;
    if (is_e8m0 || !vi_any(vi_greater(vi_splat(1U << SCALE_MANTISSA_BITS), range->least)))
        span_gemv(acc, &w, x, (span_form){is_e8m0, .lacks_subnormals = true});
    else
        span_gemv(acc, &w, x, (span_form){0});
}

FP4_INLINE void multiply_spans(fp4_accumulators *acc, const fp4_panel *weights, fp4_mc_block x,
                               bool is_e8m0)
{
    const scale_decoder decoder = scale_decoder_for(weights->format);
    /* These go as far left as a byte allows, so that shifting them right loses nothing. */
    const vint to_shift =
        vi_left(integer_tables(weights->format, FP4_WEIGHT_OFFSET).of_grid[0], SHIFT_BINADES);
    const bool may_shift = DOT_HAS_WIDE_SUMS && is_e8m0 && x.rows >= MIN_ROWS_TO_SHIFT;
    const tiling shifted_tiles = later_tiling(x.rows, SHIFTED_MR);
    const tiling multiplied_tiles = later_tiling(x.rows, MULTIPLIED_MR);
    _Alignas(FP4_CACHE_LINE) uint8_t rest[SPAN_WORDS * WORD_LINE];
    decoded_span decoded;
    span_bases bases;
    const tile_weights multiplied = {&decoded, &bases, .tables = dot_tables(weights->format)};
    /* NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): only wide sums can shift */
    const tile_weights shifted = {&decoded, &bases, .tables.of_grid = {to_shift}};

    for (span_walk walk = first_span(weights, x); walk.panel.cols > 0; next_span(&walk)) {
        const uint8_t *codes = walk.panel.codes;
        const scale_range range = find_range(slice_of(&walk, 0), is_e8m0);

        prefetch_scales(&walk);
        if (may_shift && lies_within(&range, SHIFT_BINADES)) {
            make_bases(&bases, &range, decoder, true, true);
            sum_span(acc, shifted, &walk, codes, &shifted_tiles,
                     (span_form){true, true, .decodes = true});
            continue;
        }
        make_bases(&bases, &range, decoder, is_e8m0, false);
        if (!lies_within(&range, multiplier_reach(is_e8m0))) {
            const span_walk here = walk; /* so that the loop's own can stay in registers */
            uint32_t tops[FP4_NR];

            FP4_UNROLL
            for (size_t vec = 0; vec < NR_VECTORS; vec++)
                vi_store(tops + vec * LANES, range.tops[vec]);
            add_far_rows(acc, rest, &bases, &here, tops, is_e8m0);
            codes = rest;
        }
        if (x.rows == 1)
            sum_span_of_row(*acc, multiplied, &walk, codes, &range, is_e8m0);
        else
            sum_span(acc, multiplied, &walk, codes, &multiplied_tiles,
                     (span_form){is_e8m0, .decodes = true});
    }
}

fp4_gemm_kernel FP4_ISA_KERNEL(integer_spans);

void FP4_ISA_KERNEL(integer_spans)(fp4_accumulators *acc, const fp4_panel *weights, fp4_mc_block x)
{
    if (weights->format->scale_type->has_no_zero)
        multiply_spans(acc, weights, x, true);
    else
        multiply_spans(acc, weights, x, false);
}

#endif
