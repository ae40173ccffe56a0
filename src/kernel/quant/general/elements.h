/*
 * Rounds a chunk's values to codes of a byte each, under scales that are already chosen. It is
 * built on round_to_grid(), and on saturating packs, which carry the signs of four vectors at once.
 */
#ifndef FP4_KERNEL_QUANT_GENERAL_ELEMENTS_H
#define FP4_KERNEL_QUANT_GENERAL_ELEMENTS_H

#include "kernel/quant/general/scales.h"

/* The loop is compiled once for each of these. */
typedef enum element_rule {
    ROUND_TO_FLOATS,
    ROUND_TO_E2M1,
    ROUND_TO_INTEGERS,
    /* Under the rest, a vector may straddle blocks. */
    ROUND_TO_ANY_GRID, /* E2M0 too */
    ROUND_TO_TWO_GRIDS,
    ROUND_STOCHASTICALLY
} element_rule;

FP4_INLINE vfloat noise_at(size_t first, const fp4_recipe *recipe)
{
    vint hash = vi_add(lane_numbers(), vi_splat(recipe->noise_keys[0] + (uint32_t)first));

    hash = vi_mul(vi_xor(hash, vi_right(hash, 16)), vi_splat(FP4_NOISE_FIRST_FACTOR));
    hash = vi_xor(hash, vi_splat(recipe->noise_keys[1]));
    hash = vi_mul(vi_xor(hash, vi_right(hash, 15)), vi_splat(FP4_NOISE_SECOND_FACTOR));
    return vf_mul(vf_from_int(vi_right(vi_xor(hash, vi_right(hash, 16)), 8)), vf_splat(0x1p-24F));
}

/* Follows stochastic_code() in kernel/quant/reference/quantize.c. */
FP4_INLINE vint stochastic_codes(vfloat size, const grid_lanes *grid, vfloat noise)
{
    const rounded nearest = round_to_grid(break_ties(size, grid), grid);
    const vfloat distance = vf_sub(size, nearest.value);
    const vint to_step =
        vi_left(vi_sub(grid->dropped_bits, vi_splat(FP4_F32_MANTISSA_BITS)), FP4_F32_MANTISSA_BITS);
    const vfloat step = vf_from_bits(vi_add(binade_of(size, grid), to_step));
    const vint direction = vi_or(vf_less(distance, vf_splat(0)), vi_splat(1));

    return vi_add(nearest.code, vi_and(direction, vf_less(vf_mul(noise, step), vf_abs(distance))));
}

/* What the loop reads. It lasts for a whole run. */
typedef struct rounder {
    /* -y is x times this, or under FP4_METHOD_DIVISION x over it. */
    _Alignas(vint) float factors[OCTETS(CHUNK_VALUES)];
    uint32_t takes_second_grid[OCTETS(CHUNK_VALUES)]; /* masks, if the format has two */
    const recipe_lanes *r;
    size_t start; /* of the chunk within the run */
    element_rule rule;
} rounder;

FP4_INLINE element_rule element_rule_for(const recipe_lanes *r)
{
    const fp4_grid grid = r->format->grid;

    if (r->recipe->is_stochastic)
        return ROUND_STOCHASTICALLY;
    if (r->flag)
        return ROUND_TO_TWO_GRIDS;
    if (grid == FP4_GRID_E2M0 || straddles_blocks(r->format))
        return ROUND_TO_ANY_GRID;
    if (grid == FP4_GRID_E2M1)
        return ROUND_TO_E2M1;
    return fp4_grids[grid].is_integer ? ROUND_TO_INTEGERS : ROUND_TO_FLOATS;
}

FP4_INLINE void begin_rounding(rounder *out, const recipe_lanes *r, size_t count)
{
    /* Without block scales, one divisor serves every chunk. */
    for (size_t i = 0; !r->format->scale_type && i * OCTET < fp4_min_size(count, CHUNK_VALUES);
         i += LANES)
        vf_store(out->factors + i, vf_negate(r->rule.tensor_scale));
    out->r = r;
    out->rule = element_rule_for(r);
}

FP4_INLINE void set_factors(rounder *restrict job, const chunk_scales *scales, size_t blocks)
{
    const recipe_lanes *r = job->r;

    for (size_t block = 0; block < blocks; block += LANES) {
        const vfloat values = vf_load(scales->values + block);
        const vfloat factors = r->recipe->method == FP4_METHOD_DIVISION
                                   ? vf_mul(values, r->rule.tensor_scale)
                                   : inverse_units(values, &r->rule);

        repeat_by_octet(job->factors, block, vi_bits(vf_negate(factors)), r->block_shift);
        if (r->flag)
            repeat_by_octet(job->takes_second_grid, block,
                            vi_greater(vi_load(scales->words + block), vi_splat(r->flag - 1)),
                            r->block_shift);
    }
}

