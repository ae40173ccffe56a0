/*
 * Kernels over consecutive values in f32, bf16 or f16: their largest magnitude, and widening to
 * float32. They are specialised by the type. The maximum is taken on the values' bits, as integers.
 */
#ifndef FP4_KERNEL_QUANT_ARRAYS_H
#define FP4_KERNEL_QUANT_ARRAYS_H

#include "kernel/quant/reference/reference.h"
#include "kernel/vec/dtype.h"
#include "kernel/vec/minifloat.h"

/*
 * Some cores fetch from memory a third faster when they follow several distant addresses,
 * since the hardware then prefetches for each.
 */
#define STREAMS 4

/* Maxima are taken on the values as they are stored: 16-bit ones go two to a lane. */
FP4_INLINE vint magnitudes(vint values, fp4_dtype dtype)
{
    return vi_and(values, vi_splat(dtype == FP4_F32 ? FP4_F32_MAGNITUDE : 0x7FFF7FFF));
}

FP4_INLINE vint larger(vint a, vint b, fp4_dtype dtype)
{
    return dtype == FP4_F32 ? vi_max(a, b) : vi_max_halves(a, b);
}

FP4_INLINE vint widen_larger_half(vint pairs, fp4_dtype dtype)
{
    const vint upper = vi_left(vi_max_halves(pairs, vi_right(pairs, 16)), 16);

    return dtype == FP4_BF16 ? upper
                             : minifloat_decode_magnitude(&fp4_binary16, vi_right(upper, 16));
}

FP4_INLINE uint32_t amax_of(const uint8_t *src, fp4_dtype dtype, size_t count)
{
    const size_t size = fp4_dtype_size(dtype);
    const size_t vectors = count * size / sizeof(vint);
    const size_t stream_bytes = vectors / STREAMS * sizeof(vint);
    const size_t done = vectors * sizeof(vint) / size;
    vint max[STREAMS];

    FP4_UNROLL
    for (size_t s = 0; s < STREAMS; s++)
        max[s] = vi_splat(0);
    for (size_t i = 0; i < stream_bytes; i += sizeof(vint)) {
        FP4_UNROLL
        for (size_t s = 0; s < STREAMS; s++)
            max[s] = larger(max[s], magnitudes(vi_load(src + s * stream_bytes + i), dtype), dtype);
    }
    FP4_UNROLL
    for (size_t s = 1; s < STREAMS; s++)
        max[0] = larger(max[0], max[s], dtype);
    for (size_t i = STREAMS * stream_bytes; i < done * size; i += sizeof(vint))
        max[0] = larger(max[0], magnitudes(vi_load(src + i), dtype), dtype);

    return fp4_max_u32(vi_reduce_max(dtype == FP4_F32 ? max[0] : widen_larger_half(max[0], dtype)),
                       fp4_scalar_amax(src + done * size, dtype, count - done));
}

static uint32_t simd_amax(const uint8_t *src, fp4_dtype dtype, size_t count)
{
    if (dtype == FP4_F32)
        return amax_of(src, FP4_F32, count);
    return dtype == FP4_BF16 ? amax_of(src, FP4_BF16, count) : amax_of(src, FP4_F16, count);
}

FP4_INLINE void widen_as(float *dst, const uint8_t *src, fp4_dtype dtype, size_t count)
{
    const size_t whole = count - count % LANES;

    for (size_t i = 0; i < whole; i += LANES)
        vf_store(dst + i, vf_load_as(src, i, dtype));
    fp4_scalar_widen(dst + whole, src + whole * fp4_dtype_size(dtype), dtype, count - whole);
}

FP4_NOINLINE void simd_widen(float *dst, const uint8_t *src, fp4_dtype dtype, size_t count)
{
    if (dtype == FP4_F32)
        memcpy(dst, src, count * sizeof *dst);
    else if (dtype == FP4_BF16)
        widen_as(dst, src, FP4_BF16, count);
    else
        widen_as(dst, src, FP4_F16, count);
}

#endif
