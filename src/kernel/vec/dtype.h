/* codec/dtype.h, a vector at a time. */
#ifndef FP4_KERNEL_VEC_DTYPE_H
#define FP4_KERNEL_VEC_DTYPE_H

#include "codec/dtype.h"
#include "kernel/vec/primitives.h"

/* LANES values, from `index` on. */
FP4_INLINE vfloat vf_load_as(const uint8_t *src, size_t index, fp4_dtype dtype)
{
    src += index * fp4_dtype_size(dtype);
    if (dtype == FP4_F32)
        return vf_load(src);
    return dtype == FP4_BF16 ? vf_load_bf16(src) : vf_load_f16(src);
}

FP4_INLINE vint vf_round_to_bf16(vfloat value)
{
    const vint bits = vi_bits(value);
    const vint increment = vi_add(vi_splat(0x7FFF), vi_and(vi_right(bits, 16), vi_splat(1)));

    return vi_right(vi_add(bits, increment), 16);
}

/* Into bf16 or f16. The only NaN it takes is FP4_F32_NAN. */
FP4_INLINE vint vf_narrow(vfloat first, vfloat second, fp4_dtype dtype)
{
    return dtype == FP4_BF16 ? vi_narrow(vf_round_to_bf16(first), vf_round_to_bf16(second))
                             : vf_narrow_to_f16(first, second);
}

/* 2 * LANES values, from `index` on. */
FP4_INLINE void vf_store_two_as(uint8_t *dst, size_t index, fp4_dtype dtype, vfloat first,
                                vfloat second)
{
    dst += index * fp4_dtype_size(dtype);
    if (dtype == FP4_F32) {
        vf_store(dst, first);
        vf_store(dst + sizeof first, second);
    } else {
        vi_store(dst, vf_narrow(first, second, dtype));
    }
}

#endif
