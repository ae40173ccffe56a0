/* Reads quantized weights. */
#include "io/load/blocks.h"

#include "codec/dtype.h"
#include "io/layout/layout.h"

#include <stdlib.h>

static bool has_halves(const fp4_model_tensor *tensor, const fp4_array *numbers)
{
    return numbers->rank == 2 && fp4_array_count(numbers) == 2 * tensor->entry.experts;
}

/* Which of an array's numbers is that of a row. */
static size_t number_index(const fp4_model_tensor *tensor, const fp4_array *numbers, size_t expert,
                           size_t row)
{
    const bool is_interleaved = fp4_has_quirk(tensor->model->family, FP4_INTERLEAVES_GATES);

    if (numbers == tensor->parts[FP4_TENSOR_SCALE] &&
        fp4_format_describe(tensor->entry.format)->has_row_scales)
        return expert * tensor->entry.rows + row;
    if (has_halves(tensor, numbers))
        return 2 * expert + (is_interleaved ? row % 2 : row >= tensor->entry.rows / 2);
    return expert % fp4_array_count(numbers);
}

fp4_status fp4_load_number(float *number, fp4_scale_meaning meaning, const fp4_model_tensor *tensor,
                           fp4_part part, fp4_region region, fp4_io_error *error)
{
    const fp4_array *array = tensor->parts[part];

    if (!array)
        return fp4_restate_scale(number, meaning, 1, FP4_MEANS_MULTIPLIER);
    region = fp4_region_in_whole(tensor, region);

    const float stored = fp4_array_number(
        array, number_index(fp4_whole_tensor(tensor), array, region.expert, region.row));
    if (fp4_restate_scale(number, meaning, stored, tensor->naming->meaning) == FP4_OK)
        return FP4_OK;
    return FP4_FAIL(error, FP4_ERROR_BAD_TENSOR_SCALE,
                    "%s: the scale %s is %g, but must be positive, finite and within range",
                    array->file->path, array->name, (double)stored);
}

bool fp4_has_unequal_halves(const fp4_model_tensor *tensor)
{
    const fp4_array *scales = tensor->parts[FP4_TENSOR_SCALE];

    if (!scales || fp4_format_describe(tensor->entry.format)->has_row_scales ||
        !has_halves(tensor, scales))
        return false;
    for (size_t expert = 0; expert < tensor->entry.experts; expert++)
        if (fp4_array_number(scales, 2 * expert) != fp4_array_number(scales, 2 * expert + 1))
            return true;
    return false;
}

/* ModelOpt's W4A8 has NVFP4 weights with repeated block scales, and inputs in FP8. */
bool fp4_has_input_scale(const fp4_model_tensor *tensor)
{
    return tensor->parts[FP4_INPUT_SCALE] &&
           !(tensor->entry.format == FP4_NVFP4 && tensor->storage.scale_cols);
}

static fp4_status load_row_scales(float *scales, const fp4_model_tensor *tensor, fp4_region region,
                                  fp4_io_error *error)
{
    const fp4_array *array = tensor->parts[FP4_TENSOR_SCALE];

    for (size_t i = 0; i < region.rows; i++) {
        const fp4_region row = {region.expert, .row = region.row + i};

        if (fp4_format_describe(tensor->entry.format)->has_row_scales)
            scales[i] = fp4_array_number(array, number_index(tensor, array, row.expert, row.row));
        else
            FP4_TRY(fp4_load_number(&scales[i], FP4_MEANS_MULTIPLIER, tensor, FP4_TENSOR_SCALE, row,
                                    error));
    }
    return FP4_OK;
}

static bool needs_row_scales(const fp4_model_tensor *tensor, fp4_region region)
{
    const fp4_array *scales = tensor->parts[FP4_TENSOR_SCALE];
    const float first =
        scales ? fp4_array_number(scales, number_index(tensor, scales, region.expert, region.row))
               : 1;

    if (fp4_format_describe(tensor->entry.format)->has_row_scales)
        return true;
    for (size_t i = 1; scales && has_halves(tensor, scales) && i < region.rows; i++)
        if (fp4_array_number(scales, number_index(tensor, scales, region.expert, region.row + i)) !=
            first)
            return true;
    return false;
}

