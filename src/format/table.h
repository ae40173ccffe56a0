/*
 * The table of formats. It lives in a header so that kernels can be specialised by a constant row.
 */
#ifndef FP4_FORMAT_TABLE_H
#define FP4_FORMAT_TABLE_H

#include <fp4/tensor.h>

#include "codec/minifloat.h"

#define FP4_MAX_BLOCK_SIZE 32

/* The values that an element can take. */
typedef enum fp4_grid {
    FP4_GRID_NONE,
    FP4_GRID_E2M1,
    FP4_GRID_INT4 /* two's complement; encoders stop at -7 */
} fp4_grid;

static const float fp4_grid_values[][16] = {
    [FP4_GRID_E2M1] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6},
    [FP4_GRID_INT4] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1},
};

FP4_INLINE float fp4_grid_max(fp4_grid grid)
{
    return fp4_grid_values[grid][7];
}

/* floor(log2) of the largest value. */
FP4_INLINE uint32_t fp4_grid_exponent(fp4_grid grid)
{
    return (fp4_to_bits(fp4_grid_max(grid)) >> FP4_F32_MANTISSA_BITS) - FP4_F32_BIAS;
}

/* An order of float operations. Each is that of the software whose bytes are canonical. */
typedef enum fp4_method {
    FP4_METHOD_POWER_OF_TWO, /* torchao's MX quantizer */
    FP4_METHOD_DIVISION,     /* ModelOpt */
    FP4_METHOD_RECIPROCAL,   /* fouroversix; it also tries the second grid, if there is one */
    FP4_METHOD_FOUR_OVER_SIX /* the same, trying two scales */
} fp4_method;

typedef struct fp4_format_row {
    fp4_format_info info;
    fp4_format format;
    fp4_grid grid;
    /* Chosen by the scale's sign bit, and stretched to end where the first grid does. */
    fp4_grid second_grid;
    fp4_codec scale_codec;
    fp4_method method; /* of the standard rule */
} fp4_format_row;

/* clang-format off */
#define FP4_FORMATS(X)                                                                             \
    /* format     name      block  grid  second  scale  tensor scale  method */                    \
    X(FP4_MXFP4,  "mxfp4",  32,    E2M1, NONE,   E8M0,  false,        POWER_OF_TWO)                \
    X(FP4_NVFP4,  "nvfp4",  16,    E2M1, NONE,   E4M3,  true,         DIVISION)                    \
    X(FP4_NVINT4, "nvint4", 16,    INT4, NONE,   E4M3,  true,         RECIPROCAL)                  \
    X(FP4_IF4,    "if4",    16,    E2M1, INT4,   E4M3,  true,         RECIPROCAL)

#define FP4_FORMAT_ROW(format, name, block, grid, second, scale, tensor_scale, method)             \
    [format] = {{name, block, 4, 4 + 8.0 / (block), tensor_scale},                                 \
                format, FP4_GRID_##grid, FP4_GRID_##second, FP4_##scale, FP4_METHOD_##method},
/* clang-format on */

static const fp4_format_row fp4_format_rows[] = {FP4_FORMATS(FP4_FORMAT_ROW)};

/* NULL for a number that is no format. */
const fp4_format_row *fp4_format_find(fp4_format format);

FP4_INLINE size_t fp4_block_bytes(const fp4_format_row *format)
{
    return format->info.block_size * format->info.element_bits / 8;
}

FP4_INLINE const fp4_minifloat *fp4_scale_type(const fp4_format_row *format)
{
    return &fp4_minifloats[format->scale_codec];
}

/* The bit of a scale byte that selects the second grid; 0 if there is none. */
FP4_INLINE uint32_t fp4_second_grid_flag(const fp4_format_row *format)
{
    return format->second_grid == FP4_GRID_NONE ? 0 : fp4_scale_type(format)->sign_bit;
}

FP4_INLINE fp4_grid fp4_block_grid(const fp4_format_row *format, uint8_t scale_byte)
{
    return scale_byte & fp4_second_grid_flag(format) ? format->second_grid : format->grid;
}

/* What a unit of the second grid is worth on the first: 6/7 in IF4. */
FP4_INLINE float fp4_second_grid_step(const fp4_format_row *format)
{
    return fp4_grid_max(format->grid) / fp4_grid_max(format->second_grid);
}

FP4_INLINE float fp4_second_grid_inverse_step(const fp4_format_row *format)
{
    return fp4_grid_max(format->second_grid) / fp4_grid_max(format->grid);
}

FP4_INLINE bool fp4_has_four_over_six(const fp4_format_row *format)
{
    return format->method == FP4_METHOD_DIVISION && format->grid == FP4_GRID_E2M1;
}

/* A scale byte without its flag. It is valid if no greater than the scale type's max_code. */
FP4_INLINE uint32_t fp4_scale_code(const fp4_format_row *format, uint8_t byte)
{
    return byte & ~fp4_second_grid_flag(format);
}

/* NaN if the byte is not valid. */
FP4_INLINE float fp4_scale_value(const fp4_format_row *format, uint8_t byte)
{
    const fp4_minifloat *type = fp4_scale_type(format);
    const uint32_t code = fp4_scale_code(format, byte);

    return fp4_minifloat_decode(type, code > type->max_code ? type->nan_code : code);
}

#endif
