/*
 * The codecs over arrays. Any rounding and any code can be handled as integers. The usual cases
 * take the block formats' faster ways instead: round_to_grid(), and the conversion from float16.
 */
#ifndef FP4_KERNEL_QUANT_CODECS_H
#define FP4_KERNEL_QUANT_CODECS_H

#include "kernel/quant/general/dequantize.h"
#include "kernel/quant/rounding.h"

#define ENCODE_PREFETCH_BYTES 8192

FP4_NOINLINE uint32_t encode_as_integers(uint8_t *codes, const float *values, size_t count,
                                         const fp4_encoding *encoding)
{
    /* Copies, because a store through `codes` might otherwise change them. */
    const fp4_minifloat type = *encoding->type;
    const fp4_encoding how = *encoding;
    const size_t whole = count - count % LANES;
    vint max = vi_splat(0);

    for (size_t i = 0; i < whole; i += LANES) {
        const vfloat value = vf_from_bits(vi_load(values + i));
        vi_store_bytes(codes + i, minifloat_encode(&type, value, how.rounding, how.saturate));
        max = vi_max(max, vi_magnitude(value));
    }
    return fp4_max_u32(vi_reduce_max(max),
                       fp4_scalar_encode(codes + whole, values + whole, count - whole, encoding));
}

/* For whole spans. It saturates, and takes NaN for a large number. */
FP4_INLINE uint32_t encode_to_nearest(uint8_t *codes, const float *values, size_t count,
                                      const fp4_minifloat *type)
{
    const grid_lanes grid = lanes_of_type(type);
    const vint sign_bits = vi_splat(0x01010101U * type->sign_bit);
    vint max = vi_splat(0);

    for (size_t first = 0; first < count; first += SPAN_VALUES) {
        vint bits[4];
        vint sizes[4];

        FP4_UNROLL
        for (size_t at = 0; at < SPAN_VALUES * sizeof *values; at += FP4_CACHE_LINE)
            prefetch((uintptr_t)(values + first) + ENCODE_PREFETCH_BYTES + at);
        FP4_UNROLL
        for (size_t i = 0; i < 4; i++) {
            bits[i] = vi_load(values + first + i * LANES);

            const vfloat size = vf_abs(vf_from_bits(bits[i]));
            sizes[i] = round_to_grid(clamp_to_grid(size, &grid), &grid).code;
            max = vi_max(max, vi_bits(size));
        }

        const vint signs = vi_and(vb_greater(vi_splat(0), vb_from_ints(bits)), sign_bits);
        vi_store(codes + first, vb_to_memory_order(vi_or(vb_from_low_bytes(sizes), signs)));
    }
    return vi_reduce_max(max);
}

static uint32_t simd_encode(uint8_t *codes, const float *values, size_t count,
                            const fp4_encoding *encoding)
{
    const bool is_usual = encoding->rounding == FP4_ROUND_NEAREST && encoding->saturate &&
                          !encoding->type->has_no_zero;
    const size_t whole = is_usual ? count - count % SPAN_VALUES : 0;
    const uint32_t amax = whole > 0 ? encode_to_nearest(codes, values, whole, encoding->type) : 0;
    const size_t done = amax > FP4_F32_INF ? 0 : whole;

    return fp4_max_u32(amax,
                       encode_as_integers(codes + done, values + done, count - done, encoding));
}

FP4_NOINLINE void decode_as_integers(float *values, const uint8_t *codes, size_t count,
                                     const fp4_minifloat *type)
{
    const fp4_minifloat own_type = *type;
    const size_t whole = count - count % LANES;

    for (size_t i = 0; i < whole; i += LANES)
        vi_store(values + i, minifloat_decode(&own_type, vi_load_bytes(codes + i)));
    fp4_scalar_decode(values + whole, codes + whole, count - whole, type);
}

/* FP8 is decoded as a format that has no scales. */
static void simd_decode(float *values, const uint8_t *codes, size_t count,
                        const fp4_minifloat *type)
{
    const size_t whole = type->sign_bit == 0x80 ? count - count % CHUNK_VALUES : 0;

    if (whole > 0) {
        const fp4_format_row format = {{.block_size = FP4_MAX_BLOCK_SIZE, .element_bits = 8},
                                       .grid = fp4_minifloat_has_inf(type) ? FP4_GRID_E5M2
                                                                           : FP4_GRID_E4M3};
        const fp4_decoding decoding = {&format, 1, count * sizeof *values >= FP4_BYPASS_CACHE_BYTES,
                                       0};
        const bool stream = should_stream((uint8_t *)values, whole * sizeof *values, &decoding);
        dequantizer d;

        begin_decoding(&d, &decoding);
        decode_scales(&d, NULL, CHUNK_VALUES);
        for (size_t i = 0; i < whole; i += CHUNK_VALUES)
            if (!decode_spans((uint8_t *)(values + i), stream, codes + i, 0, CHUNK_VALUES, &d,
                              FP4_F32))
                decode_as_integers(values + i, codes + i, CHUNK_VALUES, type);
        if (stream)
            finish_streaming();
    }
    decode_as_integers(values + whole, codes + whole, count - whole, type);
}

#endif
