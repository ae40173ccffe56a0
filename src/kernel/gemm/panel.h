/*
 * How weights lie in memory. A panel is 32 rows, interleaved so that a vector lane is a row, and so
 * an output. Its rows are padded with zeros to whole K steps.
 *
 *     codes    for each unit of a row's bytes   [row 0] [row 1] ... [row 31]
 *     scales   for each block                   [row 0] [row 1] ... [row 31]
 *
 * Rows that share a block share its place too. The packer decides what a unit of codes is.
 */
#ifndef FP4_KERNEL_GEMM_PANEL_H
#define FP4_KERNEL_GEMM_PANEL_H

#include "format/view.h"
#include "kernel/gemm/mc_block.h"

#define FP4_NR ((size_t)32)

/* Some columns of a panel, from the start of a span on. */
typedef struct fp4_panel {
    const fp4_format_row *format;
    uint8_t *codes;
    uint8_t *scales;
    size_t cols;
    size_t kr_bytes; /* of codes */
    /* Addresses to prefetch from, a K step at a time. They may lie outside any object. */
    uintptr_t next_codes;
    size_t next_kr_bytes;
    uintptr_t next_scales;
    bool is_valid; /* its scales and codes are known to be finite */
} fp4_panel;

/* Unquantized weights, as formats without a scale. They are indexed by dtype. */
extern const fp4_format_row fp4_float_formats[FP4_DTYPE_COUNT];

FP4_INLINE bool fp4_is_float_format(const fp4_format_row *format)
{
    return format->info.element_bits > 8;
}

FP4_INLINE fp4_dtype fp4_dtype_of_format(const fp4_format_row *format)
{
    return (fp4_dtype)(format - fp4_float_formats);
}

/* Of one row's unpacked codes, for `cols` values from the start of a block. */
FP4_INLINE size_t fp4_row_code_bytes(const fp4_format_row *format, size_t cols)
{
    return fp4_is_float_format(format) ? cols * format->info.element_bits / 8
                                       : fp4_code_bytes(format, cols);
}

/* Of a panel's scales for one block of each row. */
FP4_INLINE size_t fp4_scale_line_bytes(const fp4_format_row *format)
{
    const size_t block_rows = format->info.block_rows;

    return (block_rows == 1 ? FP4_NR : fp4_divide_up(FP4_NR, block_rows)) *
           format->info.scale_bytes;
}

/* Of a panel's scales for `cols` values, and for their padding. */
FP4_INLINE size_t fp4_panel_scale_bytes(const fp4_format_row *format, size_t cols)
{
    return fp4_divide_up(fp4_divide_up(cols, FP4_KR) * FP4_KR, format->info.block_size) *
           fp4_scale_line_bytes(format);
}

/* Where the scale of a value lies, or its 2-D block's table. */
FP4_INLINE uint8_t *fp4_panel_scale(const fp4_panel *panel, size_t row, size_t col)
{
    const fp4_format_info *info = &panel->format->info;

    return panel->scales + col / info->block_size * fp4_scale_line_bytes(panel->format) +
           row / info->block_rows * info->scale_bytes;
}

/* Rows of bytes, to go into a panel. */
typedef struct fp4_byte_rows {
    const uint8_t *data;
    size_t stride;
    size_t rows;    /* up to FP4_NR */
    size_t bytes;   /* of each */
    uintptr_t next; /* any address, from which to prefetch half as many bytes as these */
} fp4_byte_rows;

/* What stays together of a row's bytes. */
typedef enum fp4_unit {
    FP4_UNIT_BYTE = 1,
    FP4_UNIT_HALF = 2,
    FP4_UNIT_WORD = 4,
    FP4_UNIT_INT8_WORD /* a word, once the bytes are in the order of fp4_integer_position() */
} fp4_unit;

