/*
 * Decides which of two candidates has the smaller squared error, as the scalar code would.
 *
 * The definition takes a division for each element and fixes the order of the sum. But the two
 * errors are seldom close. So they are first estimated in half the instructions, and only the few
 * near ties fall back to the exact definition. The input is a group of LANES blocks, and the output
 * each block's winning scale. The estimate is built on FMAs.
 */
#ifndef FP4_KERNEL_QUANT_CANDIDATES_H
#define FP4_KERNEL_QUANT_CANDIDATES_H

#include "kernel/quant/scales.h"

/* In a format with two grids, the second candidate is on the second. */
typedef struct candidate_pair {
    candidate first;
    candidate second;
    /* For the estimate: what takes |x| to each one's grid, and the square of the second's unit. */
    float first_factors[LANES];
    float second_factors[LANES];
    float second_weights[LANES];
} candidate_pair;

/*
 * How far the estimated difference can be from the defined one. With u = 2^-24, and in the units of
 * the first candidate's y: the defined y, the estimated y and the restored value are below 8 and
 * off by at most 6u of themselves, so a distance is off by under 144u. A distance is at most 1.65,
 * so 16 squares are off by under 7700u, and summing adds under 500u. Two candidates make that 2^14
 * u.
 */
#define ESTIMATE_TOLERANCE 0x1p-10F

/* One block's error, by the definition. Rounding is symmetric, so this works on magnitudes. */
FP4_INLINE float defined_error(const uint8_t *src, size_t block, const candidate *scales,
                               bool on_second, const fp4_recipe *recipe, variant v)
{
    const grid_lanes grid = lanes_of_grid(v.format, on_second);
    const float scale = fp4_scale_value(v.format, (uint8_t)scales->bytes[block]);
    const float inverse = -scales->factors[block];
    float squares[FP4_MAX_TUNED_BLOCK];

    for (size_t i = 0; i < block_size_of(v); i += LANES) {
        const vfloat x = vf_abs(load_values(src, block * block_size_of(v) + i, v));

        vf_store(squares + i, squared_errors(x, vf_splat(scale), vf_splat(inverse), &grid, recipe));
    }
    return fp4_sum_squares(squares, block_size_of(v));
}

FP4_INLINE bool has_two_candidates(variant v)
{
    return v.method == FP4_METHOD_FOUR_OVER_SIX || has_second_grid(v);
}

FP4_INLINE void make_candidates(candidate_pair *out, vfloat amax, const fp4_recipe *recipe,
                                variant v)
{
    const rule_lanes r = lanes_of_rule(v.format, recipe);
    const rounded first = scales_by_reciprocal(amax, 1, &r);
    const vfloat inverse = inverse_units(first.value, &r);

    set_candidate(&out->first, first.code, inverse);
    vf_store(out->first_factors, inverse);
    if (has_second_grid(v)) {
        const vint flag = vi_splat(fp4_second_grid_flag(v.format));
        const float step = fp4_second_grid_step(v.format);

        set_candidate(&out->second, vi_or(first.code, flag), inverse);
        vf_store(out->second_factors,
                 vf_mul(inverse, vf_splat(fp4_second_grid_inverse_step(v.format))));
        vf_store(out->second_weights, vf_splat(step * step));
    } else {
        const rounded second = scales_by_reciprocal(amax, FOUR_OVER_SIX, &r);
        const vfloat unit = vf_div(second.value, first.value);

        fill_candidate(&out->second, second, &r, v);
        vf_store(out->second_factors, vf_abs(vf_load(out->second.factors)));
        vf_store(out->second_weights, vf_mul(unit, unit));
    }
}

/* From a group's start. Two vectors of bf16 give each magnitude once, but not in order. */
FP4_INLINE vfloat load_magnitudes(const uint8_t *src, size_t index, variant v)
{
    if (v.dtype != FP4_BF16)
        return vf_abs(load_values(src, index, v));

    /* The mask keeps every second value. Loading one value early gives the others with no shift. */
    const size_t offset = index / (2 * LANES) * sizeof(vint);
    vint pairs = vi_load(src + offset);
    if (index / LANES % 2 == 0)
        pairs = offset > 0 ? vi_load(src + offset - sizeof(uint16_t)) : vi_left(pairs, 16);
    return vf_from_bits(vi_and(pairs, vi_splat(0x7FFF0000)));
}

/* Blocks are estimated one at a time; or two, a half of the lanes each, if a load holds two. */
FP4_INLINE size_t blocks_at_once(variant v)
{
    return v.dtype == FP4_BF16 && unquantized_block_bytes(v) < sizeof(vint) ? 2 : 1;
}

