/* The table of formats. */
#ifndef FP4_FORMAT_TABLE_H
#define FP4_FORMAT_TABLE_H

#include <fp4/tensor.h>

#include "base/size.h"
#include "codec/dtype.h"
#include "format/grid.h"

#define FP4_MAX_BLOCK_SIZE  ((size_t)128)
#define FP4_MAX_TUNED_BLOCK ((size_t)32)
#define FP4_MIN_BLOCK_SIZE  ((size_t)8)

/* An order of float operations. Each is that of the software whose bytes are canonical. */
typedef enum fp4_method {
    FP4_METHOD_POWER_OF_TWO,  /* torchao's MX quantizer */
    FP4_METHOD_DIVISION,      /* ModelOpt */
    FP4_METHOD_RECIPROCAL,    /* fouroversix; it also tries the second grid, if there is one */
    FP4_METHOD_FOUR_OVER_SIX, /* the same, trying two scales */
    FP4_METHOD_GGML,          /* Q8_0: by the reciprocal of the scale before it is rounded */
    FP4_METHOD_TABLE          /* see quant/tables.c */
} fp4_method;

typedef struct fp4_format_row {
    fp4_format_info info; /* first */
    fp4_format format;
    fp4_grid grid;
    /* Chosen by the scale's sign bit, and stretched to end where the first grid does. */
    fp4_grid second_grid;
    const fp4_minifloat *scale_type; /* NULL if blocks have no scale, or have a table */
    fp4_method method;               /* of the standard rule */
} fp4_format_row;

/*
 * A 2-D block's table, then in lut3_e8m0 an E8M0 scale for each FP4_TABLE_SPAN values, row by row.
 */
#define FP4_TABLE_ENTRIES ((size_t)8)
#define FP4_TABLE_SPAN    ((size_t)32)

/* clang-format off */
/* The SIMD kernels have a copy for each of these, in which its row is a constant. */
#define FP4_TUNED_FORMATS(X)                                                                       \
    /* format            name           block     bits grid  second  scale   outer   method */     \
    X(FP4_MXFP4,        "mxfp4",        1,   32,  4,   E2M1,  NONE,  E8M0,   NONE,   POWER_OF_TWO) \
    X(FP4_NVFP4,        "nvfp4",        1,   16,  4,   E2M1,  NONE,  E4M3,   TENSOR, DIVISION)     \
    X(FP4_NVINT4,       "nvint4",       1,   16,  4,   INT4,  NONE,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_IF4,          "if4",          1,   16,  4,   E2M1,  INT4,  E4M3,   TENSOR, RECIPROCAL)

