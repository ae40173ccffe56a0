/* The vector primitives on AVX2, FMA and F16C. kernel/vec/primitives.h gives their contracts. */
#ifndef FP4_KERNEL_VEC_AVX2_H
#define FP4_KERNEL_VEC_AVX2_H

#include "kernel/vec/x86_target.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LANES     ((size_t)8)
#define REGISTERS ((size_t)16)

#define MM(name) _mm256_##name
#define DPBUSD   _mm256_dpbusd_avx_epi32
#define DPWSSD   _mm256_dpwssd_avx_epi32

typedef __m256 vfloat;
typedef __m256i vint;

/* The declarations need the names above. */
#include "kernel/vec/x86.h"
#include "kernel/vec/x86_dot.h"

/* clang-format off */
FP4_INLINE vint   vi_bits(vfloat a)                   { return _mm256_castps_si256(a); }
FP4_INLINE vfloat vf_from_bits(vint a)                { return _mm256_castsi256_ps(a); }

FP4_INLINE vint   vf_less(vfloat a, vfloat b)         { return vi_bits(_mm256_cmp_ps(a, b, _CMP_LT_OQ)); }

FP4_INLINE vint   vi_and(vint a, vint b)              { return _mm256_and_si256(a, b); }
FP4_INLINE vint   vi_and_not(vint a, vint b)          { return _mm256_andnot_si256(b, a); }
FP4_INLINE vint   vi_or(vint a, vint b)               { return _mm256_or_si256(a, b); }
FP4_INLINE vint   vi_xor(vint a, vint b)              { return _mm256_xor_si256(a, b); }
FP4_INLINE vint   vi_equal(vint a, vint b)            { return _mm256_cmpeq_epi32(a, b); }
FP4_INLINE vint   vi_greater(vint a, vint b)          { return _mm256_cmpgt_epi32(a, b); }
FP4_INLINE vint   vi_select(vint mask, vint a, vint b){ return _mm256_blendv_epi8(b, a, mask); }
FP4_INLINE vint   vi_left(vint a, uint32_t n)         { return _mm256_slli_epi32(a, (int)n); }
FP4_INLINE vint   vi_right(vint a, uint32_t n)        { return _mm256_srli_epi32(a, (int)n); }
FP4_INLINE vint   vi_permute(vint a, vint index)      { return _mm256_permutevar8x32_epi32(a, index); }
FP4_INLINE bool   vi_any(vint mask)                   { return _mm256_movemask_epi8(mask) != 0; }
FP4_INLINE bool   vi_all(vint mask)                   { return _mm256_movemask_epi8(mask) == -1; }
FP4_INLINE vint   vb_greater(vint a, vint b)          { return _mm256_cmpgt_epi8(a, b); }

FP4_INLINE vint   vi_load(const void *src)            { return _mm256_loadu_si256(src); }
FP4_INLINE void   vi_store(void *dst, vint a)         { _mm256_storeu_si256(dst, a); }
FP4_INLINE vint   vi_load_bytes(const void *src)      { return _mm256_cvtepu8_epi32(_mm_loadl_epi64(src)); }
/* clang-format on */

FP4_INLINE __m128i low_half(vint a)
{
    return _mm256_castsi256_si128(a);
}

FP4_INLINE __m128i high_half(vint a)
{
    return _mm256_extracti128_si256(a, 1);
}

FP4_INLINE vint vi_load_signed_bytes(const void *src)
{
    return _mm256_cvtepi8_epi32(_mm_loadl_epi64(src));
}

FP4_INLINE vfloat vf_from_f16(vint a, size_t which)
{
    return _mm256_cvtph_ps(which ? high_half(a) : low_half(a));
}

FP4_INLINE uint32_t vi_reduce_max(vint a)
{
    __m128i max = _mm_max_epi32(low_half(a), high_half(a));

    max = _mm_max_epi32(max, _mm_shuffle_epi32(max, _MM_SHUFFLE(1, 0, 3, 2)));
    max = _mm_max_epi32(max, _mm_shuffle_epi32(max, _MM_SHUFFLE(2, 3, 0, 1)));
    return (uint32_t)_mm_cvtsi128_si32(max);
}

FP4_INLINE void vi_store_bytes(void *dst, vint a)
{
    const __m128i halves = _mm_packus_epi32(low_half(a), high_half(a));

    _mm_storel_epi64(dst, _mm_packus_epi16(halves, halves));
}

