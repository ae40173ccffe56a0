/*
 * The register tile of integer_spans.h, which describes its operands. It sums one span of 4-bit
 * weights by MR rows of activations, exactly, in 32-bit integers.
 */
#ifndef FP4_KERNEL_GEMM_SPAN_TILE_H
#define FP4_KERNEL_GEMM_SPAN_TILE_H

#include "kernel/gemm/integer_codes.h"

/* Taller tiles are slower, since the CPU cannot overlap their longer epilogues with the next. */
#define SHIFTED_MR ((size_t)6)
/* With few registers the totals wait in memory, and then a taller tile shares more of its loads. */
#define MULTIPLIED_MR ((size_t)(DOT_HAS_WIDE_SUMS ? REGISTERS / 16 + 2 : 6 / DOT_REGISTERS))
#define DECODING_MR   ((size_t)(REGISTERS < 32 ? 3 : 4 / DOT_REGISTERS))

/* All of these are constants. */
typedef struct span_form {
    bool is_e8m0;
    /*
     * The scales are shifted into the weights, which makes one long dot product. Otherwise each
     * block's is multiplied by its scale as an integer.
     */
    bool shifts;
    /* The tile decodes the weights as it goes, and keeps them for the others. */
    bool decodes;
    bool lacks_subnormals; /* among its scales, which saves a GEMV some work */
} span_form;

/* What a panel's scales in one span are relative to, for each row. */
typedef struct span_bases {
    /* The largest E8M0 code, for shifts; or the `rebias` that makes a scale a multiplier. */
    _Alignas(FP4_CACHE_LINE) uint32_t bases[FP4_NR];
    float units[FP4_NR]; /* what 1 in a total is worth */
} span_bases;

typedef struct decoded_span {
    vint values[FP4_SPAN / 4][TILE_VECTORS]; /* as dot_add() takes them */
    vint multipliers[FP4_SPAN_HALVES][TILE_VECTORS];
} decoded_span;

typedef struct tile_weights {
    decoded_span *decoded;
    const span_bases *bases;
    panel_slice packed;
    nibble_tables tables;
} tile_weights;

typedef vdot tile_dots[SHIFTED_MR][TILE_VECTORS];
typedef vint tile_totals[SHIFTED_MR][TILE_VECTORS];

/* The half K steps that a tile takes at a time. */
FP4_INLINE size_t halves_at_once(span_form form)
{
    return form.is_e8m0 ? 2 : 1;
}

/* A block's shift to the right, or its multiplier. */
FP4_INLINE vint relative_scale(const tile_weights *w, size_t block, size_t vec, span_form form)
{
    const vint codes = vi_load_bytes(scales_at(w->packed, block, vec, 1));
    const vint base = vi_load(w->bases->bases + w->packed.lane + vec * LANES);

    if (form.shifts)
        return vi_sub(base, codes);
    return dot_multiplier(
        rebiased(scale_fields(codes, form.is_e8m0), base, form.is_e8m0 || form.lacks_subnormals));
}

/* The eight weights of each row that one word holds, in the order of fp4_integer_position(). */
FP4_INLINE void decode_word(vint fours[2], const tile_weights *w, size_t word, size_t vec,
                            vint shift, span_form form)
{
    /* The tables' offset of 128 is shifted along with the weights, and must be put right. */
    const vint excess = vb_sub(vi_right_each(vb_splat(INT8_MIN), shift),
                               vb_splat(form_of_dots() == DOT_SIGNED ? 0 : INT8_MIN));

    FP4_UNROLL
    for (size_t i = 0; i < 2; i++) {
        fours[i] = look_up_nibbles(load_word(w->packed, word, vec), i, w->tables, vi_splat(0),
                                   SCALES_E8M0);
        if (form.shifts)
            fours[i] = vb_sub(vi_right_each(fours[i], shift), excess);
    }
}

FP4_INLINE void keep_word(vint (*dst)[TILE_VECTORS], size_t vec, const vint fours[2])
{
    vint kept[2] = {fours[0], fours[1]};

#ifdef DOT_TAKES_TWO_ROWS
    dot_pair_weights(&kept[0], &kept[1]);
#endif
    dst[0][vec] = kept[0];
    dst[1][vec] = kept[1];
}