/* These share one set of SIMD kernels, which read the row as they run. */
#define FP4_GENERAL_FORMATS(X)                                                                     \
    X(FP4_MXFP3,        "mxfp3",        1,   32,  3,   E2M0,  NONE,  E8M0,   NONE,   POWER_OF_TWO) \
    X(FP4_MXFP3_BS8,    "mxfp3_bs8",    1,   8,   3,   E2M0,  NONE,  E8M0,   NONE,   POWER_OF_TWO) \
    X(FP4_MXFP4_BS8,    "mxfp4_bs8",    1,   8,   4,   E2M1,  NONE,  E8M0,   NONE,   POWER_OF_TWO) \
    X(FP4_MXFP6_E2M3,   "mxfp6_e2m3",   1,   32,  6,   E2M3,  NONE,  E8M0,   NONE,   POWER_OF_TWO) \
    X(FP4_MXFP6_E3M2,   "mxfp6_e3m2",   1,   32,  6,   E3M2,  NONE,  E8M0,   NONE,   POWER_OF_TWO) \
    X(FP4_MXFP8_E4M3,   "mxfp8_e4m3",   1,   32,  8,   E4M3,  NONE,  E8M0,   NONE,   POWER_OF_TWO) \
    X(FP4_MXFP8_E5M2,   "mxfp8_e5m2",   1,   32,  8,   E5M2,  NONE,  E8M0,   NONE,   POWER_OF_TWO) \
    X(FP4_NVFP3,        "nvfp3",        1,   16,  3,   E2M0,  NONE,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_NVFP3_BS8,    "nvfp3_bs8",    1,   8,   3,   E2M0,  NONE,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_NVFP4_BS8,    "nvfp4_bs8",    1,   8,   4,   E2M1,  NONE,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_NVFP6_E2M3,   "nvfp6_e2m3",   1,   16,  6,   E2M3,  NONE,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_NVFP6_E3M2,   "nvfp6_e3m2",   1,   16,  6,   E3M2,  NONE,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_NVINT3,       "nvint3",       1,   16,  3,   INT3,  NONE,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_NVINT3_BS8,   "nvint3_bs8",   1,   8,   3,   INT3,  NONE,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_NVINT4_BS8,   "nvint4_bs8",   1,   8,   4,   INT4,  NONE,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_NVINT6,       "nvint6",       1,   16,  6,   INT6,  NONE,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_IF3,          "if3",          1,   16,  3,   E2M0,  INT3,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_IF3_BS8,      "if3_bs8",      1,   8,   3,   E2M0,  INT3,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_IF4_BS8,      "if4_bs8",      1,   8,   4,   E2M1,  INT4,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_IF6_E2M3,     "if6_e2m3",     1,   16,  6,   E2M3,  INT6,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_IF6_E3M2,     "if6_e3m2",     1,   16,  6,   E3M2,  INT6,  E4M3,   TENSOR, RECIPROCAL)   \
    X(FP4_NVFP4_UE5M3,  "nvfp4_ue5m3",  1,   16,  4,   E2M1,  NONE,  UE5M3,  NONE,   DIVISION)     \
    X(FP4_MXFP4_PHASE,  "mxfp4_phase",  1,   32,  4,   E2M1,  NONE,  E8M0,   TENSOR, POWER_OF_TWO) \
    X(FP4_FP4_F32,      "fp4_f32",      1,   16,  4,   E2M1,  NONE,  F32,    NONE,   DIVISION)     \
    X(FP4_INT4_G32,     "int4_g32",     1,   32,  4,   INT4,  NONE,  BF16,   NONE,   DIVISION)     \
    X(FP4_FP8_TENSOR,   "fp8_tensor",   1,   32,  8,   E4M3,  NONE,  NONE,   TENSOR, DIVISION)     \
    X(FP4_FP8_ROW,      "fp8_row",      1,   32,  8,   E4M3,  NONE,  NONE,   ROW,    DIVISION)     \
    X(FP4_FP8_1X128,    "fp8_1x128",    1,   128, 8,   E4M3,  NONE,  F32,    NONE,   DIVISION)     \
    X(FP4_FP8_128X128,  "fp8_128x128",  128, 128, 8,   E4M3,  NONE,  F32,    NONE,   DIVISION)     \
    X(FP4_LUT3,         "lut3",         8,   64,  3,   TABLE, NONE,  TABLE,  TENSOR, TABLE)        \
    X(FP4_LUT3_E8M0,    "lut3_e8m0",    8,   64,  3,   TABLE, NONE,  TABLES, NONE,   TABLE)        \
    X(FP4_INT8_G32,     "int8_g32",     1,   32,  8,   INT8,  NONE,  F16,    NONE,   GGML)

/* The "scale" column: its bytes, and their type. */
#define FP4_SCALED_BY_NONE   0,  NULL
#define FP4_SCALED_BY_E8M0   1,  &fp4_minifloats[FP4_E8M0]
#define FP4_SCALED_BY_E4M3   1,  &fp4_minifloats[FP4_E4M3]
#define FP4_SCALED_BY_UE5M3  1,  &fp4_minifloats[FP4_UE5M3]
#define FP4_SCALED_BY_BF16   2,  &fp4_bf16_scale
#define FP4_SCALED_BY_F16    2,  &fp4_binary16
#define FP4_SCALED_BY_F32    4,  &fp4_f32_scale
#define FP4_SCALED_BY_TABLE  8,  NULL
#define FP4_SCALED_BY_TABLES 24, NULL

/* The "outer" column, for the scale over the block scales: has_tensor_scale and has_row_scales. */
#define FP4_OUTER_NONE   false, false
#define FP4_OUTER_TENSOR true,  false
#define FP4_OUTER_ROW    true,  true

