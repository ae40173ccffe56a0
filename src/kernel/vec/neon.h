/* The vector primitives on AArch64. kernel/vec/primitives.h gives their contracts. */
#ifndef FP4_KERNEL_VEC_NEON_H
#define FP4_KERNEL_VEC_NEON_H

#include "kernel/vec/neon_target.h"

#include <arm_neon.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LANES     ((size_t)4)
#define REGISTERS ((size_t)32)

typedef float32x4_t vfloat;
typedef int32x4_t vint;

/* The declarations need the names above. */
#include "kernel/vec/primitives.h"

/* clang-format off */
FP4_INLINE uint32x4_t as_unsigned(vint a)             { return vreinterpretq_u32_s32(a); }
FP4_INLINE int16x8_t  as_halves(vint a)               { return vreinterpretq_s16_s32(a); }
FP4_INLINE int8x16_t  as_bytes(vint a)                { return vreinterpretq_s8_s32(a); }
FP4_INLINE uint8x16_t as_indexes(vint a)              { return vreinterpretq_u8_s32(a); }
FP4_INLINE vint       of_unsigned(uint32x4_t a)       { return vreinterpretq_s32_u32(a); }
FP4_INLINE vint       of_halves(int16x8_t a)          { return vreinterpretq_s32_s16(a); }
FP4_INLINE vint       of_bytes(int8x16_t a)           { return vreinterpretq_s32_s8(a); }

FP4_INLINE vint   vi_bits(vfloat a)                   { return vreinterpretq_s32_f32(a); }
FP4_INLINE vfloat vf_from_bits(vint a)                { return vreinterpretq_f32_s32(a); }
FP4_INLINE vfloat vf_from_int(vint a)                 { return vcvtq_f32_s32(a); }
FP4_INLINE vint   vi_from_float(vfloat a)             { return vcvtnq_s32_f32(a); }

FP4_INLINE vfloat vf_splat(float a)                   { return vdupq_n_f32(a); }
FP4_INLINE vfloat vf_add(vfloat a, vfloat b)          { return vaddq_f32(a, b); }
FP4_INLINE vfloat vf_sub(vfloat a, vfloat b)          { return vsubq_f32(a, b); }
FP4_INLINE vfloat vf_mul(vfloat a, vfloat b)          { return vmulq_f32(a, b); }
FP4_INLINE vfloat vf_div(vfloat a, vfloat b)          { return vdivq_f32(a, b); }
FP4_INLINE vfloat vf_fma(vfloat a, vfloat b, vfloat c){ return vfmaq_f32(c, a, b); }
FP4_INLINE vfloat vf_fnma(vfloat a, vfloat b, vfloat c){ return vfmsq_f32(c, a, b); }
FP4_INLINE vfloat vf_min(vfloat a, vfloat b)          { return vminq_f32(a, b); }
FP4_INLINE vfloat vf_max(vfloat a, vfloat b)          { return vmaxq_f32(a, b); }
FP4_INLINE vint   vf_less(vfloat a, vfloat b)         { return of_unsigned(vcltq_f32(a, b)); }

FP4_INLINE vint   vi_splat(uint32_t a)                { return of_unsigned(vdupq_n_u32(a)); }
FP4_INLINE vint   vi_add(vint a, vint b)              { return of_unsigned(vaddq_u32(as_unsigned(a), as_unsigned(b))); }
FP4_INLINE vint   vi_sub(vint a, vint b)              { return of_unsigned(vsubq_u32(as_unsigned(a), as_unsigned(b))); }
FP4_INLINE vint   vi_mul(vint a, vint b)              { return of_unsigned(vmulq_u32(as_unsigned(a), as_unsigned(b))); }
FP4_INLINE vint   vi_and(vint a, vint b)              { return vandq_s32(a, b); }
FP4_INLINE vint   vi_and_not(vint a, vint b)          { return vbicq_s32(a, b); }
FP4_INLINE vint   vi_or(vint a, vint b)               { return vorrq_s32(a, b); }
FP4_INLINE vint   vi_xor(vint a, vint b)              { return veorq_s32(a, b); }
FP4_INLINE vint   vi_min(vint a, vint b)              { return vminq_s32(a, b); }
FP4_INLINE vint   vi_max(vint a, vint b)              { return vmaxq_s32(a, b); }
FP4_INLINE vint   vi_max_halves(vint a, vint b)       { return of_halves(vmaxq_s16(as_halves(a), as_halves(b))); }
FP4_INLINE vint   vi_equal(vint a, vint b)            { return of_unsigned(vceqq_s32(a, b)); }
FP4_INLINE vint   vi_greater(vint a, vint b)          { return of_unsigned(vcgtq_s32(a, b)); }
FP4_INLINE vint   vi_select(vint mask, vint a, vint b){ return vbslq_s32(as_unsigned(mask), a, b); }
FP4_INLINE vint   vi_left(vint a, uint32_t n)         { return vshlq_s32(a, vi_splat(n)); }
FP4_INLINE vint   vi_right(vint a, uint32_t n)        { return vi_right_each(a, vi_splat(n)); }
FP4_INLINE vint   vi_right_each(vint a, vint n)       { return of_unsigned(vshlq_u32(as_unsigned(a), vnegq_s32(n))); }
FP4_INLINE vint   vi_right_signed(vint a, uint32_t n) { return vshlq_s32(a, vdupq_n_s32(-(int32_t)n)); }
FP4_INLINE vint   vh_left(vint a, uint32_t n)         { return of_halves(vshlq_s16(as_halves(a), vdupq_n_s16((int16_t)n))); }
FP4_INLINE vint   vh_right(vint a, uint32_t n)        { return vreinterpretq_s32_u16(vshlq_u16(vreinterpretq_u16_s32(a), vdupq_n_s16((int16_t)-(int16_t)n))); }
FP4_INLINE vint   vh_right_signed(vint a, uint32_t n) { return of_halves(vshlq_s16(as_halves(a), vdupq_n_s16((int16_t)-(int16_t)n))); }
FP4_INLINE bool   vi_any(vint mask)                   { return vmaxvq_u32(as_unsigned(mask)) != 0; }
FP4_INLINE bool   vi_all(vint mask)                   { return vminvq_u32(as_unsigned(mask)) != 0; }
FP4_INLINE uint32_t vi_reduce_max(vint a)             { return (uint32_t)vmaxvq_s32(a); }

