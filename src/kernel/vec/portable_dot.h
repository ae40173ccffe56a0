/* Dot products for any CPU, on multiplications of 16-bit lanes, which every vector unit has. */
#ifndef FP4_KERNEL_VEC_PORTABLE_DOT_H
#define FP4_KERNEL_VEC_PORTABLE_DOT_H

#include "kernel/vec/portable.h"

typedef vint vdot;

#define DOT_REGISTERS         1
#define DOT_HAS_WIDE_SUMS     false
#define DOT_MULTIPLIED_VALUES 32

#include "kernel/vec/dot.h"

/* clang-format off */
FP4_INLINE dot_form form_of_dots(void)                { return DOT_OFFSET_IN_HALVES; }
FP4_INLINE vdot dot_start(vint sums)                  { return sums; }
FP4_INLINE vdot dot_join(vdot a, vdot b)              { return (vint)((vuhalf)a + (vuhalf)b); }
FP4_INLINE vint dot_total(vdot dot)                   { return multiply_pairs(dot, vi_splat(0x10001)); }
FP4_INLINE vint dot_multiplier(vfloat m)              { return vi_from_float(m * 0x10001); }
FP4_INLINE vint dot_add_multiple(vint sum, vdot dot, vint m) { return vi_add(sum, multiply_pairs(dot, m)); }

FP4_INLINE vint even_activations(vint x)              { return vh_right_signed(vh_left(x, 8), 8); }
FP4_INLINE vint odd_activations(vint x)               { return vh_right_signed(x, 8); }
/* clang-format on */

FP4_INLINE vdot add_products(vdot dot, vint weights, vint evens, vint odds)
{
    const vuhalf w = (vuhalf)weights;

    return vi_in_order(dot_join(dot, (vint)((w & 0xFF) * (vuhalf)evens + (w >> 8) * (vuhalf)odds)));
}

FP4_INLINE vdot dot_add(vdot dot, vint weights, vint activations)
{
    return add_products(dot, weights, even_activations(activations), odd_activations(activations));
}

FP4_INLINE vdot dot_add_signed(vdot dot, vint weights, vint activations)
{
    return dot_join(
        dot, (vint)((vuhalf)even_activations(weights) * (vuhalf)even_activations(activations) +
                    (vuhalf)odd_activations(weights) * (vuhalf)odd_activations(activations)));
}

/* All sixteen activations are widened, so that the calls for each four can share that work. */
FP4_INLINE vdot dot_add_four(vdot dot, vint weights, const int8_t activations[16], size_t index)
{
    const vint x = vi_load(activations);

    return add_products(dot, weights, vi_splat((uint32_t)even_activations(x)[index]),
                        vi_splat((uint32_t)odd_activations(x)[index]));
}

#endif