/* -y for the span at `first` in the chunk. */
FP4_INLINE void scale_span(vint minus_y[4], const uint8_t *src, size_t first, const rounder *job,
                           fp4_dtype dtype, element_rule rule)
{
    const bool divides = (rule < ROUND_TO_ANY_GRID || rule == ROUND_STOCHASTICALLY) &&
                         job->r->recipe->method == FP4_METHOD_DIVISION;
    vfloat x[4];
    vfloat factors[4];

    FP4_UNROLL
    for (size_t i = 0; i < 4; i++) {
        x[i] = vf_load_as(src, i * LANES, dtype);
        factors[i] = factors_of_lanes(job->factors, first, i, rule >= ROUND_TO_ANY_GRID);
    }
    FP4_UNROLL
    for (size_t i = 0; i < 4; i++)
        minus_y[i] = vi_bits(divides ? vf_div(x[i], factors[i]) : vf_mul(x[i], factors[i]));
}

/* The codes of the magnitudes of the index-th vector of the span at `first` in the chunk. */
FP4_INLINE vint round_magnitudes(vfloat minus_y, size_t first, size_t index, const rounder *job,
                                 element_rule rule)
{
    const recipe_lanes *r = job->r;
    const vfloat size = clamp_to_grid(vf_abs(minus_y), &r->grids[0]);

    if (rule == ROUND_TO_E2M1)
        return round_to_nibble(size, FP4_GRID_E2M1);
    if (rule == ROUND_TO_FLOATS)
        return round_to_grid(size, &r->grids[0]).code;

    const bool is_stochastic = rule == ROUND_STOCHASTICALLY;
    const vfloat noise =
        is_stochastic ? noise_at(job->start + first + index * LANES, r->recipe) : size;
    const vint codes = is_stochastic
                           ? stochastic_codes(size, &r->grids[0], noise)
                           : round_to_grid(break_ties(size, &r->grids[0]), &r->grids[0]).code;
    if (rule == ROUND_TO_ANY_GRID || (is_stochastic && !r->flag))
        return codes;

    /* Blocks take either grid as often as not, so both are computed. */
    const vfloat stretched =
        clamp_to_grid(vf_mul(vf_abs(minus_y), r->grids[1].stretch), &r->grids[1]);
    return vi_select(entries_of_lanes(job->takes_second_grid, first, index * LANES, 1),
                     is_stochastic ? stochastic_codes(stretched, &r->grids[1], noise)
                                   : round_to_integer(stretched).code,
                     codes);
}

/* How a format writes the sign of a code, in every byte. */
typedef struct sign_lanes {
    vint negative_above;
    vint sign_bit;
    vint magnitude_mask;
    vint least; /* integer */
    bool is_twos_complement;
} sign_lanes;

/*
 * Working on -y turns y < 0 into "the bits are a positive integer", which survives packing. MX
 * copies the sign of zero too, which is "not a negative integer".
 */
FP4_INLINE vint signed_codes(const vint minus_y[4], size_t first, const rounder *job,
                             const sign_lanes *s, element_rule rule)
{
    const vint negative = vb_greater(vb_from_ints(minus_y), s->negative_above);
    vint sizes[4];

    FP4_UNROLL
    for (size_t i = 0; i < 4; i++)
        sizes[i] = round_magnitudes(vf_from_bits(minus_y[i]), first, i, job, rule);
    return vi_or(vb_from_low_bytes(sizes), vi_and(negative, s->sign_bit));
}

/* Overflow converts to the least integer, so the lower clamp can wait until after packing. */
FP4_INLINE vint integer_codes(const vint minus_y[4], const rounder *job, const sign_lanes *s)
{
    vint integers[4];

    FP4_UNROLL
    for (size_t i = 0; i < 4; i++)
        integers[i] = vi_from_float(vf_min(vf_from_bits(minus_y[i]), job->r->grids[0].max));

    const vint negated = vb_max(vb_from_ints(integers), s->least);
    const vint codes = vb_sub(vb_splat(0), negated);
    if (s->is_twos_complement)
        return vi_and(codes, vi_or(s->sign_bit, s->magnitude_mask));
    return vi_or(vb_max(codes, negated), vi_and(codes, s->sign_bit));
}

