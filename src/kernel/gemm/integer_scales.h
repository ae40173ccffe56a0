/* Decodes the scales of a span that fp4_integer_packer has laid out. They must be valid. */
#ifndef FP4_KERNEL_GEMM_INTEGER_SCALES_H
#define FP4_KERNEL_GEMM_INTEGER_SCALES_H

#include "kernel/gemm/tile.h"

#define FLOAT_EXPONENT(e) ((uint32_t)(e) << FP4_F32_MANTISSA_BITS)

/* E4M3 and UE5M3 have this many. */
#define SCALE_MANTISSA_BITS 3

FP4_INLINE const uint8_t *scales_at(panel_slice s, size_t block, size_t vec, size_t bytes)
{
    return s.scales + (block * FP4_NR + s.lane + vec * LANES) * bytes;
}

/* Moves the exponent and the mantissa of one-byte codes to where a float has them. */
FP4_INLINE vint scale_fields(vint codes, bool is_e8m0)
{
    return vi_left(codes, FP4_F32_MANTISSA_BITS - (is_e8m0 ? 0 : SCALE_MANTISSA_BITS));
}

/*
 * The value of such fields, once `rebias` is added to the exponent. A subnormal code then has a
 * leading 1 too many, and doubling and subtracting takes that away. Unlike a product with a
 * subnormal float, this is never slow.
 */
FP4_INLINE vfloat rebiased(vint fields, vint rebias, bool are_normal)
{
    const vfloat normal = vf_from_bits(vi_add(fields, rebias));
    const vfloat minus_least_normal =
        vf_from_bits(vi_add(rebias, vi_splat(FLOAT_EXPONENT(1) | FP4_F32_SIGN)));

    return are_normal ? normal
                      : vf_min(normal, vf_mul_add(normal, vf_splat(2), minus_least_normal));
}

FP4_INLINE vfloat e8m0_value(vint fields)
{
    return vf_from_bits(vi_max(fields, vi_splat(FP4_E8M0_LEAST)));
}

typedef enum scale_kind {
    SCALES_E8M0,
    SCALES_MINIFLOAT,
    SCALES_FLAGGED, /* the same, with a sign bit that selects the second grid */
    SCALES_BF16,
    SCALES_F16, /* over codes of a whole byte; all others are over nibbles */
    SCALES_F32
} scale_kind;

/* What decoding needs of a format, worked out once for a panel. */
typedef struct scale_decoder {
    scale_kind kind;
    uint32_t rebias;
    float units[2]; /* of each grid */
} scale_decoder;

FP4_INLINE scale_decoder scale_decoder_for(const fp4_format_row *format)
{
    const fp4_minifloat *type = format->scale_type;
    const bool is_flagged = format->second_grid != FP4_GRID_NONE;
    scale_decoder d = {type->has_no_zero ? SCALES_E8M0
                       : is_flagged      ? SCALES_FLAGGED
                                         : SCALES_MINIFLOAT,
                       FLOAT_EXPONENT(FP4_F32_BIAS - type->bias),
                       {fp4_integer_unit(format, false), fp4_integer_unit(format, is_flagged)}};

    if (format->info.scale_bytes == 2)
        d.kind = type->bias == FP4_F32_BIAS ? SCALES_BF16 : SCALES_F16;
    if (format->info.scale_bytes == 4)
        d.kind = SCALES_F32;
    return d;
}

/* Each kind of scale goes with one size of block, as format/row_limits.h asserts. */
FP4_INLINE size_t block_halves(scale_kind kind)
{
    return kind == SCALES_E8M0 || kind == SCALES_BF16 || kind == SCALES_F16 ? 2 : 1;
}

/* A mask of the rows whose block is on the second grid. */
FP4_INLINE vint on_second_grid(panel_slice s, size_t block, size_t vec, scale_kind kind)
{
    if (kind != SCALES_FLAGGED)
        return vi_splat(0);
    return vi_greater(vi_load_bytes(scales_at(s, block, vec, 1)), vi_splat(INT8_MAX));
}

/* fp4_integer_scale() of a block of the span. */
FP4_INLINE vfloat read_scale(panel_slice s, size_t block, size_t vec, scale_decoder d,
                             scale_kind kind)
{
    const vfloat unit = vf_splat(d.units[0]);

    /* The grids of these two are integers, with a unit of 1. */
    if (kind == SCALES_BF16)
        return vf_load_bf16(scales_at(s, block, vec, 2));
    if (kind == SCALES_F16)
        return vf_load_f16(scales_at(s, block, vec, 2));
    if (kind == SCALES_F32)
        return vf_mul(vf_load(scales_at(s, block, vec, 4)), unit);

    const vint codes = vi_load_bytes(scales_at(s, block, vec, 1));
    if (kind == SCALES_E8M0)
        return vf_mul(e8m0_value(scale_fields(codes, true)), unit);
    if (kind == SCALES_MINIFLOAT) /* whose unit is a power of two */
        return rebiased(scale_fields(codes, false),
                        vi_splat(d.rebias + fp4_to_bits(d.units[0]) - fp4_to_bits(1)), false);
    return vf_mul(
        rebiased(scale_fields(vi_and(codes, vi_splat(INT8_MAX)), false), vi_splat(d.rebias), false),
        vf_select(on_second_grid(s, block, vec, kind), vf_splat(d.units[1]), unit));
}

/* clang-format off */
/* Runs a function with a decoder's kind as its last argument, and as a constant. */
#define SWITCH_ON_SCALES(decoder, function, ...)                                                   \
    switch ((decoder).kind) {                                                                      \
    case SCALES_E8M0:      function(__VA_ARGS__, SCALES_E8M0);      break;                         \
    case SCALES_MINIFLOAT: function(__VA_ARGS__, SCALES_MINIFLOAT); break;                         \
    case SCALES_FLAGGED:   function(__VA_ARGS__, SCALES_FLAGGED);   break;                         \
    case SCALES_BF16:      function(__VA_ARGS__, SCALES_BF16);      break;                         \
    case SCALES_F16:       function(__VA_ARGS__, SCALES_F16);       break;                         \
    case SCALES_F32:       function(__VA_ARGS__, SCALES_F32);       break;                         \
    }
/* clang-format on */

#endif
