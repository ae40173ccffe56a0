/*
 * Rounds a chunk's values to codes of a byte each, under scales that are already chosen. It is
 * built on round_to_grid(), and on saturating packs, which carry the signs of four vectors at once.
 */
#ifndef FP4_KERNEL_QUANT_GENERAL_ELEMENTS_H
#define FP4_KERNEL_QUANT_GENERAL_ELEMENTS_H

#include "kernel/quant/general/scales.h"

/* The loop is compiled once for each of these. */
typedef enum element_rule {
    ELEMENTS_BY_PRODUCT,
    ELEMENTS_BY_QUOTIENT,
    ELEMENTS_ON_ANY_GRID, /* by product; also where there are two grids, or E2M0's ties */
    ELEMENTS_STOCHASTIC
} element_rule;

/* Rounding takes the longest, so that is where the next chunks are fetched. */
#define GENERAL_PREFETCH_BYTES 12288

FP4_INLINE vfloat noise_at(size_t first, const fp4_recipe *recipe)
{
    vint hash = vi_add(lane_numbers(), vi_splat(recipe->noise_keys[0] + (uint32_t)first));

    hash = vi_mul(vi_xor(hash, vi_right(hash, 16)), vi_splat(FP4_NOISE_FIRST_FACTOR));
    hash = vi_xor(hash, vi_splat(recipe->noise_keys[1]));
    hash = vi_mul(vi_xor(hash, vi_right(hash, 15)), vi_splat(FP4_NOISE_SECOND_FACTOR));
    return vf_mul(vf_from_int(vi_right(vi_xor(hash, vi_right(hash, 16)), 8)), vf_splat(0x1p-24F));
}

/* Follows stochastic_code() in kernel/quant/reference/quantize.c. */
FP4_INLINE vint stochastic_codes(vfloat size, rounded nearest, const grid_lanes *grid, vfloat noise)
{
    const vfloat distance = vf_sub(size, nearest.value);
    const vint to_step =
        vi_left(vi_sub(grid->dropped_bits, vi_splat(FP4_F32_MANTISSA_BITS)), FP4_F32_MANTISSA_BITS);
    const vfloat step = vf_from_bits(vi_add(binade_of(size, grid), to_step));
    const vint direction = vi_or(vf_less(distance, vf_splat(0)), vi_splat(1));

    return vi_add(nearest.code, vi_and(direction, vf_less(vf_mul(noise, step), vf_abs(distance))));
}

/* What the loop reads. It lasts for a whole run. */
typedef struct rounder {
    chunk_scales scales;
    /* By the flags of a vector's first and last lanes: a wide one holds two blocks of 8. */
    grid_lanes grids[2][2];
    const recipe_lanes *r;
    size_t start; /* of the chunk within the run */
    element_rule rule;
} rounder;

FP4_INLINE void begin_rounding(rounder *out, const recipe_lanes *r)
{
    const vint is_last_half = vi_greater(lane_numbers(), vi_splat(LANES / 2 - 1));

    out->r = r;
    out->grids[0][0] = r->grids[0];
    for (size_t pair = 1; r->flag && pair < 4; pair++)
        for (size_t at = 0; at < sizeof(grid_lanes); at += sizeof(vint))
            vi_store((uint8_t *)&out->grids[pair / 2][pair % 2] + at,
                     vi_select(is_last_half, vi_load((const uint8_t *)&r->grids[pair % 2] + at),
                               vi_load((const uint8_t *)&r->grids[pair / 2] + at)));

    if (r->recipe->is_stochastic)
        out->rule = ELEMENTS_STOCHASTIC;
    else if (r->recipe->method == FP4_METHOD_DIVISION)
        out->rule = ELEMENTS_BY_QUOTIENT;
    else if (r->flag || r->format->grid == FP4_GRID_E2M0)
        out->rule = ELEMENTS_ON_ANY_GRID;
    else
        out->rule = ELEMENTS_BY_PRODUCT;
}

/* The codes of the magnitudes of the vector at `first` in the chunk. */
FP4_INLINE vint round_magnitudes(vfloat minus_y, size_t first, const rounder *job,
                                 element_rule rule)
{
    const recipe_lanes *r = job->r;

    if (rule <= ELEMENTS_BY_QUOTIENT)
        return round_to_grid(saturate(vf_abs(minus_y), job->grids[0]), job->grids[0]).code;

    const uint32_t *words = job->scales.words;
    const size_t last = LANES > FP4_MIN_BLOCK_SIZE ? first + LANES - 1 : first;
    const grid_lanes *grid = &job->grids[(words[first >> r->block_shift] & r->flag) != 0]
                                        [(words[last >> r->block_shift] & r->flag) != 0];
    const vfloat size = saturate(vf_mul(vf_abs(minus_y), grid->stretch), grid);
    const rounded nearest = round_to_grid(break_ties(size, grid), grid);

    if (rule == ELEMENTS_ON_ANY_GRID)
        return nearest.code;
    return stochastic_codes(size, nearest, grid, noise_at(job->start + first, r->recipe));
}

