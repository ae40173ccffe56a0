/* Quantizing in any format. It follows kernel/quant/reference/quantize.c. */
#ifndef FP4_KERNEL_QUANT_GENERAL_QUANTIZE_H
#define FP4_KERNEL_QUANT_GENERAL_QUANTIZE_H

#include "base/bytes.h"
#include "kernel/quant/general/search.h"

#define GENERAL_PREFETCH_BYTES 4096

FP4_INLINE vfloat noise_at(vint indexes, const fp4_recipe *recipe)
{
    vint hash = vi_add(indexes, vi_splat(recipe->noise_keys[0]));

    hash = vi_mul(vi_xor(hash, vi_right(hash, 16)), vi_splat(FP4_NOISE_FIRST_FACTOR));
    hash = vi_xor(hash, vi_splat(recipe->noise_keys[1]));
    hash = vi_mul(vi_xor(hash, vi_right(hash, 15)), vi_splat(FP4_NOISE_SECOND_FACTOR));
    return vf_mul(vf_from_int(vi_right(vi_xor(hash, vi_right(hash, 16)), 8)), vf_splat(0x1p-24F));
}

/* What to add to the nearest code: -1, 0 or 1. */
FP4_INLINE vint stochastic_moves(vfloat size, anchored nearest, const grid_lanes *grid,
                                 vfloat noise)
{
    const vfloat distance = vf_sub(vf_min_positive(size, grid->max), anchored_value(nearest));
    const vint binade = vi_bits(vf_binade(size, 0));
    const vfloat step =
        vf_from_bits(vi_add(vi_max(binade, vi_bits(grid->least_normal)),
                            vi_left(vi_sub(grid->dropped_bits, vi_splat(FP4_F32_MANTISSA_BITS)),
                                    FP4_F32_MANTISSA_BITS)));
    const vint direction = vi_or(vf_less(distance, vf_splat(0)), vi_splat(1));

    return vi_and(direction, vf_less(vf_mul(noise, step), vf_abs(distance)));
}

FP4_INLINE vint with_signs_of(vfloat y, vint codes, const grid_lanes *grid, uint32_t sign_bit)
{
    const vint has_no_sign = vi_and(grid->is_integer, vi_equal(codes, vi_splat(0)));
    const vint is_negative = vi_and_not(vi_greater(vi_splat(0), vi_bits(y)), has_no_sign);
    const vint negated = vi_select(grid->is_twos_complement, vi_sub(vi_splat(2 * sign_bit), codes),
                                   vi_or(codes, vi_splat(sign_bit)));

    return vi_select(is_negative, negated, codes);
}

/* Each word gets four codes. `start` is the group's place in its run. */
FP4_INLINE void round_lanes(uint32_t (*words)[LANES], const block_lanes *in, vint scales,
                            size_t start, const recipe_lanes *r)
{
    const fp4_recipe recipe = *r->recipe; /* which no store can change */
    const uint32_t bits = (uint32_t)r->format->info.element_bits;
    const vfloat zero = vf_splat(recipe.method == FP4_METHOD_POWER_OF_TWO ? -0.0F : 0.0F);
    const vint starts =
        vi_add(vi_mul(lane_numbers(), vi_splat((uint32_t)in->size)), vi_splat((uint32_t)start));
    grid_lanes room;
    const scaling_lanes s = scaling_on(grid_of_each(&room, scales, r), scales, r);
    const grid_lanes grid = *s.grid;
    const vint field = vi_splat((uint32_t)(UINT64_C(0xFFFFFFFF) >> (32 - 4 * bits)));
    vint word = vi_splat(0);

    for (size_t i = in->size; i-- > 0;) {
        const vfloat x = vf_from_bits(in->x[i]);
        const vfloat y =
            vf_mul(vf_add(scaled(x, &s, recipe.method == FP4_METHOD_DIVISION), zero), grid.stretch);
        const anchored nearest = add_anchor(vf_abs(y), &grid);
        vint codes = anchored_code(nearest, &grid);

        if (recipe.is_stochastic)
            codes = vi_add(
                codes, stochastic_moves(vf_abs(y), nearest, &grid,
                                        noise_at(vi_add(starts, vi_splat((uint32_t)i)), &recipe)));
        word = vi_or(vi_left(word, bits), with_signs_of(y, codes, &grid, 1U << (bits - 1)));
        vi_store(words[i / 4], vi_and(word, field));
    }
}