FP4_INLINE void round_spans_of(uint8_t *restrict codes, const uint8_t *src, size_t first,
                               size_t end, const rounder *job, fp4_dtype dtype, element_rule rule)
{
    const recipe_lanes *r = job->r;
    const size_t span_bytes = SPAN_VALUES * fp4_dtype_size(dtype);
    const uintptr_t lookahead = r->recipe->lookahead;
    const uint32_t sign_bit = fp4_grids[r->format->grid].type->sign_bit;
    const sign_lanes signs = {vb_splat(r->recipe->method == FP4_METHOD_POWER_OF_TWO ? -1 : 0),
                              vi_splat(0x01010101U * sign_bit),
                              vi_splat(0x01010101U * (sign_bit - 1)),
                              vi_splat(0x01010101U * (uint8_t)(1 - sign_bit)),
                              fp4_grid_is_twos_complement(r->format->grid)};
    vint ahead[4];

    /* Scaling runs a span ahead, so that the steps which wait for it do not fill the scheduler. */
    scale_span(ahead, src, first, job, dtype, rule);
    for (; first < end; first += SPAN_VALUES, src += span_bytes, codes += SPAN_VALUES) {
        const vint minus_y[4] = {ahead[0], ahead[1], ahead[2], ahead[3]};

        FP4_UNROLL
        for (size_t at = 0; at < span_bytes; at += FP4_CACHE_LINE)
            prefetch((uintptr_t)src + lookahead + at);
        if (first + SPAN_VALUES < end)
            scale_span(ahead, src + span_bytes, first + SPAN_VALUES, job, dtype, rule);
        vi_store(codes, vb_to_memory_order(rule == ROUND_TO_INTEGERS
                                               ? integer_codes(minus_y, job, &signs)
                                               : signed_codes(minus_y, first, job, &signs, rule)));
    }
}

FP4_INLINE void round_spans_in(uint8_t *restrict codes, const uint8_t *src, size_t first,
                               size_t end, const rounder *job, fp4_dtype dtype)
{
    switch (job->rule) {
    case ROUND_TO_FLOATS:
        round_spans_of(codes, src, first, end, job, dtype, ROUND_TO_FLOATS);
        break;
    case ROUND_TO_E2M1:
        round_spans_of(codes, src, first, end, job, dtype, ROUND_TO_E2M1);
        break;
    case ROUND_TO_INTEGERS:
        round_spans_of(codes, src, first, end, job, dtype, ROUND_TO_INTEGERS);
        break;
    case ROUND_TO_ANY_GRID:
        round_spans_of(codes, src, first, end, job, dtype, ROUND_TO_ANY_GRID);
        break;
    case ROUND_TO_TWO_GRIDS:
        round_spans_of(codes, src, first, end, job, dtype, ROUND_TO_TWO_GRIDS);
        break;
    case ROUND_STOCHASTICALLY:
        round_spans_of(codes, src, first, end, job, dtype, ROUND_STOCHASTICALLY);
        break;
    }
}

/* For whole spans, from `first` in the chunk to `end`. Both pointers are to the first. */
FP4_NOINLINE void round_spans(uint8_t *restrict codes, const uint8_t *src, size_t first, size_t end,
                              const rounder *job, fp4_dtype dtype)
{
    if (dtype == FP4_F32)
        round_spans_in(codes, src, first, end, job, FP4_F32);
    else if (dtype == FP4_BF16)
        round_spans_in(codes, src, first, end, job, FP4_BF16);
    else
        round_spans_in(codes, src, first, end, job, FP4_F16);
}

/* Whether round_spans() has given integers a sign and a magnitude, as if they were floats. */
FP4_INLINE bool needs_sign_fix(const rounder *job)
{
    return job->r->flag ||
           (fp4_grids[job->r->format->grid].is_integer && job->rule != ROUND_TO_INTEGERS);
}

/* Follows fp4_signed_code(): integer grids have no -0, and some are in two's complement. */
FP4_INLINE void fix_integer_signs(uint8_t *restrict codes, size_t count, const rounder *job)
{
    const recipe_lanes *r = job->r;
    const fp4_grid grid = r->flag ? r->format->second_grid : r->format->grid;
    const uint32_t sign_bit = fp4_grids[grid].type->sign_bit;
    const bool complements = fp4_grid_is_twos_complement(grid);
    const vint magnitude_mask = vi_splat(0x01010101U * (sign_bit - 1));
    const vint flips = vi_splat(0x01010101U * (complements ? 2 * sign_bit - 1 : sign_bit));
    const vint carries = vb_splat(complements ? -1 : 0);
    const vint top_bits = vi_splat(0x80808080U); /* which make a comparison unsigned */
    const vint minus_zero = vi_xor(vi_splat(0x01010101U * sign_bit), top_bits);

    for (size_t i = 0; i < count; i += SPAN_VALUES) {
        const vint old = vi_load(codes + i);
        const vint is_negative = vb_greater(vi_xor(old, top_bits), minus_zero);
        vint fixed = vb_sub(vi_xor(vi_and(old, magnitude_mask), vi_and(is_negative, flips)),
                            vi_and(is_negative, carries));

        if (r->flag)
            fixed = vi_select(entries_of_lanes(job->takes_second_grid, i, 0, 4), fixed, old);
        vi_store(codes + i, fixed);
    }
}

#endif
