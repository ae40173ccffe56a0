/* The vector primitives on AVX-512 F, BW and VL. kernel/vec/primitives.h gives their contracts. */
#ifndef FP4_KERNEL_VEC_AVX512_H
#define FP4_KERNEL_VEC_AVX512_H

#include "kernel/vec/x86_target.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LANES ((size_t)16)
#define WIDE_VECTORS
#define NARROWER_KERNELS fp4_avx2_kernels
#define REGISTERS        ((size_t)32)

#define MM(name) _mm512_##name
#define DPBUSD   _mm512_dpbusd_epi32
#define DPWSSD   _mm512_dpwssd_epi32

typedef __m512 vfloat;
typedef __m512i vint;

/* The declarations need the names above. */
#include "kernel/vec/x86.h"
#include "kernel/vec/x86_dot.h"

/* clang-format off */
FP4_INLINE vint   to_mask(__mmask16 bits)             { return _mm512_maskz_set1_epi32(bits, -1); }

FP4_INLINE vint   vi_bits(vfloat a)                   { return _mm512_castps_si512(a); }
FP4_INLINE vfloat vf_from_bits(vint a)                { return _mm512_castsi512_ps(a); }

FP4_INLINE vint   vf_less(vfloat a, vfloat b)         { return to_mask(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ)); }

FP4_INLINE vint   vi_and(vint a, vint b)              { return _mm512_and_si512(a, b); }
FP4_INLINE vint   vi_and_not(vint a, vint b)          { return _mm512_andnot_si512(b, a); }
FP4_INLINE vint   vi_or(vint a, vint b)               { return _mm512_or_si512(a, b); }
FP4_INLINE vint   vi_xor(vint a, vint b)              { return _mm512_xor_si512(a, b); }
FP4_INLINE vint   vi_equal(vint a, vint b)            { return to_mask(_mm512_cmpeq_epi32_mask(a, b)); }
FP4_INLINE vint   vi_greater(vint a, vint b)          { return to_mask(_mm512_cmpgt_epi32_mask(a, b)); }
FP4_INLINE vint   vi_select(vint mask, vint a, vint b){ return _mm512_ternarylogic_epi32(a, mask, b, 0xE2); }
FP4_INLINE vint   vi_left(vint a, uint32_t n)         { return _mm512_slli_epi32(a, n); }
FP4_INLINE vint   vi_right(vint a, uint32_t n)        { return _mm512_srli_epi32(a, n); }
FP4_INLINE vint   vi_permute(vint a, vint index)      { return _mm512_permutexvar_epi32(index, a); }
FP4_INLINE bool   vi_any(vint mask)                   { return _mm512_test_epi32_mask(mask, mask) != 0; }
FP4_INLINE bool   vi_all(vint mask)                   { return _mm512_test_epi32_mask(mask, mask) == 0xFFFF; }
FP4_INLINE uint32_t vi_reduce_max(vint a)             { return (uint32_t)_mm512_reduce_max_epi32(a); }

FP4_INLINE vint   vb_greater(vint a, vint b)          { return _mm512_movm_epi8(_mm512_cmpgt_epi8_mask(a, b)); }

FP4_INLINE vint   vi_load(const void *src)            { return _mm512_loadu_si512(src); }
FP4_INLINE vint   vi_load_bytes(const void *src)      { return _mm512_cvtepu8_epi32(_mm_loadu_si128(src)); }
FP4_INLINE vfloat vf_load_f16(const void *src)        { return _mm512_cvtph_ps(_mm256_loadu_si256(src)); }
FP4_INLINE void   vi_store(void *dst, vint a)         { _mm512_storeu_si512(dst, a); }
FP4_INLINE void   vi_store_bytes(void *dst, vint a)   { _mm_storeu_si128(dst, _mm512_cvtepi32_epi8(a)); }
/* clang-format on */

FP4_INLINE vint vb_load_at_most_32(const void *src)
{
    return _mm512_zextsi256_si512(_mm256_loadu_si256(src));
}

FP4_INLINE vint vi_load_signed_bytes(const void *src)
{
    return _mm512_cvtepi8_epi32(_mm_loadu_si128(src));
}

FP4_INLINE vfloat vf_from_f16(vint a, size_t which)
{
    return _mm512_cvtph_ps(which ? _mm512_extracti64x4_epi64(a, 1) : _mm512_castsi512_si256(a));
}

FP4_INLINE vint join_halves(__m256i low, __m256i high)
{
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

FP4_INLINE vint vi_narrow(vint first, vint second)
{
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                    _mm512_packus_epi32(first, second));
}

/* Masked, because without the optimiser gcc warns of its own unmasked form. */
FP4_INLINE vint vf_narrow_to_f16(vfloat first, vfloat second)
{
    return join_halves(_mm512_maskz_cvtps_ph(0xFFFF, first, _MM_FROUND_TO_NEAREST_INT),
                       _mm512_maskz_cvtps_ph(0xFFFF, second, _MM_FROUND_TO_NEAREST_INT));
}

FP4_INLINE vfloat vf_load_bf16(const void *src)
{
    const vint into_upper_halves =
        vi_left(_mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15), 16);

    return vf_from_bits(_mm512_maskz_permutexvar_epi16(
        0xAAAAAAAA, into_upper_halves, _mm512_castsi256_si512(_mm256_loadu_si256(src))));
}

