/*
 * int8_g32 under the standard rule, and its decoding. Its codes are whole bytes, so they need none
 * of the general kernels' packing. It follows quantize_as_ggml() in
 * kernel/quant/reference/quantize.c.
 *
 *     Input        consecutive values in f32, bf16 or f16, taken LANES blocks of 32 at a time
 *     Output       a signed byte for each value, and a float16 scale for each block
 *     Parameters   the floats' type
 *     Built on     the conversions between float32 and int32, and to and from float16
 */
#ifndef FP4_KERNEL_QUANT_INT8_H
#define FP4_KERNEL_QUANT_INT8_H

#include "kernel/quant/group.h"

#define INT8_BLOCK ((size_t)32)
#define INT8_GROUP (LANES * INT8_BLOCK)

static const fp4_format_row int8_shape = {
    .info = {.block_size = INT8_BLOCK, .element_bits = 8, .scale_bytes = sizeof(uint16_t)}};

/*
 * Ties go away from zero. Below 2^22 a tie's last bit is clear, so setting that bit takes it just
 * past the middle, and takes no other value to or across one.
 */
FP4_INLINE vint round_away(vfloat y)
{
    return vi_from_float(vf_from_bits(vi_or(vi_bits(y), vi_splat(1))));
}

FP4_INLINE void round_int8_group(uint8_t *codes, const uint8_t *src, const float inverses[LANES],
                                 uintptr_t lookahead, variant v)
{
    /* The fewest blocks that make whole vectors of bytes. */
    const size_t span = fp4_divide_up(sizeof(vint), INT8_BLOCK);

    FP4_ROLLED
    for (size_t block = 0; block < LANES; block += span) {
        FP4_UNROLL
        for (size_t at = 0; at < span * unquantized_block_bytes(v); at += FP4_CACHE_LINE)
            prefetch((uintptr_t)src + lookahead + at);
        FP4_UNROLL
        for (size_t first = 0; first < span * INT8_BLOCK; first += sizeof(vint)) {
            vint integers[4];

            FP4_UNROLL
            for (size_t i = 0; i < 4; i++) {
                const size_t at = first + i * LANES;

                integers[i] = round_away(
                    vf_mul(load_values(src, at, v), vf_splat(inverses[block + at / INT8_BLOCK])));
            }
            vi_store(codes + first, vb_to_memory_order(vb_from_ints(integers)));
        }
        src += span * unquantized_block_bytes(v);
        codes += span * INT8_BLOCK;
    }
}

FP4_INLINE uint32_t quantize_int8_groups_of(fp4_blocks dst, const uint8_t *src, size_t groups,
                                            const fp4_recipe *recipe, variant v)
{
    vint amax = vi_splat(0);

    for (size_t g = 0; g < groups; g++, src += LANES * unquantized_block_bytes(v)) {
        const fp4_blocks out = fp4_blocks_after(dst, g * LANES, v.format);
        const vfloat maxima = block_maxima(src, v);
        const vfloat ideal = vf_div(maxima, vf_splat(fp4_grid_max(FP4_GRID_INT8)));
        const vint inverse = vi_bits(vf_div(vf_splat(1), ideal));
        float inverses[LANES];
        uint16_t scales[2 * LANES];

        amax = vi_max(amax, vi_bits(maxima));
        /* Only blocks whose scale saturates need a clamp, and no model has any. */
        if (!vi_all(vf_less(ideal, vf_splat(FP4_F16_OVERFLOWS_FROM)))) {
            fp4_scalar_quantize(out, src, v.dtype, INT8_GROUP, recipe);
            continue;
        }
        vi_store(scales, vf_narrow_to_f16(ideal, ideal));
        memcpy(out.scales, scales, LANES * sizeof *scales);
        vi_store(inverses, vi_and_not(inverse, vi_equal(inverse, vi_splat(FP4_F32_INF))));
        round_int8_group(out.codes, src, inverses, recipe->lookahead, v);
    }
    return vi_reduce_max(amax);
}

FP4_NOINLINE uint32_t quantize_int8_groups(fp4_blocks dst, const uint8_t *src, fp4_dtype dtype,
                                           size_t groups, const fp4_recipe *recipe)
{
    if (dtype == FP4_F32)
        return quantize_int8_groups_of(dst, src, groups, recipe,
                                       (variant){&int8_shape, .dtype = FP4_F32});
    if (dtype == FP4_BF16)
        return quantize_int8_groups_of(dst, src, groups, recipe,
                                       (variant){&int8_shape, .dtype = FP4_BF16});
    return quantize_int8_groups_of(dst, src, groups, recipe,
                                   (variant){&int8_shape, .dtype = FP4_F16});
}