FP4_INLINE vint   vb_splat(int8_t a)                  { return of_bytes(vdupq_n_s8(a)); }
FP4_INLINE vint   vb_sub(vint a, vint b)              { return of_bytes(vsubq_s8(as_bytes(a), as_bytes(b))); }
FP4_INLINE vint   vb_max(vint a, vint b)              { return of_bytes(vmaxq_s8(as_bytes(a), as_bytes(b))); }
FP4_INLINE vint   vb_greater(vint a, vint b)          { return vreinterpretq_s32_u8(vcgtq_s8(as_bytes(a), as_bytes(b))); }
FP4_INLINE vint   vb_high_nibbles(vint a)             { return vreinterpretq_s32_u8(vshrq_n_u8(as_indexes(a), 4)); }
FP4_INLINE vint   vb_repeat(const uint8_t bytes[16])  { return vi_load(bytes); }
FP4_INLINE vint   vb_look_up(vint table, vint index)  { return of_bytes(vqtbl1q_s8(as_bytes(table), as_indexes(index))); }
FP4_INLINE vint   vb_interleave_low(vint a, vint b)   { return of_bytes(vzip1q_s8(as_bytes(a), as_bytes(b))); }
FP4_INLINE vint   vb_interleave_high(vint a, vint b)  { return of_bytes(vzip2q_s8(as_bytes(a), as_bytes(b))); }

FP4_INLINE vint   vi_load(const void *src)            { return of_bytes(vld1q_s8(src)); }
FP4_INLINE vfloat vf_load_f16(const void *src)        { return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(src))); }
FP4_INLINE void   vi_store(void *dst, vint a)         { vst1q_s8(dst, as_bytes(a)); }
FP4_INLINE void   prefetch(uintptr_t address)         { __builtin_prefetch((const void *)address); }

/* These cores notice a run of whole lines being written, and stop reading them first. */
FP4_INLINE bool   can_stream_to(const void *dst)      { (void)dst; return false; }
FP4_INLINE void   vi_stream(void *dst, vint a)        { vi_store(dst, a); }
FP4_INLINE void   finish_streaming(void)              {}
/* clang-format on */

FP4_INLINE vint vi_in_order(vint a)
{
    __asm__ volatile("" : "+w"(a));
    return a;
}

FP4_INLINE vint low_doubles(vint a, vint b)
{
    return vreinterpretq_s32_s64(vzip1q_s64(vreinterpretq_s64_s32(a), vreinterpretq_s64_s32(b)));
}

FP4_INLINE vint high_doubles(vint a, vint b)
{
    return vreinterpretq_s32_s64(vzip2q_s64(vreinterpretq_s64_s32(a), vreinterpretq_s64_s32(b)));
}

/* From the index of a lane to those of its four bytes. */
FP4_INLINE vint byte_indexes(vint index)
{
    return vi_or(vmulq_s32(index, vi_splat(0x04040404)), vi_splat(0x03020100));
}

FP4_INLINE vint vi_permute(vint a, vint index)
{
    return vb_look_up(a, byte_indexes(index));
}

FP4_INLINE vfloat vf_swap(vfloat a, size_t apart)
{
    return apart == 2 ? vextq_f32(a, a, 2) : vrev64q_f32(a);
}

FP4_INLINE vfloat vf_look_up_4(const float table[4], vint index)
{
    return vf_from_bits(vi_permute(vi_load(table), vi_and(index, vi_splat(3))));
}