#ifdef DOT_TAKES_TWO_ROWS
/* An odd row is paired with itself. */
FP4_INLINE void continue_pairs(tile_dots dots, const decoded_span *w, fp4_integer_span x,
                               size_t rows, size_t half, size_t halves)
{
    FOR_EACH_OUTPUT (pair, vec, (rows + 1) / 2) {
        const size_t row = 2 * pair;
        const int8_t *const values[2] = {x.values[row] + half * FP4_HALF_KR,
                                         x.values[fp4_min_size(row + 1, rows - 1)] +
                                             half * FP4_HALF_KR};
        vint totals[2];

        dot_two_rows(totals, &w->values[half * HALF_FOURS][vec], TILE_VECTORS, values,
                     halves * FP4_HALF_KR);
        dots[row][vec] = dot_join(dots[row][vec], totals[0]);
        if (row + 1 < rows)
            dots[row + 1][vec] = dot_join(dots[row + 1][vec], totals[1]);
    }
}
#endif

/* Adds the products of some half K steps. */
FP4_INLINE void continue_dots(tile_dots dots, const tile_weights *w,
                              const vint shifts[TILE_VECTORS], fp4_integer_span x, size_t rows,
                              size_t half, size_t halves, span_form form)
{
    vint(*decoded)[TILE_VECTORS] = w->decoded->values + half * HALF_FOURS;
    vint fours[TILE_VECTORS][2];

#ifdef DOT_TAKES_TWO_ROWS
    if (!form.decodes) {
        continue_pairs(dots, w->decoded, x, rows, half, halves);
        return;
    }
#endif
    FP4_UNROLL
    for (size_t i = 0; i < halves * HALF_FOURS; i++) {
        FP4_UNROLL
        for (size_t vec = 0; vec < TILE_VECTORS; vec++) {
            if (!form.decodes)
                fours[vec][i % 2] = decoded[i][vec];
            else if (i % 2 == 0)
                decode_word(fours[vec], w, 2 * half + i / 2, vec, shifts[vec], form);
            if (form.decodes && i % 2 == 0)
                keep_word(decoded + i, vec, fours[vec]);
        }
        FOR_EACH_OUTPUT (row, vec, rows)
            dots[row][vec] = dot_add_four(dots[row][vec], fours[vec][i % 2],
                                          x.values[row] + (half + i / 4) * FP4_HALF_KR, i % 4);
    }
}

/*
 * A tile that decodes prefetches weights. Any other prefetches the next tile's activations, since
 * an MC block outgrows the first-level cache.
 */
FP4_INLINE void prefetch_block(const tile_weights *w, fp4_integer_span x, size_t rows, size_t block,
                               span_form form)
{
    const size_t halves = halves_at_once(form);
    const size_t ahead = form.decodes ? 0 : rows * halves * FP4_HALF_KR;

    if (form.decodes)
        prefetch_codes(w->packed, block * halves, halves, 4);
    FP4_UNROLL
    for (size_t at = 0; at < ahead; at += FP4_CACHE_LINE)
        prefetch((uintptr_t)(x.values + rows) + block * ahead + at);
}

FP4_INLINE vint multiplier_of(const tile_weights *w, size_t block, size_t vec, span_form form)
{
    vint *kept = &w->decoded->multipliers[block][vec];

    if (form.decodes)
        *kept = relative_scale(w, block, vec, form);
    return *kept;
}

/* Activations beyond the weights' columns are zeros, so the span's start holds for any length. */
FP4_INLINE void sum_shifted(tile_totals totals, const tile_weights *w, fp4_integer_span x,
                            size_t rows, span_form form)
{
    tile_dots dots;

    FOR_EACH_OUTPUT (row, vec, rows)
        dots[row][vec] = dot_start(
            form_of_dots() == DOT_SIGNED ? vi_splat(0) : vi_load_splat(&x.terms[row].compensation));
    FP4_ROLLED
    for (size_t block = 0; 2 * block < w->packed.halves; block++) {
        const vint shifts[TILE_VECTORS] = {relative_scale(w, block, 0, form),
                                           relative_scale(w, block, 1, form)};

        prefetch_block(w, x, rows, block, form);
        continue_dots(dots, w, shifts, x, rows, 2 * block, 2, form);
    }
    FOR_EACH_OUTPUT (row, vec, rows)
        totals[row][vec] = dot_total(dots[row][vec]);
}

