/* The primitives that read the same at every width. MM() names an intrinsic of that width. */
#ifndef FP4_KERNEL_VEC_X86_H
#define FP4_KERNEL_VEC_X86_H

#include "kernel/vec/primitives.h"

/* clang-format off */
FP4_INLINE vfloat vf_from_int(vint a)                 { return MM(cvtepi32_ps)(a); }
FP4_INLINE vfloat vf_splat(float a)                   { return MM(set1_ps)(a); }
FP4_INLINE vfloat vf_add(vfloat a, vfloat b)          { return MM(add_ps)(a, b); }
FP4_INLINE vfloat vf_sub(vfloat a, vfloat b)          { return MM(sub_ps)(a, b); }
FP4_INLINE vfloat vf_mul(vfloat a, vfloat b)          { return MM(mul_ps)(a, b); }
FP4_INLINE vfloat vf_div(vfloat a, vfloat b)          { return MM(div_ps)(a, b); }
FP4_INLINE vfloat vf_fma(vfloat a, vfloat b, vfloat c){ return MM(fmadd_ps)(a, b, c); }
FP4_INLINE vfloat vf_fnma(vfloat a, vfloat b, vfloat c){ return MM(fnmadd_ps)(a, b, c); }
FP4_INLINE vint   vi_splat(uint32_t a)                { return MM(set1_epi32)((int)a); }
FP4_INLINE vint   vi_add(vint a, vint b)              { return MM(add_epi32)(a, b); }
FP4_INLINE vint   vi_sub(vint a, vint b)              { return MM(sub_epi32)(a, b); }
FP4_INLINE vint   vi_mul(vint a, vint b)              { return MM(mullo_epi32)(a, b); }
FP4_INLINE vint   vi_min(vint a, vint b)              { return MM(min_epi32)(a, b); }
FP4_INLINE vint   vi_max(vint a, vint b)              { return MM(max_epi32)(a, b); }
FP4_INLINE vint   vi_max_halves(vint a, vint b)       { return MM(max_epi16)(a, b); }
FP4_INLINE vint   vi_right_each(vint a, vint n)       { return MM(srlv_epi32)(a, n); }
FP4_INLINE vint   vh_left(vint a, uint32_t n)         { return MM(sll_epi16)(a, _mm_cvtsi32_si128((int)n)); }
FP4_INLINE vint   vh_right(vint a, uint32_t n)        { return MM(srl_epi16)(a, _mm_cvtsi32_si128((int)n)); }
FP4_INLINE vint   vh_right_signed(vint a, uint32_t n) { return MM(sra_epi16)(a, _mm_cvtsi32_si128((int)n)); }
FP4_INLINE vint   vi_right_signed(vint a, uint32_t n) { return MM(sra_epi32)(a, _mm_cvtsi32_si128((int)n)); }
FP4_INLINE vint   vi_from_float(vfloat a)             { return MM(cvtps_epi32)(a); }
FP4_INLINE vfloat vf_min(vfloat a, vfloat b)          { return MM(min_ps)(a, b); }
FP4_INLINE vfloat vf_max(vfloat a, vfloat b)          { return MM(max_ps)(a, b); }
FP4_INLINE vint   vb_splat(int8_t a)                  { return MM(set1_epi8)(a); }
FP4_INLINE vint   vb_sub(vint a, vint b)              { return MM(sub_epi8)(a, b); }
FP4_INLINE vint   vb_max(vint a, vint b)              { return MM(max_epi8)(a, b); }
FP4_INLINE vint   vb_look_up(vint table, vint index)  { return MM(shuffle_epi8)(table, index); }
FP4_INLINE vint   vb_interleave_low(vint a, vint b)   { return MM(unpacklo_epi8)(a, b); }
FP4_INLINE vint   vb_interleave_high(vint a, vint b)  { return MM(unpackhi_epi8)(a, b); }
FP4_INLINE vint   vb_high_nibbles(vint a)             { return vi_and(vi_right(a, 4), vb_splat(0xF)); }
/* clang-format on */

FP4_INLINE vint vi_in_order(vint a)
{
#ifndef FP4_EMULATED
    __asm__ volatile("" : "+v"(a));
#endif
    return a;
}

/* Saturation turns each lane's negative upper half into the zero that the second pack needs. */
FP4_INLINE vint vb_from_low_bytes(const vint v[4])
{
    return MM(packus_epi16)(MM(packus_epi16)(v[0], v[1]), MM(packus_epi16)(v[2], v[3]));
}

FP4_INLINE vint vb_from_ints(const vint v[4])
{
    return MM(packs_epi16)(MM(packs_epi32)(v[0], v[1]), MM(packs_epi32)(v[2], v[3]));
}

FP4_INLINE vint vb_join_bits(vint a, uint32_t bits)
{
    const vint pairs = MM(maddubs_epi16)(a, vi_splat(0x00010001U | 0x01000100U << bits));

    return MM(madd_epi16)(pairs, vi_splat(1U | 0x10000U << 2 * bits));
}

/* Within each 16 bytes. */
FP4_INLINE void transpose_words(vint words[4], const vint rows[4])
{
    const vint low[2] = {MM(unpacklo_epi32)(rows[0], rows[1]),
                         MM(unpacklo_epi32)(rows[2], rows[3])};
    const vint high[2] = {MM(unpackhi_epi32)(rows[0], rows[1]),
                          MM(unpackhi_epi32)(rows[2], rows[3])};
    words[0] = MM(unpacklo_epi64)(low[0], low[1]);
    words[1] = MM(unpackhi_epi64)(low[0], low[1]);
    words[2] = MM(unpacklo_epi64)(high[0], high[1]);
    words[3] = MM(unpackhi_epi64)(high[0], high[1]);
}

FP4_INLINE void prefetch(uintptr_t address)
{
    _mm_prefetch((const char *)address, _MM_HINT_T0);
}

/* vi_stream() writes 16 bytes at a time, because malloc aligns to no more. */
FP4_INLINE bool can_stream_to(const void *dst)
{
    return (uintptr_t)dst % 16 == 0;
}

FP4_INLINE void finish_streaming(void)
{
    _mm_sfence();
}

#endif