/* clang-format off */
/* Calls a function with the unit as its last argument, and as a constant. */
#define FP4_SWITCH_ON_UNIT(unit, function, ...)                                                    \
    switch (unit) {                                                                                \
    case FP4_UNIT_BYTE:      function(__VA_ARGS__, FP4_UNIT_BYTE);      break;                     \
    case FP4_UNIT_HALF:      function(__VA_ARGS__, FP4_UNIT_HALF);      break;                     \
    case FP4_UNIT_WORD:      function(__VA_ARGS__, FP4_UNIT_WORD);      break;                     \
    case FP4_UNIT_INT8_WORD: function(__VA_ARGS__, FP4_UNIT_INT8_WORD); break;                     \
    }
/* clang-format on */

#define WORD_LINE (FP4_NR * FP4_UNIT_WORD) /* the bytes in a word of every row */

FP4_INLINE size_t fp4_unit_bytes(fp4_unit unit)
{
    return unit == FP4_UNIT_INT8_WORD ? FP4_UNIT_WORD : unit;
}

/* Where a row's byte number `at` goes among a panel's. */
FP4_INLINE size_t fp4_interleaved_offset(fp4_unit unit, size_t row, size_t at)
{
    const size_t size = fp4_unit_bytes(unit);

    if (unit == FP4_UNIT_INT8_WORD)
        at = fp4_integer_position(at);
    return (at / size * FP4_NR + row) * size + at % size;
}

/* Lays out rows from the place of the first one's first byte, and touches no other row. */
typedef void fp4_interleave_kernel(uint8_t *dst, fp4_byte_rows src, fp4_unit unit);

/* A layout of codes, which belongs to the micro-kernels that read it. */
typedef struct fp4_packer {
    bool (*takes)(const fp4_format_row *format);
    size_t (*kr_bytes)(const fp4_format_row *format);
    /* Fills the rows of `panel` from `row` on. */
    void (*pack)(const fp4_panel *panel, size_t row, fp4_byte_rows codes,
                 fp4_interleave_kernel *interleave);
    /* Gives back one row's unpacked codes, for all of the panel's columns. */
    void (*unpack)(uint8_t *codes, const fp4_panel *panel, size_t row);
} fp4_packer;

/*
 * For formats of small integers: words, which hold four bytes of a row for a dot product. A 3-bit
 * code gets a nibble.
 */
extern const fp4_packer fp4_integer_packer;

/* For all others: 16 bits of a row's stream of codes, to be shifted into an f16; or one float32. */
extern const fp4_packer fp4_float_packer;

/* The columns of a panel from `col` on, which starts a span, up to `count` of them. */
fp4_panel fp4_panel_columns(fp4_panel panel, size_t col, size_t count);

/* Whether a GEMM can take the format as integers, with a scale for each half K step. */
FP4_INLINE bool fp4_fits_integers(const fp4_format_row *format)
{
    return (fp4_grids[format->grid].unit != 0 || format->grid == FP4_GRID_INT8) &&
           format->info.block_size >= FP4_HALF_KR;
}

/* Each code in its grid's unit: E2M1 is doubled, and its scales halved. */
static const int8_t fp4_grid_integers[][16] = {
    [FP4_GRID_E2M1] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
    [FP4_GRID_INT4] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1},
    [FP4_GRID_E2M0] = {0, 1, 2, 4, 0, -1, -2, -4},
    [FP4_GRID_INT3] = {0, 1, 2, 3, 0, -1, -2, -3},
};

/* What the integer 1 is worth under a scale of 1. */
FP4_INLINE float fp4_integer_unit(const fp4_format_row *format, bool second)
{
    if (second)
        return fp4_grids[format->second_grid].unit * fp4_second_grid_step(format);
    return format->grid == FP4_GRID_INT8 ? 1 : fp4_grids[format->grid].unit;
}

/* The same under a block's scale. */
FP4_INLINE float fp4_integer_scale(const fp4_format_row *format, uint32_t scale)
{
    return fp4_scale_value(format, scale) *
           fp4_integer_unit(format, scale & fp4_second_grid_flag(format));
}

#endif
