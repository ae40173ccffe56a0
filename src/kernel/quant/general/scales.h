/*
 * Chooses a chunk's scales, a group of blocks at a time. It follows fp4_scalar_choose_scale() in
 * kernel/quant/reference/scales.c.
 */
#ifndef FP4_KERNEL_QUANT_GENERAL_SCALES_H
#define FP4_KERNEL_QUANT_GENERAL_SCALES_H

#include "kernel/quant/general/search.h"

/* Part of a run. */
typedef struct chunk {
    const uint8_t *src;
    fp4_dtype dtype;
    size_t start; /* within the run */
    size_t count;
    size_t blocks;
} chunk;

/* By block. Each stage runs over a whole chunk, so that its long chains of steps overlap. */
typedef struct chunk_scales {
    _Alignas(vint) uint32_t maxima[CHUNK_BLOCKS];
    uint32_t words[CHUNK_BLOCKS]; /* to store */
    float values[CHUNK_BLOCKS];
} chunk_scales;

FP4_INLINE vfloat tops_under(vint scales, const recipe_lanes *r)
{
    return vf_mul(r->rule.top, units_under(scales, r));
}

FP4_INLINE vint without_saturation(vint scales, vfloat amax, const recipe_lanes *r)
{
    const vint saturates = vf_less(tops_under(scales, r), amax);
    const vint stays_finite =
        vf_less(tops_under(vi_add(scales, vi_splat(1)), r), vf_from_bits(vi_splat(FP4_F32_INF)));

    return vi_sub(scales, vi_and(saturates, stays_finite));
}

FP4_INLINE bool compares_errors(const recipe_lanes *r)
{
    return r->flag || r->recipe->method == FP4_METHOD_FOUR_OVER_SIX ||
           r->recipe->rule == FP4_SCALE_SEARCH;
}

FP4_INLINE void gather_maxima(uint32_t maxima[CHUNK_BLOCKS], const chunk *c, const recipe_lanes *r)
{
    if (r->recipe->maxima) {
        vi_store(maxima + (c->blocks - 1) / LANES * LANES, vi_splat(0));
        memcpy(maxima, r->recipe->maxima + (c->start >> r->block_shift),
               c->blocks * sizeof *maxima);
    } else {
        find_maxima(maxima, c->src, c->dtype, c->count, r->format->info.block_size);
    }
}

FP4_INLINE rounded standard_scales(vfloat amax, const recipe_lanes *r)
{
    if (r->recipe->method == FP4_METHOD_POWER_OF_TWO)
        return power_of_two_scales(vf_mul(amax, r->rule.inverse_scale), r->recipe->rule,
                                   r->format->grid);
    return r->recipe->method == FP4_METHOD_DIVISION ? scales_by_division(amax, &r->rule)
                                                    : scales_by_reciprocal(amax, 1, &r->rule);
}

/* Improves on the standard scales, where the rule asks for more than a block's maximum. */
FP4_NOINLINE void refine_scales(chunk_scales *restrict out, const chunk *c, const recipe_lanes *r)
{
    const fp4_recipe *recipe = r->recipe;
    block_lanes in;

    in.size = r->format->info.block_size;
    for (size_t block = 0, first = 0; block < c->blocks; block += LANES, first += LANES * in.size) {
        const size_t count = fp4_min_size(LANES * in.size, c->count - first);
        const vfloat amax = vf_load(out->maxima + block);
        rounded scales = {vi_load(out->words + block), vf_load(out->values + block)};

        if (compares_errors(r))
            load_lanes(in.x, in.size, c->src + first * fp4_dtype_size(c->dtype), c->dtype, count);
        if (recipe->importance)
            load_lanes(in.importance, in.size, recipe->importance + c->start + first, FP4_F32,
                       count);

        if (recipe->rule == FP4_SCALE_SEARCH)
            scales.code = search_scales(&in, scales.code, r);
        else if (compares_errors(r))
            scales = choose_between_two_generally(&in, amax, scales, r);
        if (recipe->is_stochastic)
            scales.code = without_saturation(scales.code, amax, r);
        if (recipe->is_stochastic || recipe->rule == FP4_SCALE_SEARCH)
            scales.value = scale_values(r->format, scales.code);
        vi_store(out->words + block, scales.code);
        vf_store(out->values + block, scales.value);
    }
}

/* Returns the largest magnitude. */
FP4_NOINLINE uint32_t choose_chunk_scales(chunk_scales *restrict out, const chunk *c,
                                          const recipe_lanes *r)
{
    vint largest = vi_splat(0);

    gather_maxima(out->maxima, c, r);
    for (size_t block = 0; block < c->blocks; block += LANES) {
        const vfloat amax = vf_load(out->maxima + block);
        const rounded scales = standard_scales(amax, r);

        vi_store(out->words + block, scales.code);
        vf_store(out->values + block, scales.value);
        largest = vi_max(largest, vi_bits(amax));
    }
    if (compares_errors(r) || r->recipe->is_stochastic)
        refine_scales(out, c, r);
    return vi_reduce_max(largest);
}

#endif
