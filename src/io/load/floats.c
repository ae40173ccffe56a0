/* Reads any weight as floats. */
#include "io/load/region.h"

#include "base/size.h"
#include "codec/dtype.h"

#include <stdlib.h>

/* Every block and every rotation is a whole fraction of this many columns. */
#define ALIGNED_COLS ((size_t)128)

/* The region as it lies in the file, where its dtype may yet be F64. */
static fp4_floats stored(const fp4_model_tensor *tensor, fp4_region region)
{
    const fp4_entry *entry = &tensor->entry;
    const fp4_array *array = tensor->parts[FP4_CODES];
    const size_t size = fp4_types[array->type].block_bytes;
    const uint8_t *matrix = array->data + region.expert * entry->rows * entry->cols * size;

    if (entry->is_transposed)
        return (fp4_floats){matrix + (region.col * entry->rows + region.row) * size,
                            (fp4_dtype)array->type,
                            region.cols,
                            region.rows,
                            entry->rows * size,
                            NULL};
    return (fp4_floats){matrix + (region.row * entry->cols + region.col) * size,
                        (fp4_dtype)array->type,
                        region.rows,
                        region.cols,
                        entry->cols * size,
                        NULL};
}

static fp4_status narrow(fp4_floats *floats)
{
    float *narrowed = malloc(floats->rows * floats->cols * sizeof *narrowed);

    FP4_NEED(narrowed);
    for (size_t row = 0; row < floats->rows; row++) {
        for (size_t col = 0; col < floats->cols; col++) {
            double value;
            memcpy(&value,
                   (const uint8_t *)floats->values + row * floats->stride + col * sizeof value,
                   sizeof value);
            narrowed[row * floats->cols + col] = (float)value;
        }
    }
    *floats = (fp4_floats){
        narrowed, FP4_F32, floats->rows, floats->cols, floats->cols * sizeof *narrowed, narrowed};
    return FP4_OK;
}

fp4_status fp4_transpose_floats(fp4_floats *floats)
{
    const size_t size = fp4_types[floats->dtype].block_bytes;
    void *turned = malloc(floats->rows * floats->cols * size);

    if (turned)
        fp4_transpose(turned, floats->values, floats->stride, floats->rows, floats->cols, size);
    free(floats->allocation);
    *floats = (fp4_floats){turned,       floats->dtype,       floats->cols,
                           floats->rows, floats->rows * size, turned};
    return turned ? FP4_OK : FP4_ERROR_OUT_OF_MEMORY;
}

fp4_status fp4_convert_floats(fp4_floats *floats, fp4_dtype dtype)
{
    const size_t stride = floats->cols * fp4_types[dtype].block_bytes;

    if (floats->dtype == dtype)
        return FP4_OK;

    uint8_t *converted = malloc(floats->rows * stride);
    FP4_NEED(converted);
    for (size_t row = 0; row < floats->rows; row++) {
        const uint8_t *values = (const uint8_t *)floats->values + row * floats->stride;

        for (size_t col = 0; col < floats->cols; col++)
            fp4_store_value(converted + row * stride, dtype, col,
                            fp4_load_value(values, floats->dtype, col));
    }
    free(floats->allocation);
    *floats = (fp4_floats){converted, dtype, floats->rows, floats->cols, stride, converted};
    return FP4_OK;
}

/* The least region around another that can be loaded and decoded by itself. */
static fp4_region widen(fp4_region region, const fp4_entry *entry)
{
    const size_t block_rows = fp4_format_describe(entry->format)->block_rows;
    const bool has_whole_codes = fp4_format_describe(entry->format)->element_bits == 8;
    const size_t end_row = region.row + region.rows;
    const size_t end_col = fp4_divide_up(region.col + region.cols, ALIGNED_COLS) * ALIGNED_COLS;

    if (!has_whole_codes || region.row / block_rows != (end_row - 1) / block_rows)
        region.row = region.row / block_rows * block_rows;
    region.rows = end_row - region.row;
    region.col = region.col / ALIGNED_COLS * ALIGNED_COLS;
    region.cols = fp4_min_size(end_col, entry->cols) - region.col;
    return region;
}

