/*
 * The kernels in this folder serve every format, and read its row as they run. They turn a group of
 * blocks on its side, so that a lane is a block and does just what the scalar code does. This file
 * follows kernel/quant/reference/block.h.
 */
#ifndef FP4_KERNEL_QUANT_GENERAL_LANES_H
#define FP4_KERNEL_QUANT_GENERAL_LANES_H

#include "kernel/quant/arrays.h"
#include "kernel/quant/scale_values.h"

/* LANES blocks, padded with zeros. Vector i holds the i-th value of each. */
typedef struct block_lanes {
    vfloat amax;
    vint x[FP4_MAX_BLOCK_SIZE];
    vint importance[FP4_MAX_BLOCK_SIZE];
    size_t size;
} block_lanes;

FP4_SHARED void load_lanes(vint *dst, size_t size, const void *src, fp4_dtype dtype, size_t count)
{
    float padded[LANES * FP4_MAX_BLOCK_SIZE];

    if (dtype != FP4_F32 || count < LANES * size) {
        simd_widen(padded, src, dtype, count);
        memset(padded + count, 0, (LANES * size - count) * sizeof *padded);
        src = padded;
    }
    for (size_t i = 0; i < size; i += 4)
        vi_load_columns(dst + i, (const uint8_t *)src + i * sizeof(float), size * sizeof(float));
}

FP4_SHARED vfloat lane_maxima(const vint *values, size_t size)
{
    vint max = vi_splat(0);

    for (size_t i = 0; i < size; i += 4) {
        FP4_UNROLL
        for (size_t j = 0; j < 4; j++)
            max = vi_max(max, vi_magnitude(vf_from_bits(values[i + j])));
    }
    return vf_from_bits(max);
}

typedef struct grid_lanes {
    vfloat max;
    vfloat least_normal;
    vint dropped_bits; /* of float32's mantissa */
    vint ties_fall_above;
    vint is_integer;
    vint is_twos_complement;
    vfloat stretch;
    vfloat step;
} grid_lanes;

/* A recipe, with what its grids need already in vectors. */
typedef struct recipe_lanes {
    grid_lanes grids[2];
    const fp4_recipe *recipe;
    const fp4_format_row *format;
    uint32_t flag;
} recipe_lanes;

FP4_SHARED void fill_grid(grid_lanes *out, fp4_grid grid, float stretch, float step)
{
    const fp4_minifloat *type = fp4_grids[grid].type;

    *out = (grid_lanes){
        .max = vf_splat(fp4_grid_max(grid)),
        .least_normal =
            vf_from_bits(vi_splat(fp4_minifloat_min_exponent(type) << FP4_F32_MANTISSA_BITS)),
        .dropped_bits = vi_splat(FP4_F32_MANTISSA_BITS - type->mantissa_bits),
        .ties_fall_above = vi_splat(fp4_grid_ties_fall_above(grid)),
        .is_integer = vi_splat(fp4_grids[grid].is_integer ? UINT32_MAX : 0),
        .is_twos_complement = vi_splat(fp4_grid_is_twos_complement(grid) ? UINT32_MAX : 0),
        .stretch = vf_splat(stretch),
        .step = vf_splat(step),
    };
}

FP4_INLINE void fill_recipe(recipe_lanes *out, const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;

    out->recipe = recipe;
    out->format = format;
    out->flag = fp4_second_grid_flag(format);
    fill_grid(&out->grids[0], format->grid, 1, 1);
    if (out->flag)
        fill_grid(&out->grids[1], format->second_grid, fp4_second_grid_inverse_step(format),
                  fp4_second_grid_step(format));
}

typedef struct scaling_lanes {
    const grid_lanes *grid;
    vfloat scale;
    vfloat unit;
    vfloat inverse; /* not under FP4_METHOD_DIVISION */
} scaling_lanes;

/* All lanes take `grid`, whatever their flags say. */
FP4_INLINE scaling_lanes scaling_on(const grid_lanes *grid, vint scales, const recipe_lanes *r)
{
    scaling_lanes s = {grid, .scale = scale_values(r->format, scales)};

    s.unit = s.inverse = vf_mul(s.scale, vf_splat(r->recipe->tensor_scale));
    if (r->recipe->method != FP4_METHOD_DIVISION)
        s.inverse = vf_from_bits(vi_and_not(vi_bits(vf_div(vf_splat(1), s.unit)),
                                            vi_equal(vi_bits(s.scale), vi_splat(0))));
    return s;
}

FP4_INLINE vint is_flagged(vint scales, const recipe_lanes *r)
{
    return vi_greater(vi_and(scales, vi_splat(r->flag)), vi_splat(0));
}

/* Each lane's own grid, by its scale's flag. It may point at `room`. */
FP4_INLINE const grid_lanes *grid_of_each(grid_lanes *room, vint scales, const recipe_lanes *r)
{
    if (!r->flag)
        return &r->grids[0];
    for (size_t at = 0; at < sizeof *room; at += sizeof(vint))
        vi_store((uint8_t *)room + at,
                 vi_select(is_flagged(scales, r), vi_load((const uint8_t *)&r->grids[1] + at),
                           vi_load((const uint8_t *)&r->grids[0] + at)));
    return room;
}

/* Before it is stretched, and with the sign of a zero kept. */
FP4_INLINE vfloat scaled(vfloat x, const scaling_lanes *s, bool divides)
{
    return divides ? vf_div(x, s->unit) : vf_mul(x, s->inverse);
}

/* A magnitude after adding a power of two whose last place is the grid's step there. */
typedef struct anchored {
    vint binade;
    vfloat anchor;
    vfloat sum;
} anchored;

FP4_INLINE anchored add_anchor(vfloat size, const grid_lanes *grid)
{
    vint bits = vi_bits(vf_min_positive(size, grid->max));
    anchored a;

    bits = vi_add(bits, vi_greater(bits, grid->ties_fall_above));
    a.binade = vi_max(vi_and(bits, vi_splat(FP4_F32_INF)), vi_bits(grid->least_normal));
    a.anchor = vf_from_bits(vi_add(a.binade, vi_left(grid->dropped_bits, FP4_F32_MANTISSA_BITS)));
    a.sum = vf_add(vf_from_bits(bits), a.anchor);
    return a;
}

FP4_INLINE vfloat anchored_value(anchored a)
{
    return vf_sub(a.sum, a.anchor);
}

FP4_INLINE vint anchored_code(anchored a, const grid_lanes *grid)
{
    return vi_add(vi_sub(vi_bits(a.sum), vi_bits(a.anchor)),
                  vi_right_each(vi_sub(a.binade, vi_bits(grid->least_normal)), grid->dropped_bits));
}

#endif
