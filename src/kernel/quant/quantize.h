/*
 * The quantizing kernel of the tuned formats.
 *
 *     Input        consecutive values in f32, bf16 or f16, taken a group of LANES blocks at a time
 *     Output       two codes to a byte, and a scale byte for each block
 *     Parameters   a variant: the format, the method and the input's type
 *     Built on     maxima.h for the blocks' maxima, scales.h or candidates.h for their scales, and
 *                  elements.h for rounding
 */
#ifndef FP4_KERNEL_QUANT_QUANTIZE_H
#define FP4_KERNEL_QUANT_QUANTIZE_H

#include "base/size.h"
#include "kernel/quant/candidates.h"
#include "kernel/quant/elements.h"
#include "kernel/quant/general/quantize.h"
#include "kernel/quant/int8.h"

/*
 * Each stage runs over a whole batch of groups before the next begins: a scale is one long chain of
 * dependent steps, and so the chains overlap.
 */
typedef struct group_batch {
    const uint8_t *src;
    fp4_blocks dst;
    size_t groups;
    uintptr_t lookahead;
} group_batch;

#define BATCH_GROUPS (64 / LANES)

FP4_INLINE const uint8_t *group_input(group_batch t, size_t g, variant v)
{
    return t.src + g * LANES * unquantized_block_bytes(v);
}

/*
 * Only the first stage reads new memory, which would leave the bus idle during the others. So the
 * long stages each prefetch some quarters of a later group.
 */
FP4_INLINE void prefetch_quarters(group_batch t, size_t g, size_t first, size_t end, variant v)
{
    const size_t quarter = LANES * unquantized_block_bytes(v) / 4;

    FP4_UNROLL
    for (size_t offset = first * quarter; offset < end * quarter; offset += FP4_CACHE_LINE)
        prefetch((uintptr_t)group_input(t, g, v) + t.lookahead + offset);
}

FP4_INLINE void choose_between_two(candidate *winners, group_batch t, const vfloat *maxima,
                                   const fp4_recipe *recipe, variant v)
{
    candidate_pair pairs[BATCH_GROUPS];
    vfloat differences[BATCH_GROUPS];

    for (size_t g = 0; g < t.groups; g++)
        make_candidates(&pairs[g], maxima[g], recipe, v);
    for (size_t g = 0; g < t.groups; g++) {
        prefetch_quarters(t, g, 1, 3, v);
        differences[g] = estimate_difference(&pairs[g], group_input(t, g, v), v);
    }
    for (size_t g = 0; g < t.groups; g++)
        pick_winner(&winners[g], &pairs[g], group_input(t, g, v), maxima[g], differences[g], recipe,
                    v);
}

/* Returns the largest magnitude in each lane. */
FP4_INLINE vint quantize_batch(group_batch t, const fp4_recipe *recipe, variant v)
{
    const size_t prefetched = has_two_candidates(v) ? 3 : 1;
    vfloat maxima[BATCH_GROUPS];
    candidate scales[BATCH_GROUPS];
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
    } else if (has_two_candidates(v)) {
        choose_between_two(scales, t, maxima, recipe, v);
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

    for (size_t first = 0; first < groups; first += BATCH_GROUPS) {
        const group_batch t = {
            .src = src + first * LANES * unquantized_block_bytes(v),
            .dst = fp4_blocks_after(dst, first * LANES, v.format),
            .groups = fp4_min_size(groups - first, BATCH_GROUPS),
            .lookahead = own_recipe.lookahead,
        };
        amax = vi_max(amax, quantize_batch(t, &own_recipe, v));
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
    static uint32_t FP4_ISA_KERNEL(quantize_##format##_##dtype)(                                   \
        fp4_blocks dst, const uint8_t *src, size_t groups, const fp4_recipe *recipe)               \
    {                                                                                              \
        return quantize_variant(dst, src, groups, recipe, FP4_TUNED_ROW(format), dtype);           \
    }
#define LIST_QUANTIZER(format, dtype)                                                              \
    [(format)-FP4_MXFP4][dtype] = FP4_ISA_KERNEL(quantize_##format##_##dtype),
#define DEFINE_QUANTIZERS(format, ...) FP4_DTYPES(DEFINE_QUANTIZER, format)
#define LIST_QUANTIZERS(format, ...)   FP4_DTYPES(LIST_QUANTIZER, format)

FP4_COMPILED_FORMATS(DEFINE_QUANTIZERS)
static group_quantizer *const group_quantizers[][FP4_DTYPE_COUNT] = {
    FP4_COMPILED_FORMATS(LIST_QUANTIZERS)};

#ifdef NARROWER_KERNELS
#define QUANTIZE_TAIL NARROWER_KERNELS.quantize
#else
#define QUANTIZE_TAIL quantize_padded

/* Less than a group, by way of buffers that hold a whole one. */
static uint32_t quantize_padded(fp4_blocks dst, const uint8_t *src, fp4_dtype dtype, size_t count,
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
        amax = fp4_max_u32(amax, QUANTIZE_TAIL(fp4_blocks_after(dst, groups * LANES, format),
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