FP4_INLINE vfloat vf_look_up_nibbles(const float table[16], const uint8_t *nibbles,
                                     bool is_symmetric)
{
    /* Each byte of a lane gets four times the lane's nibble, and then its own place. */
    static const uint8_t spread[16] = {0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1};
    static const int8_t shifts[16] = {2, 2, 2, 2, -2, -2, -2, -2, 2, 2, 2, 2, -2, -2, -2, -2};
    uint16_t pair;

    (void)is_symmetric;
    memcpy(&pair, nibbles, sizeof pair);
    const uint8x16_t bytes = vqtbl1q_u8(vreinterpretq_u8_u16(vdupq_n_u16(pair)), vld1q_u8(spread));
    const uint8x16_t index = vbslq_u8(vdupq_n_u8(0x3C), vshlq_u8(bytes, vld1q_s8(shifts)),
                                      as_indexes(vi_splat(0x03020100)));
    return vreinterpretq_f32_u8(vqtbl4q_u8(vld1q_u8_x4((const uint8_t *)table), index));
}

FP4_INLINE vint fold_pairs(fold how, vint a, vint b)
{
    if (how == FOLD_ADD_FLOATS)
        return vi_bits(vpaddq_f32(vf_from_bits(a), vf_from_bits(b)));
    return how == FOLD_MAX ? vpmaxq_s32(a, b) : of_halves(vpmaxq_s16(as_halves(a), as_halves(b)));
}

FP4_INLINE vint vi_fold_each(const vint v[LANES], fold how)
{
    return fold_pairs(how, fold_pairs(how, v[0], v[1]), fold_pairs(how, v[2], v[3]));
}

FP4_INLINE vint vi_load_bytes(const void *src)
{
    /* An index of 16 gives zero. */
    static const uint8_t widen[16] = {0, 16, 16, 16, 1, 16, 16, 16, 2, 16, 16, 16, 3, 16, 16, 16};

    return vb_look_up(vi_load_splat(src), vi_load(widen));
}

FP4_INLINE vint vi_load_signed_bytes(const void *src)
{
    return vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8(as_bytes(vi_load_splat(src))))));
}

FP4_INLINE vfloat vf_from_f16(vint a, size_t which)
{
    const float16x8_t halves = vreinterpretq_f16_s32(a);

    return which ? vcvt_high_f32_f16(halves) : vcvt_f32_f16(vget_low_f16(halves));
}

FP4_INLINE void vi_store_bytes(void *dst, vint a)
{
    const int32_t bytes = vgetq_lane_s32(vb_look_up(a, vi_splat(0x0C080400)), 0);

    memcpy(dst, &bytes, sizeof bytes);
}

FP4_INLINE vfloat vf_load_bf16(const void *src)
{
    return vreinterpretq_f32_u32(vshll_n_u16(vreinterpret_u16_u8(vld1_u8(src)), 16));
}

FP4_INLINE void vi_load_columns(vint words[4], const uint8_t *src, size_t stride)
{
    const int32x4x2_t upper = vzipq_s32(vi_load(src), vi_load(src + stride));
    const int32x4x2_t lower = vzipq_s32(vi_load(src + 2 * stride), vi_load(src + 3 * stride));

    FP4_UNROLL
    for (size_t i = 0; i < 2; i++) {
        words[2 * i] = low_doubles(upper.val[i], lower.val[i]);
        words[2 * i + 1] = high_doubles(upper.val[i], lower.val[i]);
    }
}

FP4_INLINE vint vi_narrow(vint first, vint second)
{
    return of_halves(vuzp1q_s16(as_halves(first), as_halves(second)));
}

FP4_INLINE vint vf_narrow_to_f16(vfloat first, vfloat second)
{
    return vreinterpretq_s32_f16(vcvt_high_f16_f32(vcvt_f16_f32(first), second));
}

FP4_INLINE vint vb_from_ints(const vint v[4])
{
    const int16x8_t low = vqmovn_high_s32(vqmovn_s32(v[0]), v[1]);
    const int16x8_t high = vqmovn_high_s32(vqmovn_s32(v[2]), v[3]);

    return of_bytes(vqmovn_high_s16(vqmovn_s16(low), high));
}

FP4_INLINE vint vb_from_low_bytes(const vint v[4])
{
    return of_bytes(vuzp1q_s8(as_bytes(vi_narrow(v[0], v[1])), as_bytes(vi_narrow(v[2], v[3]))));
}

FP4_INLINE vint vb_join_bits(vint a, uint32_t bits)
{
    const vint even = vi_and(a, vi_splat(0x00FF00FF));
    const vint halves = vi_or(even, vi_right(vi_xor(a, even), 8 - bits));

    return vi_or(vi_and(halves, vi_splat(0xFFFF)), vi_left(vi_right(halves, 16), 2 * bits));
}

FP4_INLINE vint vb_to_memory_order(vint a)
{
    return a;
}

FP4_INLINE vint vb_to_nibbles(vint first, vint second)
{
    const int8x16x2_t parts = vuzpq_s8(as_bytes(first), as_bytes(second));

    return of_bytes(vsliq_n_s8(parts.val[0], parts.val[1], 4));
}

#endif