#define FP4_FORMAT_ROW(format, name, rows, cols, bits, grid, second, scale, outer, method)         \
    FP4_EXPANDED_ROW(format, name, rows, cols, bits, FP4_GRID_##grid, FP4_GRID_##second,           \
                     FP4_METHOD_##method, FP4_SCALED_BY_##scale, FP4_OUTER_##outer)
#define FP4_EXPANDED_ROW(...) FP4_ROW_OF_FIELDS(__VA_ARGS__)
#define FP4_ROW_OF_FIELDS(format, name, rows, cols, bits, grid, second, method, bytes, type, ...)  \
    [(format) - FP4_MXFP4] = {{name, cols, bits, (bits) + 8.0 * (bytes) / ((rows) * (cols)),       \
                               __VA_ARGS__, rows, bytes},                                          \
                              format, grid, second, type, method},
/* clang-format on */

static const fp4_format_row fp4_tuned_rows[] = {FP4_TUNED_FORMATS(FP4_FORMAT_ROW)};

#define FP4_ONE_MORE(...) 1,
_Static_assert(FP4_COUNT_OF(fp4_tuned_rows) == sizeof((char[]){FP4_TUNED_FORMATS(FP4_ONE_MORE)}),
               "tuned formats must have consecutive numbers, from FP4_MXFP4");

/* A constant, for a tuned format. */
#define FP4_TUNED_ROW(format) (&fp4_tuned_rows[(format)-FP4_MXFP4])

/* NULL for a number that is no format. By way of the public call, for our other libraries. */
FP4_INLINE const fp4_format_row *fp4_format_find(fp4_format format)
{
    return (const fp4_format_row *)fp4_format_describe(format);
}

FP4_INLINE size_t fp4_format_index(const fp4_format_row *format)
{
    return (size_t)format->format - FP4_MXFP4;
}

/* The tuned formats that this build has kernels for. The others take the general kernels. */
#ifdef FP4_TUNE_NVFP4_ONLY
#define FP4_COMPILED_FORMATS(X) X(FP4_NVFP4, "nvfp4")
#else
#define FP4_COMPILED_FORMATS FP4_TUNED_FORMATS
#endif

FP4_INLINE bool fp4_is_tuned(const fp4_format_row *format)
{
#define FP4_OR_IS(number, ...) || format->format == (number)
    return false FP4_COMPILED_FORMATS(FP4_OR_IS);
}

FP4_INLINE size_t fp4_block_bytes(const fp4_format_row *format)
{
    return format->info.block_size * format->info.element_bits / 8;
}

/* For `count` values from a block's start. Codes narrower than a byte fill their last block. */
FP4_INLINE size_t fp4_code_bytes(const fp4_format_row *format, size_t count)
{
    if (format->info.element_bits == 8)
        return count;
    return fp4_divide_up(count, format->info.block_size) * fp4_block_bytes(format);
}

/* Codes are a stream of bits, from each byte's lowest. */
FP4_INLINE uint32_t fp4_load_code(const fp4_format_row *format, const uint8_t *codes, size_t index)
{
    const size_t bits = format->info.element_bits;
    const uint8_t *first = codes + index / 8 * bits + index % 8 * bits / 8;
    const size_t shift = index % 8 * bits % 8;
    const uint32_t pair = shift + bits > 8 ? first[0] | (uint32_t)first[1] << 8 : first[0];

    return pair >> shift & ((1U << bits) - 1);
}

/* From one code to a byte. `codes` has the padding of the last block. */
static inline void fp4_pack_codes(uint8_t *dst, const uint8_t *codes, size_t count,
                                  const fp4_format_row *format)
{
    const uint8_t *end = dst + fp4_code_bytes(format, count);
    uint32_t waiting = 0;

    for (size_t bits = 0; dst < end; bits -= 8, waiting >>= 8) {
        for (; bits < 8; bits += format->info.element_bits)
            waiting |= (uint32_t)*codes++ << bits;
        *dst++ = (uint8_t)waiting;
    }
}

/* The share of a block's energy above which its error counts as damage: -9 dB or -15 dB. */
FP4_INLINE double fp4_damage_ratio(const fp4_format_row *format)
{
    return format->info.element_bits == 3 ? 0.1259 : 0.03163;
}

/* The fp8_* formats have no search. This is a macro so that assertions can use it. */
#define FP4_CAN_SEARCH(grid, method) ((grid) != FP4_GRID_E4M3 || (method) != FP4_METHOD_DIVISION)

/* Its tensor scale only moves the data among the powers of two. */
FP4_INLINE bool fp4_has_phase(const fp4_format_row *format)
{
    return format->method == FP4_METHOD_POWER_OF_TWO && format->info.has_tensor_scale;
}

FP4_INLINE bool fp4_has_four_over_six(const fp4_format_row *format)
{
    return format->grid == FP4_GRID_E2M1 && format->second_grid == FP4_GRID_NONE &&
           format->info.scale_bytes == 1 && format->method != FP4_METHOD_POWER_OF_TWO;
}

/* A block's scale, with its flag, as one little-endian word. Not for a format with tables. */
FP4_INLINE uint32_t fp4_load_scale(const fp4_format_row *format, const uint8_t *scales,
                                   size_t block)
{
    const size_t bytes = format->info.scale_bytes;
    uint32_t word = 0;

    for (size_t i = 0; i < bytes; i++)
        word |= (uint32_t)scales[block * bytes + i] << 8 * i;
    return word;
}

FP4_INLINE void fp4_store_scale(const fp4_format_row *format, uint8_t *scales, size_t block,
                                uint32_t word)
{
    const size_t bytes = format->info.scale_bytes;

    for (size_t i = 0; i < bytes; i++)
        scales[block * bytes + i] = (uint8_t)(word >> 8 * i);
}

/* The bit of a scale that selects the second grid; 0 if there is none. */
FP4_INLINE uint32_t fp4_second_grid_flag(const fp4_format_row *format)
{
    return format->second_grid == FP4_GRID_NONE ? 0 : format->scale_type->sign_bit;
}

FP4_INLINE fp4_grid fp4_block_grid(const fp4_format_row *format, uint32_t scale)
{
    return scale & fp4_second_grid_flag(format) ? format->second_grid : format->grid;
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

/* 1, unless the scale selects the second grid. */
FP4_INLINE float fp4_block_step(const fp4_format_row *format, uint32_t scale)
{
    return scale & fp4_second_grid_flag(format) ? fp4_second_grid_step(format) : 1;
}

/* The sign bit, if scales may be negative. Ours never are, but ggml reads such blocks. */
FP4_INLINE uint32_t fp4_scale_sign(const fp4_format_row *format)
{
    return format->method == FP4_METHOD_GGML ? format->scale_type->sign_bit : 0;
}

/* Whether a scale is just the upper bits of a float32. */
FP4_INLINE bool fp4_scale_is_cut_float(const fp4_format_row *format)
{
    return format->info.scale_bytes > 1 && format->scale_type->bias == FP4_F32_BIAS;
}

/* A scale without its flag or sign. It is valid if no greater than the scale type's max_code. */
FP4_INLINE uint32_t fp4_scale_code(const fp4_format_row *format, uint32_t scale)
{
    return scale & ~(fp4_second_grid_flag(format) | fp4_scale_sign(format));
}

/* NaN if the scale is not valid. */
FP4_INLINE float fp4_scale_value(const fp4_format_row *format, uint32_t scale)
{
    const fp4_minifloat *type = format->scale_type;
    const uint32_t code = fp4_scale_code(format, scale);

    if (!type)
        return 1;
    if (code > type->max_code)
        return fp4_from_bits(FP4_F32_NAN);
    if (fp4_scale_is_cut_float(format))
        return fp4_from_bits(code << (FP4_F32_MANTISSA_BITS - type->mantissa_bits));
    return fp4_minifloat_decode(type, code | (scale & fp4_scale_sign(format)));
}

/* Where the scale of a 2-D block's value lies among its bytes, in lut3_e8m0. */
FP4_INLINE size_t fp4_table_scale_offset(const fp4_format_row *format, size_t row, size_t col)
{
    return FP4_TABLE_ENTRIES + (row * format->info.block_size + col) / FP4_TABLE_SPAN;
}

FP4_INLINE bool fp4_table_is_scaled(const fp4_format_row *format)
{
    return format->info.scale_bytes > FP4_TABLE_ENTRIES;
}

/* The scale of the value at `row` and `col` of a 2-D block with a table. */
FP4_INLINE float fp4_table_scale(const fp4_format_row *format, const uint8_t *table, size_t row,
                                 size_t col)
{
    if (!fp4_table_is_scaled(format))
        return 1;
    return fp4_minifloat_decode(&fp4_minifloats[FP4_E8M0],
                                table[fp4_table_scale_offset(format, row, col)]);
}

#endif
