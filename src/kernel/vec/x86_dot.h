/* Dot products on x86, with or without VNNI, as wide as the primitives included before this. */
#ifndef FP4_KERNEL_VEC_X86_DOT_H
#define FP4_KERNEL_VEC_X86_DOT_H

typedef vint vdot;

#define DOT_REGISTERS 1
#ifdef FP4_VNNI
#define DOT_HAS_WIDE_SUMS     true
#define DOT_MULTIPLIED_VALUES 16 /* vpdpwssd takes the low half of a sum */
#else
#define DOT_HAS_WIDE_SUMS     false
#define DOT_MULTIPLIED_VALUES 32
#endif

#include "kernel/vec/dot.h"

/* clang-format off */
#ifdef FP4_VNNI
FP4_INLINE dot_form form_of_dots(void)                { return DOT_OFFSET; }
FP4_INLINE vdot dot_add(vdot dot, vint w, vint x)     { return vi_in_order(DPBUSD(dot, w, x)); }
FP4_INLINE vdot dot_join(vdot a, vdot b)              { return vi_add(a, b); }
FP4_INLINE vint dot_total(vdot dot)                   { return dot; }
FP4_INLINE vint dot_multiplier(vfloat m)              { return vi_from_float(m); }
FP4_INLINE vint dot_add_multiple(vint sum, vdot dot, vint m) { return vi_in_order(DPWSSD(sum, dot, m)); }
#else
FP4_INLINE dot_form form_of_dots(void)                { return DOT_OFFSET_IN_HALVES; }
FP4_INLINE vdot dot_add(vdot dot, vint w, vint x)     { return vi_in_order(dot_join(dot, MM(maddubs_epi16)(w, x))); }
FP4_INLINE vdot dot_join(vdot a, vdot b)              { return MM(add_epi16)(a, b); }
FP4_INLINE vint dot_total(vdot dot)                   { return MM(madd_epi16)(dot, MM(set1_epi16)(1)); }
FP4_INLINE vint dot_multiplier(vfloat m)              { return vi_from_float(vf_mul(m, vf_splat(0x10001))); }
FP4_INLINE vint dot_add_multiple(vint sum, vdot dot, vint m) { return vi_in_order(vi_add(sum, MM(madd_epi16)(dot, m))); }
#endif
FP4_INLINE vdot dot_start(vint sums)                  { return sums; }
/* clang-format on */

/* The weights' signs move over to the activations. */
FP4_INLINE vdot dot_add_signed(vdot dot, vint weights, vint activations)
{
    const vint is_negative = vb_greater(vi_splat(0), weights);

    return dot_add(dot, MM(abs_epi8)(weights),
                   vb_sub(vi_xor(activations, is_negative), is_negative));
}

FP4_INLINE vdot dot_add_four(vdot dot, vint weights, const int8_t activations[16], size_t index)
{
    return dot_add(dot, weights, vi_load_splat(activations + 4 * index));
}

#endif
