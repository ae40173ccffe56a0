/*
 * The dequantizing kernel of the tuned formats.
 *
 *     Input        two codes to a byte, and a scale byte for each block
 *     Output       consecutive values in f32, bf16 or f16; large outputs bypass the cache
 *     Parameters   a variant: the format and the output's type
 *     Built on     a lookup of each nibble in a table of 16 floats, and one multiplication
 *
 * It decodes the scales of LANES blocks at once, and then each block's elements in memory order.
 */
#ifndef FP4_KERNEL_QUANT_DEQUANTIZE_H
#define FP4_KERNEL_QUANT_DEQUANTIZE_H

#include "base/size.h"
#include "kernel/quant/general/dequantize.h"
#include "kernel/quant/group.h"
#include "kernel/quant/int8.h"

/* The value of each code, on the first grid and on the second. */
FP4_INLINE void fill_grids(float grids[2][16], variant v)
{
    for (size_t i = 0; i < 16; i++) {
        grids[0][i] = fp4_grid_values[v.format->grid][i];
        if (has_second_grid(v))
            grids[1][i] =
                fp4_grid_values[v.format->second_grid][i] * fp4_second_grid_step(v.format);
    }
}

FP4_INLINE vfloat decode_vector(const uint8_t *codes, const float grid[16], vfloat scale, variant v)
{
    const bool is_symmetric = v.format->grid == FP4_GRID_E2M1 && !has_second_grid(v);

    return vf_mul(vf_look_up_nibbles(grid, codes, is_symmetric), scale);
}

/* A power of two times a 4-bit element is exact in bfloat16, and so needs no rounding. */
FP4_INLINE void write_decoded(uint8_t *dst, bool stream, const vfloat values[2], variant v)
{
    if (v.dtype == FP4_BF16 && v.format->method == FP4_METHOD_POWER_OF_TWO &&
        !v.format->info.has_tensor_scale)
        write_vector(dst,
                     vi_narrow(vi_right(vi_bits(values[0]), 16), vi_right(vi_bits(values[1]), 16)),
                     stream);
    else
        write_two_vectors(dst, stream, values, v);
}

/* The fewest blocks that make whole pairs of vectors. */
FP4_INLINE size_t span_blocks(variant v)
{
    return fp4_divide_up(2 * LANES, block_size_of(v));
}

FP4_INLINE void dequantize_span(uint8_t *dst, bool stream, fp4_blocks src, const float *scales,
                                float grids[2][16], variant v)
{
    vfloat values[2];

    FP4_UNROLL
    for (size_t i = 0; i < span_blocks(v) * block_size_of(v); i += LANES) {
        const size_t block = i / block_size_of(v);
        const float *grid = grids[(src.scales[block] & fp4_second_grid_flag(v.format)) != 0];

        values[i / LANES % 2] = decode_vector(src.codes + i / 2, grid, vf_splat(scales[block]), v);
        if (i / LANES % 2 == 1)
            write_decoded(dst + (i - LANES) * fp4_dtype_size(v.dtype), stream, values, v);
    }
}

FP4_INLINE void dequantize_groups(uint8_t *dst, bool stream, fp4_blocks src, size_t groups,
                                  float tensor_scale, variant v)
{
    const uint32_t flag = fp4_second_grid_flag(v.format);
    const fp4_minifloat *scale_type = v.format->scale_type;
    float grids[2][16];

    fill_grids(grids, v);
    for (size_t g = 0; g < groups; g++) {
        const vint codes = vi_and_not(vi_load_bytes(src.scales), vi_splat(flag));
        float scales[LANES];

        FP4_UNROLL
        for (size_t at = 0; at < LANES * fp4_block_bytes(v.format); at += FP4_CACHE_LINE)
            prefetch((uintptr_t)src.codes + CODE_PREFETCH_BYTES + at);
        vf_store(scales, vf_mul(vf_from_bits(minifloat_decode_magnitude(scale_type, codes)),
                                vf_splat(tensor_scale)));
        for (size_t i = 0; i < LANES; i += span_blocks(v)) {
            dequantize_span(dst, stream, src, scales + i, grids, v);
            dst += span_blocks(v) * unquantized_block_bytes(v);
            src = fp4_blocks_after(src, span_blocks(v), v.format);
        }
    }
}

