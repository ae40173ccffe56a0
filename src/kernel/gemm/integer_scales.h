/* Decodes the scales of a span that fp4_integer_packer has laid out. They must be valid. */
#ifndef FP4_KERNEL_GEMM_INTEGER_SCALES_H
#define FP4_KERNEL_GEMM_INTEGER_SCALES_H

#include "kernel/gemm/strip.h"

#define FLOAT_EXPONENT(e) ((uint32_t)(e) << FP4_F32_MANTISSA_BITS)

/* E4M3 and UE5M3 have this many. */
#define SCALE_MANTISSA_BITS 3

/* Each is given for every half step, whatever the format's block. */
typedef struct span_scales {
    vint values[FP4_SPAN_HALVES][TILE_STRIPS];    /* floats, or multipliers */
    vint on_second[FP4_SPAN_HALVES][TILE_STRIPS]; /* a mask, if there is a second grid */
    vfloat units[TILE_STRIPS];                    /* what a multiplier of 1 is worth */
} span_scales;

FP4_INLINE const uint8_t *scales_at(strips s, size_t block, size_t strip, size_t bytes)
{
    return s.scales + (block * FP4_PANEL_ROWS + s.lane + strip * LANES) * bytes;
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
FP4_INLINE vfloat rebiased(vint fields, vint rebias, bool is_e8m0)
{
    const vfloat normal = vf_from_bits(vi_add(fields, rebias));
    const vfloat minus_least_normal =
        vf_from_bits(vi_add(rebias, vi_splat(FLOAT_EXPONENT(1) | FP4_F32_SIGN)));

    return is_e8m0 ? normal : vf_min(normal, vf_fma(normal, vf_splat(2), minus_least_normal));
}

FP4_INLINE vfloat e8m0_value(vint fields)
{
    return vf_from_bits(vi_max(fields, vi_splat(FP4_E8M0_LEAST)));
}

FP4_INLINE void put_scale(vint dst[FP4_SPAN_HALVES][TILE_STRIPS], size_t index, size_t block,
                          size_t strip, vint value)
{
    FP4_UNROLL
    for (size_t i = 0; i < block / FP4_HALF_STEP; i++)
        dst[index * (block / FP4_HALF_STEP) + i][strip] = value;
}

typedef enum scale_kind {
    SCALES_E8M0,
    SCALES_MINIFLOAT,
    SCALES_FLAGGED, /* the same, with a sign bit that selects the second grid */
    SCALES_BF16,
    SCALES_F16,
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

FP4_INLINE void read_scales_as(span_scales *out, strips s, scale_decoder d, scale_kind kind,
                               size_t block)
{
    const vfloat unit = vf_splat(d.units[0]);
    /* The first grid's unit is a power of two. */
    const vint rebias_with_unit = vi_splat(d.rebias + fp4_to_bits(d.units[0]) - fp4_to_bits(1));

    FP4_ROLLED
    for (size_t index = 0; index < s.cols / block; index++) {
        FP4_UNROLL
        for (size_t strip = 0; strip < TILE_STRIPS; strip++) {
            const vint codes = vi_load_bytes(scales_at(s, index, strip, 1));
            vfloat value;

            if (kind == SCALES_E8M0) {
                value = vf_mul(e8m0_value(scale_fields(codes, true)), unit);
            } else if (kind == SCALES_MINIFLOAT) {
                value = rebiased(scale_fields(codes, false), rebias_with_unit, false);
            } else if (kind == SCALES_FLAGGED) {
                const vint on_second = vi_greater(codes, vi_splat(INT8_MAX));
                const vint fields = scale_fields(vi_and(codes, vi_splat(INT8_MAX)), false);

                put_scale(out->on_second, index, block, strip, on_second);
                value = vf_mul(rebiased(fields, vi_splat(d.rebias), false),
                               vf_select(on_second, vf_splat(d.units[1]), unit));
            } else if (kind == SCALES_F32) {
                value = vf_mul(vf_load(scales_at(s, index, strip, 4)), unit);
            } else { /* their grids are integers, with a unit of 1 */
                value = kind == SCALES_BF16 ? vf_load_bf16(scales_at(s, index, strip, 2))
                                            : vf_load_f16(scales_at(s, index, strip, 2));
            }
            put_scale(out->values, index, block, strip, vi_bits(value));
        }
    }
}

/* Gives fp4_integer_scale() of each block. Each kind of scale goes with one size of block. */
FP4_SHARED void read_scales(span_scales *out, strips s, scale_decoder d)
{
    if (d.kind == SCALES_E8M0)
        read_scales_as(out, s, d, SCALES_E8M0, FP4_STEP);
    else if (d.kind == SCALES_MINIFLOAT)
        read_scales_as(out, s, d, SCALES_MINIFLOAT, FP4_HALF_STEP);
    else if (d.kind == SCALES_FLAGGED)
        read_scales_as(out, s, d, SCALES_FLAGGED, FP4_HALF_STEP);
    else if (d.kind == SCALES_BF16)
        read_scales_as(out, s, d, SCALES_BF16, FP4_STEP);
    else if (d.kind == SCALES_F16)
        read_scales_as(out, s, d, SCALES_F16, FP4_STEP);
    else
        read_scales_as(out, s, d, SCALES_F32, FP4_HALF_STEP);
}

#endif