/*
 * Lane i of each quarter: all of that quarter of v[i]. Each step of the transposition halves the
 * data.
 */
FP4_INLINE vint fold_quarters(const vint v[4], fold how)
{
    const vint low =
        vi_combine(how, _mm512_unpacklo_epi32(v[0], v[1]), _mm512_unpackhi_epi32(v[0], v[1]));
    const vint high =
        vi_combine(how, _mm512_unpacklo_epi32(v[2], v[3]), _mm512_unpackhi_epi32(v[2], v[3]));

    return vi_combine(how, _mm512_unpacklo_epi64(low, high), _mm512_unpackhi_epi64(low, high));
}

FP4_INLINE vint vi_fold_each(const vint v[LANES], fold how)
{
    vint fours[4];
    vint eights[2];

    FP4_UNROLL
    for (size_t i = 0; i < 4; i++)
        fours[i] = fold_quarters(v + 4 * i, how);
    FP4_UNROLL
    for (size_t i = 0; i < 2; i++)
        eights[i] = vi_combine(how, _mm512_shuffle_i32x4(fours[2 * i], fours[2 * i + 1], 0x88),
                               _mm512_shuffle_i32x4(fours[2 * i], fours[2 * i + 1], 0xDD));
    return vi_combine(how, _mm512_shuffle_i32x4(eights[0], eights[1], 0x88),
                      _mm512_shuffle_i32x4(eights[0], eights[1], 0xDD));
}

FP4_INLINE vint vi_fold_each_half(const vint v[LANES / 2], fold how)
{
    const vint evens = _mm512_setr_epi32(0, 8, 1, 9, 2, 10, 3, 11, 16, 24, 17, 25, 18, 26, 19, 27);
    const vint first = fold_quarters(v, how);
    const vint second = fold_quarters(v + 4, how);

    return vi_combine(how, _mm512_permutex2var_epi32(first, evens, second),
                      _mm512_permutex2var_epi32(first, vi_add(evens, vi_splat(4)), second));
}

FP4_INLINE vfloat vf_swap(vfloat a, size_t apart)
{
    if (apart >= 4)
        return apart == 8 ? _mm512_shuffle_f32x4(a, a, 0x4E) : _mm512_shuffle_f32x4(a, a, 0xB1);
    return apart == 2 ? _mm512_shuffle_ps(a, a, 0x4E) : _mm512_shuffle_ps(a, a, 0xB1);
}

FP4_INLINE vfloat vf_look_up_4(const float table[4], vint index)
{
    return _mm512_permutevar_ps(_mm512_broadcast_f32x4(_mm_loadu_ps(table)), index);
}

FP4_INLINE vfloat vf_look_up_nibbles(const float table[16], const uint8_t *nibbles,
                                     bool is_symmetric)
{
    const vint words =
        _mm512_mask_mov_epi32(vi_load_splat(nibbles), 0xFF00, vi_load_splat(nibbles + 4));
    const vint shifts = _mm512_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28);

    (void)is_symmetric;
    return vf_from_bits(vi_permute(vi_load(table), vi_right_each(words, shifts)));
}

FP4_INLINE vint vb_to_memory_order(vint a)
{
    return vi_permute(a, _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
}

FP4_INLINE vint vb_to_nibbles(vint first, vint second)
{
    /* Packs stay within quarters, so each source vector has left two bytes in every quarter. */
    static const uint16_t rejoin[32] = {0, 8,  16, 24, 1, 9,  17, 25, 2, 10, 18, 26, 3, 11, 19, 27,
                                        4, 12, 20, 28, 5, 13, 21, 29, 6, 14, 22, 30, 7, 15, 23, 31};
    const vint weights = _mm512_set1_epi16(0x1001);

    return _mm512_permutexvar_epi16(vi_load(rejoin),
                                    _mm512_packus_epi16(_mm512_maddubs_epi16(first, weights),
                                                        _mm512_maddubs_epi16(second, weights)));
}

FP4_INLINE vint vb_repeat(const uint8_t bytes[16])
{
    return _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)bytes));
}

FP4_INLINE void vi_load_columns(vint words[4], const uint8_t *src, size_t stride)
{
    vint rows[4];

    /* A masked broadcast from memory is a blend, where an insert would be a shuffle. */
    FP4_UNROLL
    for (size_t i = 0; i < 4; i++) {
        rows[i] = vb_repeat(src + i * stride);
        FP4_UNROLL
        for (size_t j = 4; j < LANES; j += 4)
            rows[i] = _mm512_mask_broadcast_i32x4(
                rows[i], (__mmask16)(0xF << j),
                _mm_loadu_si128((const void *)(src + (i + j) * stride)));
    }
    transpose_words(words, rows);
}

FP4_INLINE void vi_stream(void *dst, vint a)
{
    __m128i *quarters = dst;

    _mm_stream_si128(quarters, _mm512_castsi512_si128(a));
    _mm_stream_si128(quarters + 1, _mm512_extracti32x4_epi32(a, 1));
    _mm_stream_si128(quarters + 2, _mm512_extracti32x4_epi32(a, 2));
    _mm_stream_si128(quarters + 3, _mm512_extracti32x4_epi32(a, 3));
}

#endif