typedef void group_dequantizer(uint8_t *dst, bool stream, fp4_blocks src, size_t groups,
                               float tensor_scale);

#define DEFINE_DEQUANTIZER(format_id, dtype_id)                                                    \
    static void FP4_ISA_KERNEL(dequantize_##format_id##_##dtype_id)(                               \
        uint8_t * dst, bool stream, fp4_blocks src, size_t groups, float tensor_scale)             \
    {                                                                                              \
        dequantize_groups(dst, stream, src, groups, tensor_scale,                                  \
                          (variant){.format = FP4_TUNED_ROW(format_id), .dtype = (dtype_id)});     \
    }
#define LIST_DEQUANTIZER(format, dtype)                                                            \
    [(format)-FP4_MXFP4][dtype] = FP4_ISA_KERNEL(dequantize_##format##_##dtype),
#define DEFINE_DEQUANTIZERS(format, ...) FP4_DTYPES(DEFINE_DEQUANTIZER, format)
#define LIST_DEQUANTIZERS(format, ...)   FP4_DTYPES(LIST_DEQUANTIZER, format)

FP4_COMPILED_FORMATS(DEFINE_DEQUANTIZERS)
static group_dequantizer *const group_dequantizers[][FP4_DTYPE_COUNT] = {
    FP4_COMPILED_FORMATS(LIST_DEQUANTIZERS)};

#ifdef NARROWER_KERNELS
#define DEQUANTIZE_TAIL NARROWER_KERNELS.dequantize
#else
#define DEQUANTIZE_TAIL dequantize_padded

/* Less than a group, by way of buffers that hold a whole one. */
static void dequantize_padded(uint8_t *dst, fp4_dtype dtype, fp4_blocks src, size_t count,
                              const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;
    uint8_t values[LANES * FP4_MAX_TUNED_BLOCK * sizeof(float)];
    uint8_t codes[LANES * FP4_MAX_TUNED_BLOCK] = {0};
    uint8_t scales[LANES] = {0};
    const fp4_blocks whole = {codes, scales};

    fp4_copy_blocks(whole, src, fp4_divide_up(count, format->info.block_size), format);
    group_dequantizers[fp4_format_index(format)][dtype](values, false, whole, 1,
                                                        decoding->tensor_scale);
    memcpy(dst, values, count * fp4_dtype_size(dtype));
}
#endif

FP4_INLINE void dequantize_tuned(uint8_t *dst, fp4_dtype dtype, fp4_blocks src, size_t count,
                                 const fp4_decoding *decoding)
{
    const fp4_format_row *format = decoding->format;
    const size_t groups = count / (LANES * format->info.block_size);
    const size_t done = groups * LANES * format->info.block_size;
    const bool stream = should_stream(dst, done * fp4_dtype_size(dtype), decoding);

    group_dequantizers[fp4_format_index(format)][dtype](dst, stream, src, groups,
                                                        decoding->tensor_scale);
    if (done < count)
        DEQUANTIZE_TAIL(dst + done * fp4_dtype_size(dtype), dtype,
                        fp4_blocks_after(src, groups * LANES, format), count - done, decoding);
}

static void simd_dequantize(uint8_t *dst, fp4_dtype dtype, fp4_blocks src, size_t count,
                            const fp4_decoding *decoding)
{
    if (fp4_is_tuned(decoding->format))
        dequantize_tuned(dst, dtype, src, count, decoding);
    else if (decoding->format->format == FP4_INT8_G32)
        dequantize_int8(dst, dtype, src, count, decoding);
    else
        dequantize_generally(dst, dtype, src, count, decoding);
}

static void simd_fence(void)
{
    finish_streaming();
}

#endif