/* What is less than a group goes by way of buffers that hold a whole one. */
FP4_NOINLINE uint32_t quantize_int8(fp4_blocks dst, const uint8_t *src, fp4_dtype dtype,
                                    size_t count, const fp4_recipe *recipe)
{
    const size_t size = fp4_dtype_size(dtype);
    const size_t groups = count / INT8_GROUP;
    const size_t left = count % INT8_GROUP;
    const uint32_t amax = quantize_int8_groups(dst, src, dtype, groups, recipe);
    uint8_t values[INT8_GROUP * sizeof(float)];
    uint8_t codes[INT8_GROUP];
    uint8_t scales[LANES * sizeof(uint16_t)];

    if (left == 0)
        return amax;
    memcpy(values, src + (count - left) * size, left * size);
    memset(values + left * size, 0, (INT8_GROUP - left) * size);

    const uint32_t last =
        quantize_int8_groups((fp4_blocks){codes, scales}, values, dtype, 1, recipe);
    dst = fp4_blocks_after(dst, groups * LANES, &int8_shape);
    memcpy(dst.codes, codes, left);
    memcpy(dst.scales, scales, fp4_divide_up(left, INT8_BLOCK) * sizeof(uint16_t));
    return fp4_max_u32(amax, last);
}

/*
 * Up to LANES scales, times 2^-24, which is exact. Codes then get their signs by moving to the top
 * of their lanes.
 */
FP4_INLINE void decode_int8_scales(float dst[LANES], const uint8_t *scales, size_t blocks)
{
    uint8_t padded[LANES * sizeof(uint16_t)] = {0};

    if (blocks < LANES)
        scales = memcpy(padded, scales, blocks * sizeof(uint16_t));

    const vfloat values = vf_load_f16(scales);
    vf_store(dst,
             vf_select(vi_greater(vi_splat(FP4_F32_INF), vi_magnitude(values)),
                       vf_mul(values, vf_splat(0x1p-24F)), vf_from_bits(vi_splat(FP4_F32_NAN))));
}

FP4_INLINE vfloat decode_int8_vector(const uint8_t *codes, vfloat scale)
{
    return vf_mul(vf_from_int(vi_left(vi_load_bytes(codes), 24)), scale);
}

FP4_INLINE void dequantize_int8_blocks(uint8_t *dst, bool stream, fp4_blocks src, size_t blocks,
                                       variant v)
{
    for (size_t first = 0; first < blocks; first += LANES) {
        const size_t count = fp4_min_size(LANES, blocks - first);
        float scales[LANES];

        decode_int8_scales(scales, src.scales + first * sizeof(uint16_t), count);
        FP4_ROLLED
        for (size_t block = 0; block < count; block++) {
            const vfloat scale = vf_splat(scales[block]);

            FP4_UNROLL
            for (size_t i = 0; i < INT8_BLOCK; i += 2 * LANES) {
                const vfloat values[2] = {decode_int8_vector(src.codes + i, scale),
                                          decode_int8_vector(src.codes + i + LANES, scale)};

                write_two_vectors(dst + i * fp4_dtype_size(v.dtype), stream, values, v);
            }
            dst += unquantized_block_bytes(v);
            src.codes += INT8_BLOCK;
        }
    }
}

FP4_NOINLINE void dequantize_int8(uint8_t *dst, fp4_dtype dtype, fp4_blocks src, size_t count,
                                  const fp4_decoding *decoding)
{
    const size_t blocks = count / INT8_BLOCK;
    const size_t bytes = blocks * INT8_BLOCK * fp4_dtype_size(dtype);
    const bool stream = should_stream(dst, bytes, decoding);

    if (dtype == FP4_F32)
        dequantize_int8_blocks(dst, stream, src, blocks, (variant){&int8_shape, .dtype = FP4_F32});
    else if (dtype == FP4_BF16)
        dequantize_int8_blocks(dst, stream, src, blocks, (variant){&int8_shape, .dtype = FP4_BF16});
    else
        dequantize_int8_blocks(dst, stream, src, blocks, (variant){&int8_shape, .dtype = FP4_F16});
    fp4_scalar_dequantize(dst + bytes, dtype, fp4_blocks_after(src, blocks, &int8_shape),
                          count % INT8_BLOCK, decoding);
}

#endif
