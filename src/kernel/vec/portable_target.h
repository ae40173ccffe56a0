/*
 * The portable backend's types, in the vector extensions of gcc and clang, and the few operations
 * that those cannot express well. Each has a plain form for any CPU, and takes an instruction of
 * SSE2 or WebAssembly only where compilers would not find it.
 */
#ifndef FP4_KERNEL_VEC_PORTABLE_TARGET_H
#define FP4_KERNEL_VEC_PORTABLE_TARGET_H

#include "base/bits.h"
#include "base/fma.h"

#include <stdbool.h>

#if defined(__SSSE3__)
#include <tmmintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#endif

typedef float vfloat __attribute__((vector_size(16)));
typedef double vdouble __attribute__((vector_size(16)));
typedef int32_t vint __attribute__((vector_size(16)));
typedef uint32_t vuint __attribute__((vector_size(16)));
typedef int16_t vhalf __attribute__((vector_size(16)));
typedef uint16_t vuhalf __attribute__((vector_size(16)));
typedef int8_t vbyte __attribute__((vector_size(16)));
typedef uint8_t vubyte __attribute__((vector_size(16)));
typedef uint64_t vulong __attribute__((vector_size(16)));

/* Picks elements of `type` by constant indexes, which count on from `a` into `b`. */
#ifdef __clang__
#define SHUFFLE(type, a, b, ...) ((vint)__builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__))
#else
#define SHUFFLE(type, a, b, ...)                                                                   \
    ((vint)__builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__}))
#endif

#ifndef FP4_HAS_FMA
#define SLOW_FMA true
#endif

#if defined(__SSSE3__)
FP4_INLINE vint shuffle_bytes(vint table, vint index)
{
    return (vint)_mm_shuffle_epi8((__m128i)table, (__m128i)index);
}
#elif defined(__wasm_simd128__)
FP4_INLINE vint shuffle_bytes(vint table, vint index)
{
    return wasm_i8x16_swizzle(table, index);
}
#else
#define SLOW_LOOK_UP true

/* It gathers in words, since loading a vector that was stored as bytes stalls. */
FP4_NOINLINE __attribute__((const, unused)) vint shuffle_bytes(vint table, vint index)
{
    uint8_t entries[16];
    uint8_t at[16];
    uint64_t words[2] = {0, 0};

    index &= 0x0F0F0F0F;
    memcpy(entries, &table, sizeof entries);
    memcpy(at, &index, sizeof at);
    FP4_UNROLL
    for (size_t i = 0; i < 16; i++)
        words[i / 8] |= (uint64_t)entries[at[i]] << i % 8 * 8;
    return (vint)(vulong){words[0], words[1]};
}
#endif

FP4_INLINE vint even_bytes(vint a, vint b)
{
    return SHUFFLE(vbyte, a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}

FP4_INLINE vint even_halves(vint a, vint b)
{
    return SHUFFLE(vhalf, a, b, 0, 2, 4, 6, 8, 10, 12, 14);
}

/*
 * any_lane         whether a mask, of lanes or of bytes, has any set
 * multiply_pairs   each lane's two products of signed halves, added up
 * saturate_words   two vectors into one of signed halves
 * saturate_halves  two vectors of those into one of signed bytes
 * pack_halves      the same for halves of 0 to 255; a negative one gives 0 or its low byte
 */

/* clang-format off */
#if defined(__SSE2__)

FP4_INLINE bool any_lane(vint mask)             { return _mm_movemask_epi8((__m128i)mask) != 0; }
FP4_INLINE vint multiply_pairs(vint a, vint b)  { return (vint)_mm_madd_epi16((__m128i)a, (__m128i)b); }
FP4_INLINE vint saturate_words(vint a, vint b)  { return (vint)_mm_packs_epi32((__m128i)a, (__m128i)b); }
FP4_INLINE vint saturate_halves(vint a, vint b) { return (vint)_mm_packs_epi16((__m128i)a, (__m128i)b); }
FP4_INLINE vint pack_halves(vint a, vint b)     { return (vint)_mm_packus_epi16((__m128i)a, (__m128i)b); }

#elif defined(__wasm_simd128__)

FP4_INLINE bool any_lane(vint mask)             { return wasm_v128_any_true(mask); }
FP4_INLINE vint multiply_pairs(vint a, vint b)  { return wasm_i32x4_dot_i16x8(a, b); }
FP4_INLINE vint saturate_words(vint a, vint b)  { return wasm_i16x8_narrow_i32x4(a, b); }
FP4_INLINE vint saturate_halves(vint a, vint b) { return wasm_i8x16_narrow_i16x8(a, b); }
FP4_INLINE vint pack_halves(vint a, vint b)     { return wasm_u8x16_narrow_i16x8(a, b); }
/* clang-format on */

#else

FP4_INLINE bool any_lane(vint mask)
{
    return (((vulong)mask)[0] | ((vulong)mask)[1]) != 0;
}

FP4_INLINE vint multiply_pairs(vint a, vint b)
{
    const vint low = ((vint)((vuint)a << 16) >> 16) * ((vint)((vuint)b << 16) >> 16);

    return (vint)((vuint)low + (vuint)((a >> 16) * (b >> 16)));
}

/* An element that is out of range becomes the limit on the side of its sign. */
FP4_INLINE vint clamp_words(vint a)
{
    const vint is_out = (a > INT16_MAX) | (a < INT16_MIN);

    return (a & ~is_out) | ((a >> 31 ^ INT16_MAX) & is_out);
}

FP4_INLINE vint clamp_halves(vhalf a)
{
    const vhalf is_out = (a > INT8_MAX) | (a < INT8_MIN);

    return (vint)((a & ~is_out) | ((a >> 15 ^ INT8_MAX) & is_out));
}

FP4_INLINE vint saturate_words(vint a, vint b)
{
    return even_halves(clamp_words(a), clamp_words(b));
}

FP4_INLINE vint saturate_halves(vint a, vint b)
{
    return even_bytes(clamp_halves((vhalf)a), clamp_halves((vhalf)b));
}

FP4_INLINE vint pack_halves(vint a, vint b)
{
    return even_bytes(a, b);
}

#endif

/* Between floats and doubles, two lanes at a time: the first two, or the last. */
FP4_INLINE vdouble to_doubles(vfloat a, size_t which)
{
#ifdef __SSE2__
    return _mm_cvtps_pd(which ? (vfloat)SHUFFLE(vint, a, a, 2, 3, 2, 3) : a);
#else
    return (vdouble){(double)a[2 * which], (double)a[2 * which + 1]};
#endif
}

FP4_INLINE vfloat from_doubles(vdouble first, vdouble last)
{
#if defined(__SSE2__)
    return _mm_movelh_ps(_mm_cvtpd_ps(first), _mm_cvtpd_ps(last));
#elif defined(__wasm_simd128__)
    return (vfloat)SHUFFLE(vint, wasm_f32x4_demote_f64x2_zero((vint)first),
                           wasm_f32x4_demote_f64x2_zero((vint)last), 0, 1, 4, 5);
#else
    return (vfloat){(float)first[0], (float)first[1], (float)last[0], (float)last[1]};
#endif
}

#endif
