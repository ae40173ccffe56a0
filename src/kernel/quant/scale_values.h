/* fp4_scale_value(), a vector at a time, for a format that need not be a constant. */
#ifndef FP4_KERNEL_QUANT_SCALE_VALUES_H
#define FP4_KERNEL_QUANT_SCALE_VALUES_H

#include "format/table.h"
#include "kernel/vec/minifloat.h"

/* No scale may be negative. The format that allows those is decoded in int8.h. */
FP4_INLINE vfloat scale_values(const fp4_format_row *format, vint scales)
{
    const fp4_minifloat *type = format->scale_type;

    if (!type)
        return vf_splat(1);

    const vint code = vi_and_not(scales, vi_splat(fp4_second_grid_flag(format)));
    if (!fp4_scale_is_cut_float(format))
        return vf_from_bits(minifloat_decode_magnitude(type, code));

    const vint is_invalid =
        vi_or(vi_greater(code, vi_splat(type->max_code)), vi_greater(vi_splat(0), code));
    return vf_from_bits(vi_select(is_invalid, vi_splat(FP4_F32_NAN),
                                  vi_left(code, FP4_F32_MANTISSA_BITS - type->mantissa_bits)));
}

#endif
