/*
 * Rules that compare errors turn a group of blocks on its side, so that a lane is a block and does
 * just what the scalar code does. It is built on a transposing load.
 */
#ifndef FP4_KERNEL_QUANT_GENERAL_LANES_H
#define FP4_KERNEL_QUANT_GENERAL_LANES_H

#include "kernel/quant/general/blocks.h"
#include "kernel/quant/scale_rules.h"

/* A recipe, with what its rule and its grids need already in vectors. */
typedef struct recipe_lanes {
    rule_lanes rule;
    grid_lanes grids[2];
    const fp4_recipe *recipe;
    const fp4_format_row *format;
    uint32_t flag;
    uint32_t block_shift; /* the logarithm of the block size */
} recipe_lanes;

FP4_NOINLINE void fill_recipe(recipe_lanes *out, const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;

    out->rule = lanes_of_rule(format, recipe);
    out->recipe = recipe;
    out->format = format;
    out->flag = fp4_second_grid_flag(format);
    out->block_shift = fp4_log2(format->info.block_size);
    out->grids[0] = lanes_of_grid(format, false);
    if (out->flag)
        out->grids[1] = lanes_of_grid(format, true);
}

FP4_NOINLINE vfloat units_under(vint scales, const recipe_lanes *r)
{
    return vf_mul(scale_values(r->format, scales), r->rule.tensor_scale);
}

/* LANES blocks, padded with zeros. Vector i holds the i-th value of each. */
typedef struct block_lanes {
    vint x[FP4_MAX_TUNED_BLOCK];
    vint importance[FP4_MAX_TUNED_BLOCK];
    size_t size;
} block_lanes;

FP4_NOINLINE void load_lanes(vint *dst, size_t size, const void *src, fp4_dtype dtype, size_t count)
{
    _Alignas(vint) float padded[LANES * FP4_MAX_TUNED_BLOCK];

    if (dtype != FP4_F32 || count < LANES * size) {
        simd_widen(padded, src, dtype, count);
        if (count < LANES * size)
            memset(padded + count, 0, (LANES * size - count) * sizeof *padded);
        src = padded;
    }
    for (size_t i = 0; i < size; i += 4)
        vi_load_columns(dst + i, (const uint8_t *)src + i * sizeof(float), size * sizeof(float));
}

FP4_INLINE vfloat lane_maxima(const vint *values, size_t size)
{
    vint max = vi_splat(0);

    for (size_t i = 0; i < size; i += 4) {
        FP4_UNROLL
        for (size_t j = 0; j < 4; j++)
            max = vi_max(max, vi_magnitude(vf_from_bits(values[i + j])));
    }
    return vf_from_bits(max);
}

#endif
