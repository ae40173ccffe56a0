/*
 * The Hadamard transform of 16 to 128 consecutive values, from f32, bf16 or f16 to float32. It is
 * built on butterflies in registers: lane swaps within a vector, and then sums and differences of
 * whole vectors.
 */
#ifndef FP4_KERNEL_QUANT_ROTATE_H
#define FP4_KERNEL_QUANT_ROTATE_H

#include "base/size.h"
#include "kernel/quant/arrays.h"

#define ROTATE_PREFETCH_BYTES 4096

/* A span is held in registers. Each stage runs over all of it, so that chains of steps overlap. */
#define MAX_SPAN ((size_t)64)

/* A multiply-add by 1 or -1 rounds as the sum or the difference does. */
FP4_INLINE void butterflies_within(vfloat *v, size_t count, size_t apart)
{
    float signs[LANES];

    FP4_UNROLL
    for (size_t lane = 0; lane < LANES; lane++)
        signs[lane] = lane & apart ? -1.0F : 1.0F;
    FP4_UNROLL
    for (size_t i = 0; i < count; i++)
        v[i] = vf_mul_add(v[i], vf_load(signs), vf_swap(v[i], apart));
}

FP4_INLINE void butterflies_between(vfloat *v, size_t count, size_t apart)
{
    FP4_UNROLL
    for (size_t pair = 0; pair < count / 2; pair++) {
        const size_t i = pair / apart * 2 * apart + pair % apart;
        const vfloat sum = vf_add(v[i], v[i + apart]);

        v[i + apart] = vf_sub(v[i], v[i + apart]);
        v[i] = sum;
    }
}

/* Returns how many values it did. `points` is constant, and MAX_SPAN stands for more too. */
FP4_INLINE size_t rotate_spans(float *dst, const uint8_t *src, fp4_dtype dtype, size_t count,
                               const fp4_hadamard *hadamard, size_t points)
{
    const size_t span = points < MAX_SPAN ? MAX_SPAN / 2 : MAX_SPAN;
    const size_t second_span = points < MAX_SPAN ? 0 : hadamard->points - MAX_SPAN;
    size_t start = 0;

    for (; start + span <= count; start += span) {
        const float *factors = hadamard->factors + (start & second_span);
        vfloat v[MAX_SPAN / LANES];

        FP4_UNROLL
        for (size_t at = 0; at < span * fp4_dtype_size(dtype); at += FP4_CACHE_LINE)
            prefetch((uintptr_t)src + start * fp4_dtype_size(dtype) + ROTATE_PREFETCH_BYTES + at);
        FP4_UNROLL
        for (size_t i = 0; i < span / LANES; i++)
            v[i] = vf_mul(vf_load_as(src, start + i * LANES, dtype), vf_load(factors + i * LANES));
        FP4_UNROLL
        for (size_t apart = 1; apart < MAX_SPAN; apart *= 2) {
            if (apart < LANES)
                butterflies_within(v, span / LANES, apart);
            else if (apart < points)
                butterflies_between(v, span / LANES, apart / LANES);
        }
        if (start & second_span) {
            FP4_UNROLL
            for (size_t i = 0; i < span / LANES; i++) {
                float *before = dst + start - span + i * LANES;
                const vfloat first = vf_load(before);

                vf_store(before, vf_add(first, v[i]));
                v[i] = vf_sub(first, v[i]);
            }
        }
        FP4_UNROLL
        for (size_t i = 0; i < span / LANES; i++)
            vf_store(dst + start + i * LANES, v[i]);
    }
    return start;
}

FP4_INLINE size_t rotate_dtype(float *dst, const uint8_t *src, fp4_dtype dtype, size_t count,
                               const fp4_hadamard *hadamard)
{
    if (hadamard->points == 16)
        return rotate_spans(dst, src, dtype, count, hadamard, 16);
    if (hadamard->points == 32)
        return rotate_spans(dst, src, dtype, count, hadamard, 32);
    return rotate_spans(dst, src, dtype, count, hadamard, MAX_SPAN);
}

static void simd_rotate(float *dst, const uint8_t *src, fp4_dtype dtype, size_t count,
                        const fp4_hadamard *hadamard)
{
    if (dtype == FP4_F16) {
        simd_widen(dst, src, dtype, count);
        src = (const uint8_t *)dst;
        dtype = FP4_F32;
    }

    const size_t done = dtype == FP4_F32 ? rotate_dtype(dst, src, FP4_F32, count, hadamard)
                                         : rotate_dtype(dst, src, FP4_BF16, count, hadamard);
    if (done < count)
        fp4_scalar_rotate(dst + done, src + done * fp4_dtype_size(dtype), dtype, count - done,
                          hadamard);
}

#endif
