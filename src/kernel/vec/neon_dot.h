/* Dot products on AArch64, with whichever extensions this file is compiled for. */
#ifndef FP4_KERNEL_VEC_NEON_DOT_H
#define FP4_KERNEL_VEC_NEON_DOT_H

#include "kernel/vec/neon.h"

#ifdef FP4_DOTPROD
typedef vint vdot;
#define DOT_REGISTERS     1
#define DOT_HAS_WIDE_SUMS true
#else
typedef int16x8x2_t vdot; /* a sum for each byte */
#define DOT_REGISTERS     2
#define DOT_HAS_WIDE_SUMS false
#endif

#define DOT_MULTIPLIED_VALUES 32

#ifdef FP4_I8MM
#define DOT_TAKES_TWO_ROWS
#endif

#include "kernel/vec/dot.h"

FP4_INLINE dot_form form_of_dots(void)
{
    return DOT_SIGNED;
}

FP4_INLINE vint dot_multiplier(vfloat m)
{
    return vi_from_float(m);
}

FP4_INLINE vint dot_add_multiple(vint sum, vdot dot, vint multiplier)
{
    return vi_add(sum, vi_mul(dot_total(dot), multiplier));
}

FP4_INLINE vdot dot_add_signed(vdot dot, vint weights, vint activations)
{
    return dot_add(dot, weights, activations);
}

#ifdef FP4_DOTPROD

/* clang-format off */
FP4_INLINE vdot dot_start(vint sums)                  { return sums; }
FP4_INLINE vdot dot_add(vdot dot, vint w, vint x)     { return vdotq_s32(dot, as_bytes(w), as_bytes(x)); }
FP4_INLINE vdot dot_join(vdot a, vdot b)              { return vi_add(a, b); }
FP4_INLINE vint dot_total(vdot dot)                   { return dot; }
/* clang-format on */

FP4_INLINE vdot dot_add_four(vdot dot, vint weights, const int8_t activations[16], size_t index)
{
    const int8x16_t w = as_bytes(weights);
    const int8x16_t x = vld1q_s8(activations);

    if (index < 2) /* the lane has to be a literal */
        return index == 0 ? vdotq_laneq_s32(dot, w, x, 0) : vdotq_laneq_s32(dot, w, x, 1);
    return index == 2 ? vdotq_laneq_s32(dot, w, x, 2) : vdotq_laneq_s32(dot, w, x, 3);
}

#else

FP4_INLINE vdot dot_start(vint sums)
{
    return (vdot){{as_halves(sums), as_halves(sums)}};
}

FP4_INLINE vdot dot_add(vdot dot, vint weights, vint activations)
{
    const int8x16_t w = as_bytes(weights);
    const int8x16_t x = as_bytes(activations);

    return (vdot){
        {vmlal_s8(dot.val[0], vget_low_s8(w), vget_low_s8(x)), vmlal_high_s8(dot.val[1], w, x)}};
}

FP4_INLINE vdot dot_join(vdot a, vdot b)
{
    return (vdot){{vaddq_s16(a.val[0], b.val[0]), vaddq_s16(a.val[1], b.val[1])}};
}

FP4_INLINE vint dot_total(vdot dot)
{
    return vpaddlq_s16(vpaddq_s16(dot.val[0], dot.val[1]));
}

FP4_INLINE vdot dot_add_four(vdot dot, vint weights, const int8_t activations[16], size_t index)
{
    return dot_add(dot, weights, vi_load_splat(activations + 4 * index));
}

#endif

#ifdef FP4_I8MM

/* SMMLA multiplies two rows of eight bytes by two others, into a 2 x 2 matrix. */
FP4_INLINE void dot_pair_weights(vint *first_four, vint *second_four)
{
    const int32x4x2_t rows = vzipq_s32(*first_four, *second_four);

    *first_four = rows.val[0];
    *second_four = rows.val[1];
}

FP4_INLINE void dot_two_rows(vint totals[2], const vint *weights, size_t weights_stride,
                             const int8_t *const x[2], size_t count)
{
    vint squares[2] = {vi_splat(0), vi_splat(0)};

    FP4_UNROLL
    for (size_t i = 0; i < count / 4; i++) {
        const vint first = vi_load(x[0] + i / 4 * sizeof(vint));
        const vint second = vi_load(x[1] + i / 4 * sizeof(vint));
        const vint eights = i / 2 % 2 ? high_doubles(first, second) : low_doubles(first, second);

        squares[i % 2] =
            vmmlaq_s32(squares[i % 2], as_bytes(eights), as_bytes(weights[i * weights_stride]));
    }
    totals[0] = low_doubles(squares[0], squares[1]);
    totals[1] = high_doubles(squares[0], squares[1]);
}

#endif

#endif
