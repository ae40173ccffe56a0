/* The names, types and shapes of the arrays that a job writes. */
#include "io/pipeline/plan.h"

static void shape_as_matrices(fp4_output *output, const fp4_entry *entry, size_t rows, size_t cols)
{
    output->rank = entry->rank;
    memcpy(output->shape, entry->shape, entry->rank * sizeof *entry->shape);
    if (entry->rank > 1)
        output->shape[entry->rank - 2] = rows;
    output->shape[entry->rank - 1] = cols;
}

static void describe_plain(fp4_output *output, const fp4_plan *plan, const fp4_job *job)
{
    const fp4_entry *entry = &job->item->entry;

    if (job->action == FP4_COPY) {
        output->type = job->item->parts[FP4_CODES]->type;
        output->rank = entry->rank;
        memcpy(output->shape, entry->shape, entry->rank * sizeof *entry->shape);
        return;
    }
    output->type = (fp4_type)plan->dtype;
    if (entry->is_transposed)
        shape_as_matrices(output, entry, entry->cols, entry->rows);
    else
        shape_as_matrices(output, entry, entry->rows, entry->cols);
}

static void describe_codes(fp4_output *output, const fp4_spelling *spelling, const fp4_job *job,
                           const fp4_sizes *sizes)
{
    const fp4_entry *entry = &job->item->entry;
    const size_t units = entry->cols / fp4_stored_unit(job->format);

    if (spelling->layout == FP4_LAYOUT_GGUF) {
        output->type = job->format == FP4_MXFP4 ? FP4_TYPE_GGML_MXFP4 : FP4_TYPE_GGML_NVFP4;
        shape_as_matrices(output, entry, entry->rows, entry->cols);
    } else if (spelling->codes_are_blocks) {
        output->type = FP4_TYPE_U8;
        shape_as_matrices(output, entry, entry->rows, units);
        output->shape[output->rank++] = sizes->row_code_bytes / units;
    } else {
        output->type = spelling->codes_are_words ? FP4_TYPE_U32 : FP4_TYPE_U8;
        shape_as_matrices(output, entry, entry->rows,
                          sizes->row_code_bytes / fp4_types[output->type].block_bytes);
    }
}

static void describe_part(fp4_output *output, const fp4_spelling *spelling, const fp4_job *job,
                          fp4_part part)
{
    const fp4_entry *entry = &job->item->entry;
    const fp4_layout layout = spelling->layout;
    fp4_sizes sizes;

    fp4_tensor_sizes(&sizes, job->format, entry->rows, entry->cols);
    if (part == FP4_CODES) {
        describe_codes(output, spelling, job, &sizes);
    } else if (part == FP4_SCALES) {
        output->type =
            fp4_is_vllm_layout(layout) && job->format == FP4_NVFP4 ? FP4_TYPE_E4M3 : FP4_TYPE_U8;
        shape_as_matrices(output, entry, sizes.scale_rows, sizes.row_scale_bytes);
    } else if (part == FP4_ROTATION) {
        output->type = FP4_TYPE_U32;
        output->rank = 1;
        output->shape[0] = FP4_ROTATION_WORDS;
    } else if (part == FP4_TENSOR_SCALE && fp4_format_describe(job->format)->has_row_scales) {
        output->type = FP4_TYPE_F32;
        shape_as_matrices(output, entry, entry->rows, 1);
    } else {
        output->type = FP4_TYPE_F32;
        output->rank =
            entry->experts > 1 || (layout != FP4_LAYOUT_MODELOPT && layout != FP4_LAYOUT_MLX);
        output->shape[0] = entry->experts;
    }
}

bool fp4_job_writes(const fp4_plan *plan, const fp4_job *job, fp4_part part)
{
    if (!job->format)
        return part == FP4_CODES && job->action != FP4_DROP;
    if (!fp4_spelling_for(plan->layout, job->name)->endings[part])
        return false;
    if (part == FP4_INPUT_SCALE)
        return job->item->parts[part] || job->input_amax;
    if (part == FP4_ROTATION)
        return job->rotation.points > 0;
    return part != FP4_TENSOR_SCALE ||
           (fp4_format_describe(job->format)->has_tensor_scale && !job->is_unscaled);
}

fp4_status fp4_job_outputs(const fp4_plan *plan, fp4_job *job, fp4_output_visit *visit,
                           void *context)
{
    const fp4_spelling *spelling = job->format ? fp4_spelling_for(plan->layout, job->name) : NULL;
    fp4_output output;

    for (fp4_part part = 0; part < FP4_PART_COUNT; part++) {
        if (!fp4_job_writes(plan, job, part))
            continue;
        if (!spelling) {
            snprintf(output.name, sizeof output.name, "%s", job->name);
            describe_plain(&output, plan, job);
        } else if (job->item->entry.rank < FP4_MAX_RANK &&
                   fp4_part_name(output.name, job->name, spelling, part, job->format)) {
            describe_part(&output, spelling, job, part);
        } else {
            return FP4_FAIL(plan->error, FP4_ERROR_LIMIT,
                            "the parts of %.200s would exceed the limit on names or dimensions",
                            job->name);
        }
        if (!fp4_type_measure(&output.bytes, output.type, output.shape, output.rank))
            return FP4_ERROR_SIZE_OVERFLOW;
        output.offset = &job->offsets[part];
        FP4_TRY(visit(context, &output));
    }
    return FP4_OK;
}
