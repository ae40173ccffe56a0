#include "format/table.h"

#include <string.h>

static const fp4_format_row rows[] = {FP4_TUNED_FORMATS(FP4_FORMAT_ROW)
                                          FP4_GENERAL_FORMATS(FP4_FORMAT_ROW)};

/* What the kernels assume of a row. Their arrays have room for no more. */
#define IS_POWER_OF_TWO(n) ((n) > 0 && ((n) & ((n)-1)) == 0)
#define CHECK_ROW(format, name, rows, cols, bits, grid, second, scale, outer, method)              \
    CHECK_FIELDS(name, rows, cols, bits, FP4_GRID_##grid, FP4_GRID_##second, FP4_METHOD_##method,  \
                 FP4_SCALED_BY_##scale)
#define CHECK_FIELDS(...) CHECK_LIMITS(__VA_ARGS__)
#define CHECK_LIMITS(name, rows, cols, bits, grid, second, method, scale_bytes, scale_type)        \
    _Static_assert(IS_POWER_OF_TWO(rows) && IS_POWER_OF_TWO(cols) &&                               \
                       (cols) >= FP4_MIN_BLOCK_SIZE && (cols) <= FP4_MAX_BLOCK_SIZE,               \
                   name ": a block's sides are powers of two, and it is 8 to 128 wide");           \
    _Static_assert((bits) == 3 || (bits) == 4 || (bits) == 6 || (bits) == 8,                       \
                   name ": codes have 3, 4, 6 or 8 bits");                                         \
    _Static_assert((method) == FP4_METHOD_TABLE                                                    \
                       ? (cols) == 2 * FP4_TABLE_SPAN && 1U << (bits) == FP4_TABLE_ENTRIES         \
                       : (scale_bytes) <= 2 || (scale_bytes) == 4,                                 \
                   name ": a scale is one word, and a table has 8 entries for 64 columns");        \
    _Static_assert((method) == FP4_METHOD_TABLE || (cols) <= FP4_MAX_TUNED_BLOCK ||                \
                       ((cols) == FP4_MAX_BLOCK_SIZE && !FP4_CAN_SEARCH(grid, method)),            \
                   name ": a block is at most 32 wide, or 128 wide in FP8 that is not searched");  \
    _Static_assert((second) == FP4_GRID_NONE ||                                                    \
                       ((method) == FP4_METHOD_RECIPROCAL && (scale_bytes) == 1 && (cols) <= 16 && \
                        ((second) == FP4_GRID_INT3 || (second) == FP4_GRID_INT4 ||                 \
                         (second) == FP4_GRID_INT6)),                                              \
                   name                                                                            \
                   ": a second grid is of integers, flagged in a byte for at most 16 values");     \
    _Static_assert((method) != FP4_METHOD_DIVISION || ((cols) >= 16 && (grid) != FP4_GRID_E2M0),   \
                   name ": division takes blocks of 16 or more, and ties that go to even");
#define CHECK_TUNED_ROW(format, name, rows, cols, bits, ...)                                       \
    _Static_assert((rows) == 1 && ((cols) == 16 || (cols) == 32) && (bits) == 4,                   \
                   name ": a tuned format has 16 or 32 nibbles to a block");

/* NOLINTBEGIN(misc-redundant-expression): a row's constants are compared with themselves */
FP4_TUNED_FORMATS(CHECK_TUNED_ROW)
FP4_TUNED_FORMATS(CHECK_ROW)
FP4_GENERAL_FORMATS(CHECK_ROW)
/* NOLINTEND(misc-redundant-expression) */

const fp4_format_info *fp4_format_describe(fp4_format format)
{
    const size_t index = (size_t)format - FP4_MXFP4;

    return index < FP4_COUNT_OF(rows) ? &rows[index].info : NULL;
}

fp4_format fp4_format_next(fp4_format format)
{
    const fp4_format next = format ? (fp4_format)((unsigned)format + 1) : FP4_MXFP4;

    return fp4_format_find(next) ? next : (fp4_format)0;
}

fp4_status fp4_format_from_name(fp4_format *format, const char *name)
{
    if (!format || !name)
        return FP4_ERROR_NULL_POINTER;
    for (const fp4_format_row *row = rows; row < rows + FP4_COUNT_OF(rows); row++) {
        if (strcmp(row->info.name, name) == 0) {
            *format = row->format;
            return FP4_OK;
        }
    }
    return FP4_ERROR_UNKNOWN_FORMAT;
}