FP4_INLINE vint vi_narrow(vint first, vint second)
{
    return _mm256_permute4x64_epi64(_mm256_packus_epi32(first, second), _MM_SHUFFLE(3, 1, 2, 0));
}

FP4_INLINE vint vf_narrow_to_f16(vfloat first, vfloat second)
{
    return _mm256_set_m128i(_mm256_cvtps_ph(second, _MM_FROUND_TO_NEAREST_INT),
                            _mm256_cvtps_ph(first, _MM_FROUND_TO_NEAREST_INT));
}

FP4_INLINE vfloat vf_load_bf16(const void *src)
{
    const vint into_upper_halves =
        _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, /* second half: */
                          -1, 0x908, -1, 0xB0A, -1, 0xD0C, -1, 0xF0E);

    return vf_from_bits(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(src)), into_upper_halves));
}

FP4_INLINE vfloat vf_load_f16(const void *src)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(src));
}

/* A transposition that halves the data at each step. Blends spare the shuffle ports. */
FP4_INLINE vint vi_fold_each(const vint v[LANES], fold how)
{
    vint twos[4];
    vint fours[2];

    FP4_UNROLL
    for (size_t i = 0; i < 4; i++)
        twos[i] = vi_combine(how, _mm256_unpacklo_epi32(v[2 * i], v[2 * i + 1]),
                             _mm256_unpackhi_epi32(v[2 * i], v[2 * i + 1]));
    FP4_UNROLL
    for (size_t i = 0; i < 2; i++)
        fours[i] = vi_combine(how, _mm256_blend_epi32(twos[2 * i], twos[2 * i + 1], 0xCC),
                              _mm256_alignr_epi8(twos[2 * i + 1], twos[2 * i], 8));
    return vi_combine(how, _mm256_blend_epi32(fours[0], fours[1], 0xF0),
                      _mm256_permute2x128_si256(fours[0], fours[1], 0x21));
}

FP4_INLINE vfloat vf_swap(vfloat a, size_t apart)
{
    if (apart == 4)
        return _mm256_permute2f128_ps(a, a, 0x01);
    return apart == 2 ? _mm256_shuffle_ps(a, a, 0x4E) : _mm256_shuffle_ps(a, a, 0xB1);
}

FP4_INLINE vfloat vf_look_up_4(const float table[4], vint index)
{
    return _mm256_permutevar_ps(_mm256_broadcast_ps((const __m128 *)(const void *)table), index);
}

FP4_INLINE vint vb_to_memory_order(vint a)
{
    return vi_permute(a, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

FP4_INLINE vint vb_to_nibbles(vint first, vint second)
{
    const vint weights = _mm256_set1_epi16(0x1001);
    const vint packed = _mm256_packus_epi16(_mm256_maddubs_epi16(first, weights),
                                            _mm256_maddubs_epi16(second, weights));
    /* Packs stay within halves, so each source vector has left two bytes in either half. */
    const vint rejoin = _mm256_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15, //
                                         0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15);

    return _mm256_shuffle_epi8(_mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0)), rejoin);
}

FP4_INLINE vfloat vf_look_up_nibbles(const float table[16], const uint8_t *nibbles,
                                     bool is_symmetric)
{
    const vint word = _mm256_broadcastd_epi32(_mm_loadu_si32(nibbles));
    const vint index = vi_right_each(word, _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    const vint on_top = vi_left(index, 28);

    if (is_symmetric) {
        /* The whole nibble is XORed in to set the sign, so the table cancels its other bits. */
        const vint others = vi_left(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), 28);
        return vf_from_bits(vi_xor(vi_permute(vi_xor(vi_load(table), others), index), on_top));
    }
    return _mm256_blendv_ps(vf_from_bits(vi_permute(vi_load(table), index)),
                            vf_from_bits(vi_permute(vi_load(table + 8), index)),
                            vf_from_bits(on_top));
}

FP4_INLINE vint vb_repeat(const uint8_t bytes[16])
{
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)bytes));
}

FP4_INLINE void vi_load_columns(vint words[4], const uint8_t *src, size_t stride)
{
    vint rows[4];

    FP4_UNROLL
    for (size_t i = 0; i < 4; i++)
        rows[i] = _mm256_loadu2_m128i((const void *)(src + (i + 4) * stride),
                                      (const void *)(src + i * stride));
    transpose_words(words, rows);
}

FP4_INLINE void vi_stream(void *dst, vint a)
{
    _mm_stream_si128(dst, low_half(a));
    _mm_stream_si128((__m128i *)dst + 1, high_half(a));
}

#endif
