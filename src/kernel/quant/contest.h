/*
 * Decides which of two candidates has the smaller squared error, as the scalar code would.
 *
 * The definition takes a division for each element and fixes the order of the sum. But the two
 * errors are seldom close. So they are first estimated in half the steps, and only the few blocks
 * that the estimate leaves in doubt follow the definition.
 */
#ifndef FP4_KERNEL_QUANT_CONTEST_H
#define FP4_KERNEL_QUANT_CONTEST_H

#include "kernel/quant/scales.h"

/* In a format with two grids, the rival is on the second. */
typedef struct contest {
    candidate first;
    candidate rival;
    /* For the estimate: what takes |x| to each one's grid, and the square of the rival's unit. */
    float first_factors[LANES];
    float rival_factors[LANES];
    float rival_weights[LANES];
} contest;

/*
 * How far the estimated lead can be from the defined one. With u = 2^-24, and in the units of the
 * first candidate's y: the defined y, the estimated y and the restored value are below 8 and off by
 * at most 6u of themselves, so a distance is off by under 144u. A distance is at most 1.65, so 16
 * squares are off by under 7700u, and summing adds under 500u. Two candidates make that 2^14 u.
 */
#define ESTIMATE_TOLERANCE 0x1p-10F

/* One block's error, by the definition. Rounding is symmetric, so this works on magnitudes. */
FP4_INLINE float defined_error(const uint8_t *src, size_t block, const candidate *scales,
                               bool second, const fp4_recipe *recipe, variant v)
{
    const grid_lanes grid = lanes_of_grid(v.format, second);
    const float scale = fp4_scale_value(v.format, (uint8_t)scales->bytes[block]);
    const float inverse = -scales->factors[block];
    float squares[FP4_MAX_TUNED_BLOCK];

    for (size_t i = 0; i < block_size(v); i += LANES) {
        const vfloat x = vf_abs(load_values(src, block * block_size(v) + i, v));

        vf_store(squares + i, squared_errors(x, vf_splat(scale), vf_splat(inverse), &grid, recipe));
    }
    return fp4_sum_squares(squares, block_size(v));
}

FP4_INLINE bool has_contest(variant v)
{
    return v.method == FP4_METHOD_FOUR_OVER_SIX || has_second_grid(v);
}

FP4_INLINE void open_contest(contest *out, vfloat amax, const fp4_recipe *recipe, variant v)
{
    const rule_lanes r = lanes_of_rule(v.format, recipe);
    const rounded first = scales_by_reciprocal(amax, 1, &r);
    const vfloat inverse = inverse_units(first.value, &r);

    set_candidate(&out->first, first.code, inverse);
    vf_store(out->first_factors, inverse);
    if (has_second_grid(v)) {
        const vint flag = vi_splat(fp4_second_grid_flag(v.format));
        const float step = fp4_second_grid_step(v.format);

        set_candidate(&out->rival, vi_or(first.code, flag), inverse);
        vf_store(out->rival_factors,
                 vf_mul(inverse, vf_splat(fp4_second_grid_inverse_step(v.format))));
        vf_store(out->rival_weights, vf_splat(step * step));
    } else {
        const rounded rival = scales_by_reciprocal(amax, FOUR_OVER_SIX, &r);
        const vfloat unit = vf_div(rival.value, first.value);

        fill_candidate(&out->rival, rival, &r, v);
        vf_store(out->rival_factors, vf_abs(vf_load(out->rival.factors)));
        vf_store(out->rival_weights, vf_mul(unit, unit));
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
                                 bool second, variant v)
{
    const grid_lanes grid = lanes_of_grid(v.format, second);
    const vfloat factor = spread(factors, first, v);
    vfloat sum = vf_splat(0);

    FP4_UNROLL
    for (size_t i = 0; i < blocks_at_once(v) * block_size(v); i += LANES) {
        const vfloat y = vf_mul(load_magnitudes(src, first * block_size(v) + i, v), factor);
        const vfloat distance =
            vf_sub(y, second ? round_to_integer(y).value : nearest_value(y, &grid));
        sum = i == 0 ? vf_mul(distance, distance) : vf_mul_add(distance, distance, sum);
    }
    return sum;
}

/* The first candidate's error less the rival's, in the units of the first's y. */
FP4_INLINE vfloat estimate_lead(const contest *both, const uint8_t *src, variant v)
{
    vint leads[LANES];

    FP4_UNROLL
    for (size_t i = 0; i < LANES; i += blocks_at_once(v)) {
        const vfloat first = estimate_error(src, i, both->first_factors, false, v);
        const vfloat rival = estimate_error(src, i, both->rival_factors, has_second_grid(v), v);
        leads[i / blocks_at_once(v)] =
            vi_bits(vf_mul_sub(rival, spread(both->rival_weights, i, v), first));
    }
#ifdef WIDE_VECTORS
    if (blocks_at_once(v) == 2)
        return vf_from_bits(vi_fold_each_half(leads, FOLD_ADD_FLOATS));
#endif
    return vf_from_bits(vi_fold_each(leads, FOLD_ADD_FLOATS));
}

/* A mask of the blocks whose winner the estimate cannot be trusted to name. */
FP4_INLINE vint find_doubts(const contest *both, vfloat amax, vfloat lead, variant v)
{
    const vint is_clear = vf_less(vf_splat(ESTIMATE_TOLERANCE), vf_abs(lead));

    /* The tolerance holds if nothing saturates, and the defined squares stay in float32's range. */
    const vint is_bounded = vi_and(stays_on_grid(&both->first, amax, v),
                                   has_moderate_unit(vf_load(both->first_factors)));

    /* A block of zeros is a tie, and the estimate has not given it to the rival. */
    const vint has_values = vi_greater(vi_bits(amax), vi_splat(0));
    return vi_and_not(has_values, vi_and(is_clear, is_bounded));
}

/* Corrects the mask `rival_wins` in the lanes of `doubtful`. */
FP4_INLINE vint settle_doubts(vint rival_wins, vint doubtful, const contest *both,
                              const uint8_t *src, const fp4_recipe *recipe, variant v)
{
    uint32_t wins[LANES];
    uint32_t doubts[LANES];

    vi_store(wins, rival_wins);
    vi_store(doubts, doubtful);
    for (size_t i = 0; i < LANES; i++) {
        if (!doubts[i])
            continue;
        const float first = defined_error(src, i, &both->first, false, recipe, v);
        const float rival = defined_error(src, i, &both->rival, has_second_grid(v), recipe, v);
        wins[i] = rival < first ? UINT32_MAX : 0;
    }
    return vi_load(wins);
}

/* The rival wins where its error is strictly smaller. */
FP4_INLINE void close_contest(candidate *winner, const contest *both, const uint8_t *src,
                              vfloat amax, vfloat lead, const fp4_recipe *recipe, variant v)
{
    const vint doubtful = find_doubts(both, amax, lead, v);
    vint rival_wins = vf_less(vf_splat(ESTIMATE_TOLERANCE), lead);

    if (vi_any(doubtful))
        rival_wins = settle_doubts(rival_wins, doubtful, both, src, recipe, v);
    vi_store(winner->bytes,
             vi_select(rival_wins, vi_load(both->rival.bytes), vi_load(both->first.bytes)));
    vi_store(winner->factors,
             vi_select(rival_wins, vi_load(both->rival.factors), vi_load(both->first.factors)));
}

#endif