/* Gives each lane the entry of its block, for the blocks from `first` on. */
FP4_INLINE vfloat spread(const float by_block[LANES], size_t first, variant v)
{
    uint32_t blocks[LANES];

    if (blocks_at_once(v) == 1)
        return vf_splat(by_block[first]);
    FP4_UNROLL
    for (size_t lane = 0; lane < LANES; lane++)
        blocks[lane] = (uint32_t)(first + lane / (LANES / 2));
    return vf_from_bits(vi_permute(vi_load(by_block), vi_load(blocks)));
}

/* The squared distances of y from the grid, summed only as far as one vector. */
FP4_INLINE vfloat estimate_error(const uint8_t *src, size_t first, const float factors[LANES],
                                 bool on_second, variant v)
{
    const grid_lanes grid = lanes_of_grid(v.format, on_second);
    const vfloat factor = spread(factors, first, v);
    vfloat sum = vf_splat(0);

    FP4_UNROLL
    for (size_t i = 0; i < blocks_at_once(v) * block_size_of(v); i += LANES) {
        const vfloat y = vf_mul(load_magnitudes(src, first * block_size_of(v) + i, v), factor);
        const vfloat distance =
            vf_sub(y, on_second ? round_to_integer(y).value : nearest_value(y, &grid));
        sum = i == 0 ? vf_mul(distance, distance) : vf_mul_add(distance, distance, sum);
    }
    return sum;
}

/* The first candidate's error less the second's, in the units of the first's y. */
FP4_INLINE vfloat estimate_difference(const candidate_pair *both, const uint8_t *src, variant v)
{
    vint differences[LANES];

    FP4_UNROLL
    for (size_t i = 0; i < LANES; i += blocks_at_once(v)) {
        const vfloat first = estimate_error(src, i, both->first_factors, false, v);
        const vfloat second = estimate_error(src, i, both->second_factors, has_second_grid(v), v);
        differences[i / blocks_at_once(v)] =
            vi_bits(vf_mul_sub(second, spread(both->second_weights, i, v), first));
    }
#ifdef WIDE_VECTORS
    if (blocks_at_once(v) == 2)
        return vf_from_bits(vi_fold_each_half(differences, FOLD_ADD_FLOATS));
#endif
    return vf_from_bits(vi_fold_each(differences, FOLD_ADD_FLOATS));
}

/* A mask of the blocks whose winner the estimate cannot be trusted to name. */
FP4_INLINE vint find_near_ties(const candidate_pair *both, vfloat amax, vfloat difference,
                               variant v)
{
    const vint is_clear = vf_less(vf_splat(ESTIMATE_TOLERANCE), vf_abs(difference));

    /* The tolerance holds if nothing saturates, and the defined squares stay in float32's range. */
    const vint is_bounded = vi_and(stays_on_grid(&both->first, amax, v),
                                   has_moderate_unit(vf_load(both->first_factors)));

    /* A block of zeros is a tie, and the estimate has not given it to the second candidate. */
    const vint has_values = vi_greater(vi_bits(amax), vi_splat(0));
    return vi_and_not(has_values, vi_and(is_clear, is_bounded));
}

/* Corrects the mask `second_wins` in the lanes of `near_ties`. */
FP4_INLINE vint decide_exactly(vint second_wins, vint near_ties, const candidate_pair *both,
                               const uint8_t *src, const fp4_recipe *recipe, variant v)
{
    uint32_t wins[LANES];
    uint32_t is_near_tie[LANES];

    vi_store(wins, second_wins);
    vi_store(is_near_tie, near_ties);
    for (size_t i = 0; i < LANES; i++) {
        if (!is_near_tie[i])
            continue;
        const float first = defined_error(src, i, &both->first, false, recipe, v);
        const float second = defined_error(src, i, &both->second, has_second_grid(v), recipe, v);
        wins[i] = second < first ? UINT32_MAX : 0;
    }
    return vi_load(wins);
}

/* The second candidate wins where its error is strictly smaller. */
FP4_INLINE void pick_winner(candidate *winner, const candidate_pair *both, const uint8_t *src,
                            vfloat amax, vfloat difference, const fp4_recipe *recipe, variant v)
{
    const vint near_ties = find_near_ties(both, amax, difference, v);
    vint second_wins = vf_less(vf_splat(ESTIMATE_TOLERANCE), difference);

    if (vi_any(near_ties))
        second_wins = decide_exactly(second_wins, near_ties, both, src, recipe, v);
    vi_store(winner->bytes,
             vi_select(second_wins, vi_load(both->second.bytes), vi_load(both->first.bytes)));
    vi_store(winner->factors,
             vi_select(second_wins, vi_load(both->second.factors), vi_load(both->first.factors)));
}

#endif
