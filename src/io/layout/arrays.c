/* The arrays that a weight is written as, under its layout's naming. */
#include "io/layout/layout.h"

static void shape_as_matrices(fp4_output *output, const fp4_weight *weight, size_t rows,
                              size_t cols)
{
    output->rank = weight->rank;
    if (weight->is_regrouped)
        output->shape[0] = weight->experts;
    else
        memcpy(output->shape, weight->source->shape, weight->rank * sizeof *output->shape);
    if (weight->rank > 1)
        output->shape[weight->rank - 2] = rows;
    output->shape[weight->rank - 1] = cols;
}

static void describe_plain(fp4_output *output, const fp4_weight *weight)
{
    output->type = weight->type;
    if (weight->is_copy) {
        output->rank = weight->rank;
        memcpy(output->shape, weight->source->shape, weight->rank * sizeof *output->shape);
    } else if (weight->is_transposed) {
        shape_as_matrices(output, weight, weight->cols, weight->rows);
    } else {
        shape_as_matrices(output, weight, weight->rows, weight->cols);
    }
}

static void describe_codes(fp4_output *output, const fp4_naming *naming, const fp4_weight *weight,
                           const fp4_sizes *sizes)
{
    const size_t units = weight->cols / fp4_stored_unit(weight->format);

    if (naming->codes == FP4_CODES_IN_GGML) {
        output->type = fp4_type_of_format(weight->format);
        shape_as_matrices(output, weight, weight->rows, weight->cols);
    } else if (naming->codes == FP4_CODES_IN_BLOCKS) {
        output->type = FP4_TYPE_U8;
        shape_as_matrices(output, weight, weight->rows, units);
        output->shape[output->rank++] = sizes->row_code_bytes / units;
    } else {
        output->type = naming->codes == FP4_CODES_IN_WORDS  ? FP4_TYPE_U32
                       : naming->codes == FP4_CODES_IN_E4M3 ? FP4_TYPE_E4M3
                                                            : FP4_TYPE_U8;
        shape_as_matrices(output, weight, weight->rows,
                          sizes->row_code_bytes / fp4_types[output->type].block_bytes);
    }
}

static void describe_scales(fp4_output *output, const fp4_naming *naming, const fp4_weight *weight,
                            const fp4_sizes *sizes)
{
    const bool are_floats = fp4_format_describe(weight->format)->scale_bytes == sizeof(float);

    output->type = FP4_TYPE_U8;
    if (naming->has_typed_scales && (are_floats || weight->format == FP4_NVFP4))
        output->type = are_floats ? FP4_TYPE_F32 : FP4_TYPE_E4M3;

    const size_t cols = sizes->row_scale_bytes / fp4_types[output->type].block_bytes;
    shape_as_matrices(output, weight, sizes->scale_rows, cols);
    if (naming->has_4d_scales && are_floats) {
        memcpy(output->shape, (size_t[]){sizes->scale_rows, 1, cols, 1}, 4 * sizeof(size_t));
        output->rank = 4;
    }
}

static void describe_part(fp4_output *output, const fp4_naming *naming, const fp4_weight *weight,
                          fp4_part part)
{
    fp4_sizes sizes;

    fp4_tensor_sizes(&sizes, weight->format, weight->rows, weight->cols);
    output->type = FP4_TYPE_F32;
    if (part == FP4_CODES) {
        describe_codes(output, naming, weight, &sizes);
    } else if (part == FP4_SCALES) {
        describe_scales(output, naming, weight, &sizes);
    } else if (part == FP4_ROTATION) {
        output->type = FP4_TYPE_U32;
        output->rank = 1;
        output->shape[0] = FP4_ROTATION_WORDS;
    } else if (part == FP4_TENSOR_SCALE && fp4_format_describe(weight->format)->has_row_scales) {
        shape_as_matrices(output, weight, weight->rows, 1);
        output->rank -= naming->has_flat_scales;
    } else {
        output->rank = weight->experts > 1 || !naming->has_flat_scales;
        output->shape[0] = weight->experts;
    }
}

bool fp4_weight_has_part(const fp4_checkpoint *checkpoint, const fp4_weight *weight, fp4_part part)
{
    if (!weight->format)
        return part == FP4_CODES;

    const fp4_naming *naming = checkpoint->layout->naming_for(weight);
    switch (naming->endings[part] ? part : FP4_PART_COUNT) {
    case FP4_CODES:
        return true;
    case FP4_SCALES:
        return fp4_format_describe(weight->format)->scale_bytes > 0 || !naming->has_typed_scales;
    case FP4_TENSOR_SCALE:
        return weight->has_tensor_scale || (fp4_format_describe(weight->format)->has_tensor_scale &&
                                            !naming->tensor_scale_is_optional);
    case FP4_INPUT_SCALE:
        return weight->has_input_scale;
    case FP4_ROTATION:
        return weight->rotation.points > 0;
    default:
        return false;
    }
}

fp4_status fp4_weight_arrays(const fp4_checkpoint *checkpoint, fp4_weight *weight,
                             fp4_output_visit *visit, void *context, fp4_io_error *error)
{
    const fp4_naming *naming = weight->format ? checkpoint->layout->naming_for(weight) : NULL;
    fp4_output output;

    for (fp4_part part = 0; part < FP4_WRITTEN_PARTS; part++) {
        if (!fp4_weight_has_part(checkpoint, weight, part))
            continue;
        if (!naming) {
            snprintf(output.name, sizeof output.name, "%s", weight->name);
            describe_plain(&output, weight);
        } else if (weight->rank < FP4_MAX_RANK &&
                   fp4_part_name(output.name, weight->name, naming, part, 0, weight->format)) {
            describe_part(&output, naming, weight, part);
        } else {
            return FP4_FAIL(error, FP4_ERROR_LIMIT,
                            "the parts of %.200s would exceed the limit on names or dimensions",
                            weight->name);
        }
        if (!fp4_type_measure(&output.bytes, output.type, output.shape, output.rank))
            return FP4_ERROR_SIZE_OVERFLOW;
        output.offset = &weight->offsets[part];
        FP4_TRY(visit(context, &output));
    }
    return FP4_OK;
}
