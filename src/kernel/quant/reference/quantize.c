/* The definition of quantizing: each block gets a scale, and then its codes. */
#include "kernel/quant/reference/block.h"

#include <math.h>

/* In [0, 1), for the index-th value of the run. */
static float noise_at(size_t index, const fp4_recipe *recipe)
{
    uint32_t hash = recipe->noise_keys[0] + (uint32_t)index;

    hash = (hash ^ hash >> 16) * FP4_NOISE_FIRST_FACTOR ^ recipe->noise_keys[1];
    hash = (hash ^ hash >> 15) * FP4_NOISE_SECOND_FACTOR;
    return (float)((hash ^ hash >> 16) >> 8) * 0x1p-24F;
}

/* The farther neighbour is taken as often as y is far from the nearer. */
static uint32_t stochastic_code(float y, fp4_grid grid, float noise)
{
    const float size = fminf(fabsf(y), fp4_grid_max(grid));
    const uint32_t nearest = fp4_nearest_code(size, grid);
    const float value = fp4_grid_decode(grid, nearest);

    if (size == value)
        return nearest;

    const uint32_t other = size > value ? nearest + 1 : nearest - 1;
    return noise * fabsf(fp4_grid_decode(grid, other) - value) < fabsf(size - value) ? other
                                                                                     : nearest;
}

/*
 * As ggml's quantize_row_q8_0_ref(), wherever that stays finite. A scale that would round to Inf
 * saturates instead, and so do its codes. Where the reciprocal overflows, the codes are zero, as
 * the scale is. Returns the scale.
 */
static uint32_t quantize_as_ggml(uint8_t *codes, const fp4_block *in, const fp4_format_row *format)
{
    const float top = fp4_grid_max(format->grid);
    const float ideal = in->amax / top;
    const uint32_t scale = fp4_minifloat_encode_nearest(format->scale_type, ideal);
    const float divisor = ideal < FP4_F16_OVERFLOWS_FROM ? ideal : fp4_scale_value(format, scale);
    const float inverse = divisor > 0x1p-128F ? 1 / divisor : 0;

    for (size_t i = 0; i < in->size; i++) {
        const float y = in->x[i] * inverse;
        const float size = fabsf(y) < top ? fabsf(y) : top;
        const int32_t below = (int32_t)size;
        const int32_t code = below + (size - (float)below >= 0.5F);

        codes[i] = (uint8_t)(y < 0 ? -code : code);
    }
    return scale;
}

/* Returns the scale. */
static uint32_t quantize_block(uint8_t *codes, const fp4_block *in, const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;

    if (!isfinite(in->amax)) {
        memset(codes, format->scale_type ? 0 : (int)fp4_grids[format->grid].type->nan_code,
               in->size);
        return format->scale_type ? format->scale_type->nan_code : 0;
    }
    if (recipe->method == FP4_METHOD_GGML)
        return quantize_as_ggml(codes, in, format);

    const uint32_t scale = fp4_scalar_choose_scale(in, recipe);
    const fp4_scaling s = fp4_scaling_of(scale, recipe);

    for (size_t i = 0; i < in->size; i++) {
        const float y = fp4_scaled(in->x[i], &s);
        const uint32_t code = recipe->is_stochastic
                                  ? stochastic_code(y, s.grid, noise_at(in->start + i, recipe))
                                  : fp4_nearest_code(y, s.grid);

        codes[i] = (uint8_t)fp4_signed_code(code, signbit(y), s.grid);
    }
    return scale;
}

static void read_padded(float *dst, size_t size, const void *src, fp4_dtype dtype, size_t count)
{
    fp4_scalar_widen(dst, src, dtype, count);
    memset(dst + count, 0, (size - count) * sizeof *dst);
}

uint32_t fp4_scalar_quantize(fp4_blocks dst, const uint8_t *src, fp4_dtype dtype, size_t count,
                             const fp4_recipe *recipe)
{
    const fp4_format_row *format = recipe->format;
    fp4_block in = {.size = format->info.block_size};
    uint8_t codes[FP4_MAX_BLOCK_SIZE] = {0};
    uint32_t run_amax = 0;

    for (size_t block = 0; in.start < count; in.start += in.size, block++) {
        const size_t size = fp4_min_size(in.size, count - in.start);

        read_padded(in.x, in.size, src + in.start * fp4_dtype_size(dtype), dtype, size);
        if (recipe->importance)
            read_padded(in.importance, in.size, recipe->importance + in.start, FP4_F32, size);

        const uint32_t amax = recipe->maxima
                                  ? recipe->maxima[block]
                                  : fp4_scalar_amax((const uint8_t *)in.x, FP4_F32, size);
        in.amax = fp4_from_bits(amax);
        run_amax = fp4_max_u32(run_amax, amax);

        fp4_store_scale(format, dst.scales, block, quantize_block(codes, &in, recipe));
        fp4_pack_codes(dst.codes + block * fp4_block_bytes(format), codes, size, format);
    }
    return run_amax;
}
