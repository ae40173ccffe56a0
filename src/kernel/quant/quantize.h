/* The quantizing loop, and its copies for each format, method and input type. */
#ifndef FP4_KERNEL_QUANT_QUANTIZE_H
#define FP4_KERNEL_QUANT_QUANTIZE_H

#include "base/size.h"
#include "kernel/quant/contest.h"
#include "kernel/quant/elements.h"
#include "kernel/quant/general/quantize.h"
#include "kernel/quant/int8.h"

/*
 * Each stage runs over a whole tile of groups before the next begins: a scale is one long chain of
 * dependent steps, and so the chains overlap.
 */
typedef struct tile {
    const uint8_t *src;
    fp4_blocks dst;
    size_t groups;
    uintptr_t lookahead;
} tile;

#define TILE_GROUPS (64 / LANES)

FP4_INLINE const uint8_t *group_input(tile t, size_t g, variant v)
{
    return t.src + g * LANES * unquantized_block_bytes(v);
}

/*
 * Only the first stage reads new memory, which would leave the bus idle during the others. So the
 * long stages each ask for some quarters of a later group.
 */
FP4_INLINE void prefetch_quarters(tile t, size_t g, size_t first, size_t end, variant v)
{
    const size_t quarter = LANES * unquantized_block_bytes(v) / 4;

    FP4_UNROLL
    for (size_t offset = first * quarter; offset < end * quarter; offset += FP4_CACHE_LINE)
        prefetch((uintptr_t)group_input(t, g, v) + t.lookahead + offset);
}

FP4_INLINE void hold_contests(candidate *winners, tile t, const vfloat *maxima,
                              const fp4_recipe *recipe, variant v)
{
    contest contests[TILE_GROUPS];
    vfloat leads[TILE_GROUPS];

    for (size_t g = 0; g < t.groups; g++)
        open_contest(&contests[g], maxima[g], recipe, v);
    for (size_t g = 0; g < t.groups; g++) {
        prefetch_quarters(t, g, 1, 3, v);
        leads[g] = estimate_lead(&contests[g], group_input(t, g, v), v);
    }
    for (size_t g = 0; g < t.groups; g++)
        close_contest(&winners[g], &contests[g], group_input(t, g, v), maxima[g], leads[g], recipe,
                      v);
}

/* Returns the largest magnitude in each lane. */
FP4_INLINE vint quantize_tile(tile t, const fp4_recipe *recipe, variant v)
{
    const size_t prefetched = has_contest(v) ? 3 : 1;
    vfloat maxima[TILE_GROUPS];
    candidate scales[TILE_GROUPS];
    vint amax = vi_splat(0);

    for (size_t g = 0; g < t.groups; g++) {
        prefetch_quarters(t, g, 0, 1, v);
        maxima[g] = block_maxima(group_input(t, g, v), v);
        amax = vi_max(amax, vi_bits(maxima[g]));
    }
    if (recipe->rule == FP4_SCALE_SEARCH) {
        FP4_ROLLED
        for (size_t g = 0; g < t.groups; g++)
            take_scales(&scales[g], t.dst.scales + g * LANES, recipe, v);
    } else if (has_contest(v)) {
        hold_contests(scales, t, maxima, recipe, v);
    } else {
        for (size_t g = 0; g < t.groups; g++)
            choose_scales(&scales[g], maxima[g], recipe, v);
    }
    for (size_t g = 0; g < t.groups; g++) {
        const fp4_blocks out = fp4_blocks_after(t.dst, g * LANES, v.format);

        prefetch_quarters(t, g, prefetched, 4, v);
        vi_store_bytes(out.scales, vi_load(scales[g].bytes));
        round_group(out.codes, group_input(t, g, v), &scales[g], maxima[g], v);
    }
    return amax;
}

FP4_INLINE uint32_t quantize_groups(fp4_blocks dst, const uint8_t *src, size_t groups,
                                    const fp4_recipe *recipe, variant v)
{
    const fp4_recipe own_recipe = *recipe; /* which no store through `dst` can change */
    vint amax = vi_splat(0);

    for (size_t first = 0; first < groups; first += TILE_GROUPS) {
        const tile t = {
            .src = src + first * LANES * unquantized_block_bytes(v),
            .dst = fp4_blocks_after(dst, first * LANES, v.format),
            .groups = fp4_min_size(groups - first, TILE_GROUPS),
            .lookahead = own_recipe.lookahead,
        };
        amax = vi_max(amax, quantize_tile(t, &own_recipe, v));
    }
    return vi_reduce_max(amax);
}

FP4_INLINE uint32_t quantize_variant(fp4_blocks dst, const uint8_t *src, size_t groups,
                                     const fp4_recipe *recipe, const fp4_format_row *format,
                                     fp4_dtype dtype)
{
    if (fp4_has_four_over_six(format) && recipe->method == FP4_METHOD_FOUR_OVER_SIX)
        return quantize_groups(dst, src, groups, recipe,
                               (variant){format, FP4_METHOD_FOUR_OVER_SIX, dtype});
    return quantize_groups(dst, src, groups, recipe, (variant){format, format->method, dtype});
}