/*
 * Working on -y turns y < 0 into "the bits are a positive integer", which survives packing. MX
 * copies the sign of zero too, which is "not a negative integer".
 */
FP4_INLINE void round_spans_of(uint8_t *restrict codes, const uint8_t *src, size_t first,
                               size_t end, const rounder *job, fp4_dtype dtype, element_rule rule)
{
    const recipe_lanes *r = job->r;
    const size_t span_bytes = SPAN_VALUES * fp4_dtype_size(dtype);
    const bool divides = rule == ELEMENTS_BY_QUOTIENT ||
                         (rule == ELEMENTS_STOCHASTIC && r->recipe->method == FP4_METHOD_DIVISION);
    const vint negative_above = vb_splat(r->recipe->method == FP4_METHOD_POWER_OF_TWO ? -1 : 0);
    const vint sign_bits = vi_splat(0x01010101U << (r->format->info.element_bits - 1));

    for (; first < end; first += SPAN_VALUES, src += span_bytes, codes += SPAN_VALUES) {
        vint minus_y[4];
        vint sizes[4];

        FP4_UNROLL
        for (size_t at = 0; at < span_bytes; at += FP4_CACHE_LINE)
            prefetch((uintptr_t)src + GENERAL_PREFETCH_BYTES + at);
        FP4_UNROLL
        for (size_t i = 0; i < 4; i++) {
            const vfloat x = load_floats(src, i * LANES, dtype);
            const vfloat factor =
                factors_of_lanes(job->scales.factors, first + i * LANES, r->block_shift);

            minus_y[i] = vi_bits(divides ? vf_div(x, factor) : vf_mul(x, factor));
        }
        FP4_UNROLL
        for (size_t i = 0; i < 4; i++)
            sizes[i] = round_magnitudes(vf_from_bits(minus_y[i]), first + i * LANES, job, rule);

        const vint signs = vi_and(vb_greater(vb_from_ints(minus_y), negative_above), sign_bits);
        vi_store(codes, vb_to_memory_order(vi_or(vb_from_low_bytes(sizes), signs)));
    }
}

FP4_INLINE void round_spans_in(uint8_t *restrict codes, const uint8_t *src, size_t first,
                               size_t end, const rounder *job, fp4_dtype dtype)
{
    if (job->rule == ELEMENTS_BY_PRODUCT)
        round_spans_of(codes, src, first, end, job, dtype, ELEMENTS_BY_PRODUCT);
    else if (job->rule == ELEMENTS_BY_QUOTIENT)
        round_spans_of(codes, src, first, end, job, dtype, ELEMENTS_BY_QUOTIENT);
    else if (job->rule == ELEMENTS_ON_ANY_GRID)
        round_spans_of(codes, src, first, end, job, dtype, ELEMENTS_ON_ANY_GRID);
    else
        round_spans_of(codes, src, first, end, job, dtype, ELEMENTS_STOCHASTIC);
}

/*
 * Gives a sign and a magnitude to whole spans, from `first` in the chunk to `end`. Both pointers
 * are to the first.
 */
FP4_SHARED void round_spans(uint8_t *restrict codes, const uint8_t *src, size_t first, size_t end,
                            const rounder *job, fp4_dtype dtype)
{
    if (dtype == FP4_F32)
        round_spans_in(codes, src, first, end, job, FP4_F32);
    else if (dtype == FP4_BF16)
        round_spans_in(codes, src, first, end, job, FP4_BF16);
    else
        round_spans_in(codes, src, first, end, job, FP4_F16);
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

    for (size_t i = 0; fp4_grids[grid].is_integer && i < count; i += SPAN_VALUES) {
        const vint old = vi_load(codes + i);
        const vint is_negative = vb_greater(vi_xor(old, top_bits), minus_zero);
        vint fixed = vb_sub(vi_xor(vi_and(old, magnitude_mask), vi_and(is_negative, flips)),
                            vi_and(is_negative, carries));

        if (r->flag)
            fixed = vi_select(vi_greater(entries_of_lanes(job->scales.words, i, 4, r->block_shift),
                                         vi_splat(r->flag - 1)),
                              fixed, old);
        vi_store(codes + i, fixed);
    }
}

#endif