static fp4_status load_valid(fp4_tensor *quantized, const fp4_model_tensor *tensor,
                             fp4_region region, fp4_io_error *error)
{
    const fp4_entry *entry = &tensor->entry;
    fp4_block_position bad = {0};
    char expert[32] = "";

    FP4_TRY(fp4_load_blocks(quantized, tensor, region, needs_row_scales(tensor, region)));
    if (quantized->row_scales)
        FP4_TRY(load_row_scales(quantized->row_scales, tensor, region, error));
    else
        FP4_TRY(fp4_load_number(&quantized->tensor_scale, FP4_MEANS_MULTIPLIER, tensor,
                                FP4_TENSOR_SCALE, region, error));

    const fp4_status status = fp4_tensor_validate(quantized, &bad);
    if (status == FP4_OK)
        return FP4_OK;
    if (status != FP4_ERROR_NAN_BLOCK_SCALE && status != FP4_ERROR_NEGATIVE_BLOCK_SCALE &&
        status != FP4_ERROR_NOT_FINITE)
        return FP4_FAIL(error, status, "%s: weight %s: %s", entry->file, entry->name,
                        fp4_status_message(status));
    if (entry->experts > 1)
        snprintf(expert, sizeof expert, "expert %zu, ", region.expert);
    return FP4_FAIL(error, status, "%s: weight %s, %srow %zu, block %zu: %s", entry->file,
                    entry->name, expert, region.row + bad.row,
                    region.col / fp4_format_describe(entry->format)->block_size + bad.block,
                    fp4_status_message(status));
}

fp4_status fp4_load_region(fp4_tensor *quantized, const fp4_model_tensor *tensor, fp4_region region,
                           fp4_io_error *error)
{
    *quantized = (fp4_tensor){0};

    const fp4_status status =
        load_valid(quantized, fp4_whole_tensor(tensor), fp4_region_in_whole(tensor, region), error);
    if (status != FP4_OK)
        fp4_tensor_free(quantized);
    return status;
}

static fp4_status check_request(const void *result, const fp4_entry *entry, size_t expert,
                                bool takes_floats, fp4_io_error *error)
{
    fp4_clear_message(error);
    if (!result || !entry)
        return FP4_FAIL(error, FP4_ERROR_NULL_POINTER, "%s",
                        entry ? fp4_status_message(FP4_ERROR_NULL_POINTER)
                              : "the entry is null: no tensor has that name or index");
    if (!entry->format && !(takes_floats && entry->has_dtype))
        return FP4_FAIL(error, FP4_ERROR_BAD_REQUEST,
                        "%s: tensor %s is %s, not one of libfp4's formats", entry->file,
                        entry->name, entry->type);
    if (expert >= entry->experts)
        return FP4_FAIL(error, FP4_ERROR_BAD_REQUEST,
                        "%s: weight %s has no expert %zu; it holds %zu", entry->file, entry->name,
                        expert, entry->experts);
    return FP4_OK;
}

static fp4_status check_understood(const fp4_entry *entry, fp4_io_error *error)
{
    const fp4_model_tensor *tensor = fp4_tensor_of(entry);

    if (tensor->model->config.unknown_setting)
        return FP4_FAIL(error, FP4_ERROR_BAD_REQUEST,
                        "%s: weight %s depends on the config's %s, which libfp4 does not apply",
                        entry->file, entry->name, tensor->model->config.unknown_setting);
    if (fp4_is_unexplained(tensor))
        return FP4_FAIL(error, FP4_ERROR_BAD_REQUEST,
                        "%s: weight %s may depend on %s, which libfp4 does not apply", entry->file,
                        entry->name, tensor->unknown_member);
    return FP4_OK;
}

static fp4_region whole_matrix(const fp4_entry *entry, size_t expert)
{
    return (fp4_region){.expert = expert, .rows = entry->rows, .cols = entry->cols};
}

/* The transforms that the caller undertakes to apply. */
typedef enum transforms {
    NO_TRANSFORM,
    ROTATION,
    EVERY_TRANSFORM
} transforms;

static fp4_status load_whole(fp4_tensor *quantized, const fp4_entry *entry, size_t expert,
                             transforms applied, fp4_io_error *error)
{
    if (!quantized)
        return check_request(NULL, entry, expert, false, error);
    *quantized = (fp4_tensor){0};
    FP4_TRY(check_request(quantized, entry, expert, false, error));
    FP4_TRY(check_understood(entry, error));
    if ((entry->has_input_multipliers || entry->blocks_along_outputs) && applied < EVERY_TRANSFORM)
        return FP4_FAIL(error, FP4_ERROR_BAD_REQUEST,
                        "%s: weight %s %s, so its matmuls would be wrong; dequantize the model, "
                        "or load it with fp4_entry_load_stored()",
                        entry->file, entry->name,
                        entry->blocks_along_outputs ? "has its blocks along its outputs"
                                                    : "needs its inputs scaled first");
    if (entry->rotation.points && applied < ROTATION)
        return FP4_FAIL(error, FP4_ERROR_BAD_REQUEST,
                        "%s: weight %s is rotated; load it with fp4_entry_load_rotated(), and "
                        "rotate its inputs too",
                        entry->file, entry->name);
    return fp4_explained(
        fp4_load_region(quantized, fp4_tensor_of(entry), whole_matrix(entry, expert), error),
        error);
}