typedef uint32_t group_quantizer(fp4_blocks dst, const uint8_t *src, size_t groups,
                                 const fp4_recipe *recipe);

#define DEFINE_QUANTIZER(format, dtype)                                                            \
    static uint32_t quantize_##format##_##dtype(fp4_blocks dst, const uint8_t *src, size_t groups, \
                                                const fp4_recipe *recipe)                          \
    {                                                                                              \
        return quantize_variant(dst, src, groups, recipe, FP4_TUNED_ROW(format), dtype);           \
    }
#define LIST_QUANTIZER(format, dtype)  [(format)-FP4_MXFP4][dtype] = quantize_##format##_##dtype,
#define DEFINE_QUANTIZERS(format, ...) FP4_DTYPES(DEFINE_QUANTIZER, format)
#define LIST_QUANTIZERS(format, ...)   FP4_DTYPES(LIST_QUANTIZER, format)

FP4_TUNED_FORMATS(DEFINE_QUANTIZERS)
static group_quantizer *const group_quantizers[][FP4_DTYPE_COUNT] = {
    FP4_TUNED_FORMATS(LIST_QUANTIZERS)};

#ifdef NARROWER_KERNELS
#define quantize_tail NARROWER_KERNELS.quantize
#else
/* Less than a group, by way of buffers that hold a whole one. */
static uint32_t quantize_tail(fp4_blocks dst, const uint8_t *src, fp4_dtype dtype, size_t count,
                              const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;
    const size_t size = fp4_dtype_size(dtype);
    uint8_t values[LANES * FP4_MAX_TUNED_BLOCK * sizeof(float)];
    uint8_t codes[LANES * FP4_MAX_TUNED_BLOCK];
    uint8_t scales[LANES];
    const fp4_blocks whole = {codes, scales};

    memcpy(values, src, count * size);
    memset(values + count * size, 0, (LANES * format->info.block_size - count) * size);
    const uint32_t amax =
        group_quantizers[fp4_format_index(format)][dtype](whole, values, 1, recipe);
    fp4_copy_blocks(dst, whole, fp4_divide_up(count, format->info.block_size), format);
    return amax;
}
#endif

FP4_INLINE uint32_t quantize_tuned(fp4_blocks dst, const uint8_t *src, fp4_dtype dtype,
                                   size_t count, const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;
    const size_t groups = count / (LANES * format->info.block_size);
    const size_t done = groups * LANES * format->info.block_size;
    uint32_t amax =
        groups ? group_quantizers[fp4_format_index(format)][dtype](dst, src, groups, recipe) : 0;

    if (done < count)
        amax = fp4_max_u32(amax, quantize_tail(fp4_blocks_after(dst, groups * LANES, format),
                                               src + done * fp4_dtype_size(dtype), dtype,
                                               count - done, recipe));
    return amax;
}

/* The general kernel finds the scales, and the tuned one rounds while the values are in cache. */
FP4_INLINE uint32_t search_tuned(fp4_blocks dst, const uint8_t *src, fp4_dtype dtype, size_t count,
                                 fp4_recipe recipe)
{
    const fp4_format_row *format = recipe.format;
    const size_t group_values = LANES * format->info.block_size;
    uint32_t amax = 0;

    while (count >= group_values) {
        const size_t groups = fp4_min_size(count, CHUNK_VALUES) / group_values;
        const size_t values = groups * group_values;

        store_general_scales(dst.scales, src, dtype, values, &recipe);
        amax = fp4_max_u32(
            amax, group_quantizers[fp4_format_index(format)][dtype](dst, src, groups, &recipe));
        dst = fp4_blocks_after(dst, groups * LANES, format);
        src += values * fp4_dtype_size(dtype);
        count -= values;
        if (recipe.importance)
            recipe.importance += values;
    }
    return count ? fp4_max_u32(amax, quantize_generally(dst, src, dtype, count, &recipe)) : amax;
}

static uint32_t simd_quantize(fp4_blocks dst, const uint8_t *src, fp4_dtype dtype, size_t count,
                              const fp4_recipe *recipe)
{
    uint32_t amax;

    if (fp4_is_tuned(recipe->format) && fp4_is_plain(recipe))
        amax = quantize_tuned(dst, src, dtype, count, recipe);
    else if (fp4_is_tuned(recipe->format) && recipe->rule == FP4_SCALE_SEARCH)
        amax = search_tuned(dst, src, dtype, count, *recipe);
    else if (recipe->method == FP4_METHOD_GGML)
        amax = quantize_int8(dst, src, dtype, count, recipe);
    else
        amax = quantize_generally(dst, src, dtype, count, recipe);

    /* The loops spend nothing on NaN and Inf. The call is failing, so it may take its time. */
    return amax < FP4_F32_INF ? amax : fp4_scalar_quantize(dst, src, dtype, count, recipe);
}

#endif
