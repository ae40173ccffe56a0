/* Arithmetic on sizes. */
#ifndef FP4_BASE_SIZE_H
#define FP4_BASE_SIZE_H

#include <fp4/status.h>

#include <stddef.h>
#include <stdint.h>

#define FP4_CACHE_LINE ((size_t)64)

static inline size_t fp4_min_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t fp4_max_size(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t fp4_subtract_or_zero(size_t a, size_t b)
{
    return a > b ? a - b : 0;
}

static inline size_t fp4_divide_up(size_t dividend, size_t divisor)
{
    return dividend / divisor + (dividend % divisor != 0);
}

/* Of a power of two below 2^16. */
static inline uint32_t fp4_log2(size_t power)
{
    return (uint32_t)(((power & 0xAAAA) != 0) | ((power & 0xCCCC) != 0) << 1 |
                      ((power & 0xF0F0) != 0) << 2 | ((power & 0xFF00) != 0) << 3);
}

static inline fp4_status fp4_multiply_sizes(size_t *product, size_t a, size_t b)
{
    if (b != 0 && a > SIZE_MAX / b)
        return FP4_ERROR_SIZE_OVERFLOW;
    *product = a * b;
    return FP4_OK;
}

static inline fp4_status fp4_add_sizes(size_t *sum, size_t a, size_t b)
{
    if (a > SIZE_MAX - b)
        return FP4_ERROR_SIZE_OVERFLOW;
    *sum = a + b;
    return FP4_OK;
}

/* Adds room for an array to the end of a layout, in whole cache lines. */
static inline fp4_status fp4_reserve_lines(size_t *end, size_t count, size_t item_bytes)
{
    size_t bytes;

    if (fp4_multiply_sizes(&bytes, count, item_bytes) != FP4_OK ||
        fp4_multiply_sizes(&bytes, fp4_divide_up(bytes, FP4_CACHE_LINE), FP4_CACHE_LINE) != FP4_OK)
        return FP4_ERROR_SIZE_OVERFLOW;
    return fp4_add_sizes(end, *end, bytes);
}

/* The first cache line that starts at `memory` or after. */
static inline uint8_t *fp4_align(void *memory)
{
    return (uint8_t *)memory + (0 - (uintptr_t)memory) % FP4_CACHE_LINE;
}

static inline fp4_status fp4_check_row_range(size_t first_row, size_t row_count, size_t rows)
{
    return first_row > rows || row_count > rows - first_row ? FP4_ERROR_ROW_RANGE : FP4_OK;
}

/* Replaces a stride of 0 with the dense one, and checks that such rows can exist at `data`. */
static inline fp4_status fp4_check_rows(size_t *stride, const void *data, size_t rows,
                                        size_t row_bytes)
{
    const size_t largest_object = PTRDIFF_MAX;

    if (*stride == 0)
        *stride = row_bytes;
    if (rows == 0 || row_bytes == 0)
        return FP4_OK;
    if (*stride < row_bytes)
        return FP4_ERROR_SHORT_STRIDE;
    if (row_bytes > largest_object || rows - 1 > (largest_object - row_bytes) / *stride)
        return FP4_ERROR_SIZE_OVERFLOW;
    return data ? FP4_OK : FP4_ERROR_NULL_POINTER;
}

#endif
