/*
 * What the kernels assume of a row of the table of formats. FP4_CHECK_ROW stops the build at a row
 * that they would get wrong, and says which limit it breaks.
 */
#ifndef FP4_FORMAT_ROW_LIMITS_H
#define FP4_FORMAT_ROW_LIMITS_H

#include "format/table.h"

/* The entries of the "scale" and "outer" columns, as constants. */
enum {
    SCALE_IS_NONE,
    SCALE_IS_E8M0,
    SCALE_IS_E4M3,
    SCALE_IS_UE5M3,
    SCALE_IS_BF16,
    SCALE_IS_F16,
    SCALE_IS_F32,
    SCALE_IS_TABLE,
    SCALE_IS_TABLES
};
enum {
    OUTER_IS_NONE,
    OUTER_IS_TENSOR,
    OUTER_IS_ROW
};

/* clang-format off */
#define GRID_BITS(grid)                                                                            \
    ((grid) == FP4_GRID_E2M0 || (grid) == FP4_GRID_INT3 || (grid) == FP4_GRID_TABLE ? 3 :          \
     (grid) == FP4_GRID_E2M1 || (grid) == FP4_GRID_INT4                             ? 4 :          \
     (grid) == FP4_GRID_E2M3 || (grid) == FP4_GRID_E3M2 || (grid) == FP4_GRID_INT6  ? 6 : 8)
#define IS_INTEGER_GRID(grid)                                                                      \
    ((grid) == FP4_GRID_INT3 || (grid) == FP4_GRID_INT4 || (grid) == FP4_GRID_INT6)

/* Each method has its own types of scale. */
#define METHOD_TAKES(method, grid, scale, outer)                                                   \
    ((method) == FP4_METHOD_POWER_OF_TWO ? (scale) == SCALE_IS_E8M0 && (outer) != OUTER_IS_ROW :   \
     (method) == FP4_METHOD_RECIPROCAL   ? (scale) == SCALE_IS_E4M3 &&                             \
                                           (outer) == OUTER_IS_TENSOR :                            \
     (method) == FP4_METHOD_GGML         ? (scale) == SCALE_IS_F16 && (outer) == OUTER_IS_NONE &&  \
                                           (grid) == FP4_GRID_INT8 :                               \
     (method) != FP4_METHOD_DIVISION     ? false :                                                 \
     (scale) == SCALE_IS_NONE            ? (outer) != OUTER_IS_NONE && (grid) == FP4_GRID_E4M3 :   \
     (scale) == SCALE_IS_E4M3            ? (outer) == OUTER_IS_TENSOR :                            \
     (scale) != SCALE_IS_E8M0 && (scale) != SCALE_IS_F16 && (outer) == OUTER_IS_NONE)

/* The integer micro-kernels tell the block's size and the codes' width from the type of scale. */
#define INTEGER_GEMM_TAKES(cols, grid, scale)                                                      \
    ((grid) == FP4_GRID_INT8  ? (cols) == 32 && (scale) == SCALE_IS_F16 :                          \
     (scale) == SCALE_IS_BF16 ? (cols) == 32 && IS_INTEGER_GRID(grid) :                            \
     (cols) == ((scale) == SCALE_IS_E8M0 ? 32 : 16))

/* The float micro-kernel's GEMV applies a power of two to a whole K step's dot product. */
#define FLOAT_GEMM_TAKES(cols, scale)                                                              \
    ((scale) == SCALE_IS_E8M0 ? (cols) != 16                                                       \
                              : (scale) != SCALE_IS_UE5M3 && (scale) != SCALE_IS_BF16)

#define CHECK_TABLE(name, rows, cols, bits, grid, second, scale, outer, method)                    \
    _Static_assert((method) != FP4_METHOD_TABLE ||                                                 \
                   ((rows) == 8 && (cols) == 2 * FP4_TABLE_SPAN && (grid) == FP4_GRID_TABLE &&     \
                    1U << (bits) == FP4_TABLE_ENTRIES && (scale) >= SCALE_IS_TABLE),               \
                   name ": a lookup table serves a block of 8 x 64");

#define CHECK_SCALED(name, rows, cols, bits, grid, second, scale, outer, method)                   \
    _Static_assert((method) == FP4_METHOD_TABLE ||                                                 \
                   ((cols) == FP4_MAX_BLOCK_SIZE                                                   \
                        ? ((rows) == 1 || (rows) == (cols)) && !FP4_CAN_SEARCH(grid, method) &&    \
                          (scale) == SCALE_IS_F32                                                  \
                        : (rows) == 1 && ((cols) & ((cols) - 1)) == 0 &&                           \
                          (cols) >= FP4_MIN_BLOCK_SIZE && (cols) <= FP4_MAX_TUNED_BLOCK),          \
                   name ": a block is one row of 8, 16 or 32, or 128 wide in FP8 under float32");  \
    _Static_assert((method) == FP4_METHOD_TABLE || METHOD_TAKES(method, grid, scale, outer),       \
                   name ": its method does not take its scales; see METHOD_TAKES");                \
    _Static_assert((method) != FP4_METHOD_DIVISION || ((cols) >= 16 && (grid) != FP4_GRID_E2M0),   \
                   name ": division takes blocks of 16 or more, and ties that go to even");        \
    _Static_assert(((bits) <= 4 && (cols) >= 16) || (grid) == FP4_GRID_INT8                        \
                       ? (method) == FP4_METHOD_TABLE || INTEGER_GEMM_TAKES(cols, grid, scale)     \
                       : FLOAT_GEMM_TAKES(cols, scale),                                            \
                   name ": no micro-kernel takes it; see INTEGER_GEMM_TAKES and FLOAT_GEMM_TAKES");

#define CHECK_GRIDS(name, rows, cols, bits, grid, second, scale, outer, method)                    \
    _Static_assert((bits) == GRID_BITS(grid), name ": its codes are not as wide as its grid");     \
    _Static_assert((second) == FP4_GRID_NONE ||                                                    \
                   ((method) == FP4_METHOD_RECIPROCAL && (cols) <= 16 && !IS_INTEGER_GRID(grid) && \
                    IS_INTEGER_GRID(second) && GRID_BITS(second) == (bits)),                       \
                   name ": a second grid has integers as wide as the first's floats, and takes "   \
                   "the reciprocal method and a block of at most 16");

#define CHECK_FIELDS(...)                                                                          \
    CHECK_GRIDS(__VA_ARGS__) CHECK_SCALED(__VA_ARGS__) CHECK_TABLE(__VA_ARGS__)

#define FP4_CHECK_ROW(format, name, rows, cols, bits, grid, second, scale, outer, method)          \
    _Static_assert((FP4_GRID_##grid == FP4_GRID_INT8) == ((format) == FP4_INT8_G32),               \
                   name ": only the kernels of int8_g32 decode 8-bit integers");                   \
    CHECK_FIELDS(name, rows, cols, bits, FP4_GRID_##grid, FP4_GRID_##second, SCALE_IS_##scale,     \
                 OUTER_IS_##outer, FP4_METHOD_##method)

#define FP4_CHECK_TUNED_ROW(format, name, rows, cols, bits, ...)                                   \
    _Static_assert((rows) == 1 && ((cols) == 16 || (cols) == 32) && (bits) == 4,                   \
                   name ": a tuned format has 16 or 32 nibbles to a block");
/* clang-format on */

#endif