/* `left` counts the values from this group to the end of the run. */
FP4_INLINE void store_lanes(fp4_blocks dst, uint32_t (*words)[LANES], vint scales, size_t left,
                            const fp4_format_row *row)
{
    const fp4_format_row format = *row; /* which no store can change */
    const size_t bits = format.info.element_bits;
    uint8_t codes[LANES * FP4_MAX_BLOCK_SIZE + sizeof(uint64_t)];
    uint32_t scale_words[LANES];
    /* Each store runs past its codes, which does no harm where the next group's follow. */
    const bool is_direct = left >= 2 * LANES * format.info.block_size;
    const size_t count = fp4_min_size(left, LANES * format.info.block_size);
    uint8_t *next = is_direct ? dst.codes : codes;

    FP4_ROLLED
    for (size_t lane = 0; lane < LANES; lane++)
        for (size_t i = 0; i < format.info.block_size / 4; i += 2, next += bits)
            fp4_store_le64(next, words[i][lane] | (uint64_t)words[i + 1][lane] << 4 * bits);
    if (!is_direct)
        memcpy(dst.codes, codes, fp4_code_bytes(&format, count));

    if (format.info.scale_bytes == 1 && count == LANES * format.info.block_size) {
        vi_store_bytes(dst.scales, scales);
        return;
    }
    vi_store(scale_words, scales);
    FP4_ROLLED
    for (size_t lane = 0; lane * format.info.block_size < count; lane++)
        fp4_store_scale(&format, dst.scales, lane, scale_words[lane]);
}

FP4_INLINE vint choose_general_scales(const block_lanes *in, const recipe_lanes *r)
{
    const fp4_recipe *recipe = r->recipe;
    vint scales;

    if (!r->format->scale_type)
        return vi_splat(0);
    if (recipe->method == FP4_METHOD_POWER_OF_TWO)
        scales = power_of_two_scales(vf_mul(in->amax, vf_splat(recipe->inverse_scale)), r);
    else if (recipe->method == FP4_METHOD_DIVISION)
        scales = scales_by_division(in->amax, r);
    else
        scales = scales_by_reciprocal(in, r);

    if (recipe->rule == FP4_SCALE_SEARCH)
        return search_scales(in, scales, r);
    return recipe->is_stochastic ? without_saturation(scales, in->amax, r) : scales;
}

/* With no room for codes, it only stores scales: then these are bytes, and the groups are whole. */
FP4_SHARED uint32_t quantize_generally(fp4_blocks dst, const uint8_t *src, fp4_dtype dtype,
                                       size_t count, const fp4_recipe *recipe)
{
    const size_t size = recipe->format->info.block_size;
    const size_t group_bytes = LANES * size * fp4_dtype_size(dtype);
    uint32_t words[FP4_MAX_BLOCK_SIZE / 4][LANES];
    vint amax = vi_splat(0);
    recipe_lanes r;
    block_lanes in;

    fill_recipe(&r, recipe);
    in.size = size;
    for (size_t start = 0, block = 0; start < count; start += LANES * size, block += LANES) {
        const size_t values = fp4_min_size(LANES * size, count - start);
        const uint8_t *first = src + start * fp4_dtype_size(dtype);

        for (size_t at = 0; at < group_bytes; at += FP4_CACHE_LINE)
            prefetch((uintptr_t)first + GENERAL_PREFETCH_BYTES + at);
        if (recipe->envelope) {
            load_lanes(in.x, size, recipe->envelope + start, FP4_F32, values);
            in.amax = lane_maxima(in.x, size);
        }
        load_lanes(in.x, size, first, dtype, values);
        if (!recipe->envelope)
            in.amax = lane_maxima(in.x, size);
        if (recipe->importance)
            load_lanes(in.importance, size, recipe->importance + start, FP4_F32, values);
        amax = vi_max(amax, vi_bits(in.amax));

        const vint scales = choose_general_scales(&in, &r);
        if (!dst.codes) {
            vi_store_bytes(dst.scales + block, scales);
            continue;
        }
        round_lanes(words, &in, scales, start, &r);
        store_lanes(fp4_blocks_after(dst, block, r.format), words, scales, count - start, r.format);
    }
    return vi_reduce_max(amax);
}

#endif