static fp4_status restore_columns(float *values, const fp4_model_tensor *tensor, fp4_region region)
{
    const fp4_array *scales = tensor->parts[FP4_COLUMN_SCALES];

    if (tensor->entry.rotation.points)
        FP4_TRY(fp4_rotate(values, values, FP4_F32, region.rows, region.cols,
                           tensor->entry.rotation, &(fp4_rotate_options){.inverse = true}));
    for (size_t col = 0; scales && col < region.cols; col++) {
        const float scale = fp4_array_number(scales, region.col + col);

        for (size_t row = 0; row < region.rows; row++)
            values[row * region.cols + col] *= scale;
    }
    return FP4_OK;
}

static fp4_status decode(fp4_floats *floats, const fp4_model_tensor *tensor, fp4_region region,
                         fp4_float_request request)
{
    const bool is_plain = !tensor->entry.rotation.points && !tensor->parts[FP4_COLUMN_SCALES];
    const fp4_dtype dtype = is_plain ? request.dtype : FP4_F32;
    const size_t size = fp4_types[dtype].block_bytes;
    const fp4_region wide = widen(region, &tensor->entry);
    uint8_t *values = floats->allocation = malloc(wide.rows * wide.cols * size);
    fp4_tensor quantized;

    FP4_NEED(values);
    FP4_TRY(fp4_load_region(&quantized, tensor, wide, request.error));

    const fp4_status status = fp4_dequantize(values, dtype, &quantized, NULL);
    fp4_tensor_free(&quantized);
    FP4_TRY(status);
    if (!is_plain)
        FP4_TRY(restore_columns(floats->allocation, tensor, wide));
    *floats =
        (fp4_floats){values + ((region.row - wide.row) * wide.cols + region.col - wide.col) * size,
                     dtype,
                     region.rows,
                     region.cols,
                     wide.cols * size,
                     values};
    return fp4_convert_floats(floats, request.dtype);
}

fp4_status fp4_load_floats(fp4_floats *floats, const fp4_model_tensor *tensor, fp4_region region,
                           fp4_float_request request)
{
    const fp4_model_tensor *whole = fp4_whole_tensor(tensor);
    bool is_transposed = tensor->swaps_sides;

    *floats = (fp4_floats){0};
    region = fp4_region_in_whole(tensor, region);
    if (whole->naming) {
        FP4_TRY(decode(floats, whole, region, request));
    } else {
        *floats = stored(whole, region);
        is_transposed ^= whole->entry.is_transposed;
        if (whole->parts[FP4_CODES]->type == FP4_TYPE_F64)
            FP4_TRY(narrow(floats));
    }
    return request.upright && is_transposed ? fp4_transpose_floats(floats) : FP4_OK;
}

static bool is_finite(const fp4_floats *floats, size_t row, size_t col, size_t count)
{
    const size_t offset = row * floats->stride + col * fp4_types[floats->dtype].block_bytes;
    float amax;

    return fp4_measure_amax(&amax, (const uint8_t *)floats->values + offset, floats->dtype, 1,
                            count, NULL) == FP4_OK;
}

fp4_status fp4_not_finite(const fp4_model_tensor *tensor, fp4_region region, fp4_io_error *error)
{
    const fp4_entry *entry = &fp4_whole_tensor(tensor)->entry;
    const bool is_transposed = entry->is_transposed && !entry->format;
    fp4_floats floats;
    size_t row = 0;
    size_t col = 0;
    char expert[32] = "";

    region = fp4_region_in_whole(tensor, region);

    const fp4_status status = fp4_load_floats(&floats, fp4_whole_tensor(tensor), region,
                                              (fp4_float_request){.error = error});
    if (status != FP4_OK) {
        free(floats.allocation);
        return status;
    }
    while (row + 1 < floats.rows && is_finite(&floats, row, 0, floats.cols))
        row++;
    while (col + 1 < floats.cols && is_finite(&floats, row, col, 1))
        col++;

    const bool is_overflow = is_finite(&floats, row, col, 1);
    free(floats.allocation);
    if (is_overflow)
        return FP4_FAIL(error, FP4_ERROR_NOT_FINITE, "%s: tensor %s is too large to transform",
                        entry->file, entry->name);
    if (entry->experts > 1)
        snprintf(expert, sizeof expert, "%zu, ", region.expert);
    return FP4_FAIL(error, FP4_ERROR_NOT_FINITE, "%s: tensor %s holds NaN or Inf at [%s%zu, %zu]",
                    entry->file, entry->name, expert,
                    row + (is_transposed ? region.col : region.row),
                    col + (is_transposed ? region.row : region.col));
}