FP4_INLINE void sum_multiplied(tile_totals totals, const tile_weights *w, fp4_integer_span x,
                               size_t rows, span_form form)
{
    const size_t block_size = halves_at_once(form);
    const size_t halves = fp4_min_size(block_size, DOT_MULTIPLIED_VALUES / FP4_HALF_KR);

    FOR_EACH_OUTPUT (row, vec, rows)
        totals[row][vec] = vi_splat(0);
    FP4_ROLLED
    for (size_t block = 0; block * block_size < w->packed.halves; block++) {
        vint multipliers[TILE_VECTORS] = {vi_splat(0), vi_splat(0)};

        prefetch_block(w, x, rows, block, form);
        FP4_UNROLL
        for (size_t part = 0; part < block_size; part += halves) {
            const size_t half = block * block_size + part;
            tile_dots dots;

            FOR_EACH_OUTPUT (row, vec, rows)
                dots[row][vec] = start_dot(x, row, half, halves);
            continue_dots(dots, w, multipliers, x, rows, half, halves, form);
            if (part == 0) {
                multipliers[0] = multiplier_of(w, block, 0, form);
                multipliers[1] = multiplier_of(w, block, 1, form);
            }
            FOR_EACH_OUTPUT (row, vec, rows)
                totals[row][vec] =
                    dot_add_multiple(totals[row][vec], dots[row][vec], multipliers[vec]);
        }
    }
}

/* A unit is a power of two, so converting is the only rounding that the exact sum goes through. */
FP4_INLINE void add_total(float *sum, vint total, vfloat unit, vfloat x_scale)
{
    vf_store(sum, vf_fma(vf_mul(vf_from_int(total), unit), x_scale, vf_load(sum)));
}

FP4_INLINE void tile_of_mr(float *acc, const tile_weights *w, fp4_integer_span x, size_t rows,
                           span_form form)
{
    tile_totals totals;

    if (form.shifts)
        sum_shifted(totals, w, x, rows, form);
    else
        sum_multiplied(totals, w, x, rows, form);

    const float *lanes = w->bases->units + w->packed.lane;
    const vfloat units[TILE_VECTORS] = {vf_load(lanes), vf_load(lanes + LANES)};
    FP4_UNROLL
    for (size_t row = 0; row < rows; row++, acc += FP4_NR) {
        const vfloat x_scale = vf_splat(x.terms[row].scale);

        FP4_UNROLL
        for (size_t vec = 0; vec < TILE_VECTORS; vec++)
            add_total(acc + vec * LANES, totals[row][vec], units[vec], x_scale);
    }
}

/* A GEMV takes all of a panel's vectors, which then share each activation. */
FP4_INLINE void span_gemv(float *acc, const tile_weights *w, fp4_integer_span x, span_form form)
{
    const size_t block_size = halves_at_once(form);
    const size_t halves = fp4_min_size(block_size, DOT_MULTIPLIED_VALUES / FP4_HALF_KR);
    vint totals[NR_VECTORS];

    FP4_UNROLL
    for (size_t vec = 0; vec < NR_VECTORS; vec++)
        totals[vec] = vi_splat(0);
    FP4_ROLLED
    for (size_t block = 0; block * block_size < w->packed.halves; block++) {
        prefetch_panel_codes(w->packed, block * block_size, block_size, 4);
        UNROLL_VECTORS
        for (size_t at = 0; at < NR_VECTORS * block_size; at += halves) {
            const size_t vec = at / block_size;
            const size_t half = block * block_size + at % block_size;
            vdot dot = start_dot(x, 0, half, halves);
            vint fours[2];

            FP4_UNROLL
            for (size_t i = 0; i < halves * HALF_FOURS; i++) {
                if (i % 2 == 0)
                    decode_word(fours, w, 2 * half + i / 2, vec, vi_splat(0), form);
                dot = dot_add_four(dot, fours[i % 2], *x.values + (half + i / 4) * FP4_HALF_KR,
                                   i % 4);
            }
            totals[vec] = dot_add_multiple(totals[vec], dot, relative_scale(w, block, vec, form));
        }
    }
    FP4_UNROLL
    for (size_t vec = 0; vec < NR_VECTORS; vec++)
        add_total(acc + vec * LANES, totals[vec], vf_load(w->bases->units + vec * LANES),
                  vf_splat(x.terms->scale));
}

FP4_INLINE size_t most_rows(span_form form)
{
    if (form.decodes)
        return DECODING_MR;
    return form.shifts ? SHIFTED_MR : MULTIPLIED_MR;
}

FP4_INLINE void tiles_of_mr(float *acc, const tile_weights *w, fp4_integer_span x, size_t count,
                            size_t rows, span_form form)
{
    FP4_ROLLED
    for (size_t row = 0; row < count * rows; row += rows)
        tile_of_mr(acc + row * FP4_NR, w, fp4_rows_after(x, row), rows, form);
}

/* `count` tiles of `rows` rows each. */
FP4_INLINE void span_tiles(float *acc, const tile_weights *w, fp4_integer_span x, size_t count,
                           size_t rows, span_form form)
{
#define TILES_OF_MR(mr) tiles_of_mr(acc, w, x, count, mr, form)
    SWITCH_ON_MR(rows, most_rows(form), TILES_OF_MR)
#undef TILES_OF_MR
}

#endif