fp4_status fp4_entry_load(fp4_tensor *tensor, const fp4_entry *entry, size_t expert,
                          fp4_io_error *error)
{
    return load_whole(tensor, entry, expert, NO_TRANSFORM, error);
}

fp4_status fp4_entry_load_rotated(fp4_tensor *tensor, const fp4_entry *entry, size_t expert,
                                  fp4_io_error *error)
{
    return load_whole(tensor, entry, expert, ROTATION, error);
}

fp4_status fp4_entry_load_stored(fp4_tensor *tensor, const fp4_entry *entry, size_t expert,
                                 fp4_io_error *error)
{
    return load_whole(tensor, entry, expert, EVERY_TRANSFORM, error);
}

fp4_status fp4_entry_input_multipliers(float *multipliers, const fp4_entry *entry,
                                       fp4_io_error *error)
{
    FP4_TRY(check_request(multipliers, entry, 0, false, error));

    const fp4_array *stored = fp4_tensor_of(entry)->parts[FP4_COLUMN_SCALES];
    for (size_t col = 0; col < entry->cols; col++)
        multipliers[col] = stored ? fp4_array_number(stored, col) : 1;
    return FP4_OK;
}

static fp4_status load_floats(fp4_floats *floats, const fp4_entry *entry, size_t expert,
                              fp4_io_error *error)
{
    return fp4_load_floats(floats, fp4_tensor_of(entry), whole_matrix(entry, expert),
                           (fp4_float_request){FP4_F32, true, error});
}

fp4_status fp4_entry_pack(fp4_weights **weights, const fp4_entry *entry, size_t expert,
                          const fp4_pack_options *options, fp4_io_error *error)
{
    fp4_tensor quantized = {0};
    fp4_floats floats = {0};

    if (weights)
        *weights = NULL;
    FP4_TRY(check_request(weights, entry, expert, true, error));

    fp4_status status = entry->format ? fp4_entry_load(&quantized, entry, expert, error)
                                      : load_floats(&floats, entry, expert, error);
    const fp4_float_matrix matrix = {floats.values, floats.dtype, floats.rows, floats.cols,
                                     floats.stride};

    if (status == FP4_OK)
        status = entry->format ? fp4_weights_pack(weights, &quantized, options)
                               : fp4_weights_pack_floats(weights, &matrix, options);
    fp4_tensor_free(&quantized);
    free(floats.allocation);
    return fp4_explained(status, error);
}

fp4_status fp4_entry_read(float *values, const fp4_entry *entry, size_t expert, fp4_io_error *error)
{
    fp4_floats floats;

    FP4_TRY(check_request(values, entry, expert, true, error));
    if (entry->format)
        FP4_TRY(check_understood(entry, error));

    const fp4_status status = load_floats(&floats, entry, expert, error);
    for (size_t row = 0; status == FP4_OK && row < floats.rows; row++)
        for (size_t col = 0; col < floats.cols; col++)
            *values++ = fp4_load_value((const uint8_t *)floats.values + row * floats.stride,
                                       floats.dtype, col);
    free(floats.allocation);
    return fp4_explained(status, error);
}

fp4_status fp4_entry_input_scale(float *scale, const fp4_entry *entry, size_t expert,
                                 fp4_io_error *error)
{
    FP4_TRY(check_request(scale, entry, expert, false, error));

    const fp4_model_tensor *tensor = fp4_tensor_of(entry);
    if (fp4_has_input_scale(tensor))
        return fp4_load_number(scale, FP4_MEANS_MULTIPLIER, tensor, FP4_INPUT_SCALE,
                               (fp4_region){.expert = expert}, error);
    *scale = 0;
    return FP4_OK;
}

fp4_status fp4_entry_validate(const fp4_entry *entry, fp4_io_error *error)
{
    fp4_clear_message(error);
    if (!entry)
        return fp4_explained(FP4_ERROR_NULL_POINTER, error);

    for (fp4_region region = {0}; entry->format && fp4_next_region(&region, entry, FP4_CUT_ROWS);) {
        fp4_tensor quantized;
        float input_scale;

        FP4_TRY(
            fp4_explained(fp4_load_region(&quantized, fp4_tensor_of(entry), region, error), error));
        fp4_tensor_free(&quantized);
        fp4_release_region(fp4_tensor_of(entry), region);
        FP4_TRY(fp4_entry_input_scale(&input_scale, entry, region.expert, error));
    }
    return FP4_OK;
}
