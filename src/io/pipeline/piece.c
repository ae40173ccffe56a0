#include "io/pipeline/piece.h"

#include "codec/dtype.h"
#include "io/pipeline/damage.h"
#include "io/pipeline/statistics.h"

#include <stdlib.h>

/* This keeps a tensor scale's reciprocal finite. No block is affected unless all are as tiny. */
#define LEAST_WIDENING_SCALE 0x1p-118F

typedef struct task {
    const fp4_destination *to;
    const fp4_plan *plan;
    const fp4_job *job;
    const fp4_weight *weight;
    const fp4_entry *entry; /* of the model, for messages */
    fp4_region region;      /* of the job's tensor */
    fp4_region place;       /* the same, in the weight */
    fp4_io_error *error;
} task;

static fp4_status put(const task *t, fp4_part part, uint64_t offset, const void *bytes, size_t size)
{
    return fp4_sink_write(&t->to->sink, t->to->data_offset + t->weight->offsets[part] + offset,
                          bytes, size, t->error);
}

static bool writes(const task *t, fp4_part part)
{
    return fp4_weight_has_part(&t->plan->checkpoint, t->weight, part);
}

static const fp4_naming *naming_of(const task *t)
{
    return t->plan->checkpoint.layout->naming_for(t->weight);
}

/* Into an array with rows of `stride` bytes. */
static fp4_status put_rows(const task *t, fp4_part part, uint64_t offset, size_t stride,
                           const uint8_t *bytes, size_t rows, size_t own_stride, size_t row_bytes)
{
    if (row_bytes == stride && (own_stride == stride || rows == 1))
        return put(t, part, offset, bytes, rows * row_bytes);
    for (size_t row = 0; row < rows; row++)
        FP4_TRY(put(t, part, offset + row * stride, bytes + row * own_stride, row_bytes));
    return FP4_OK;
}

static fp4_status put_blocks(const task *t, const fp4_tensor *quantized)
{
    const fp4_offsets at =
        fp4_region_offsets(quantized->format, t->weight->rows, t->weight->cols, t->place);
    fp4_sizes own;

    FP4_TRY(fp4_tensor_sizes(&own, quantized->format, quantized->rows, quantized->cols));
    if (naming_of(t)->codes != FP4_CODES_IN_GGML) {
        FP4_TRY(put_rows(t, FP4_CODES, at.codes, at.matrix.row_code_bytes, quantized->codes,
                         quantized->rows, quantized->codes_stride, own.row_code_bytes));
        return put_rows(t, FP4_SCALES, at.scales, at.matrix.row_scale_bytes, quantized->scales,
                        own.row_scale_bytes ? own.scale_rows : 0, quantized->scales_stride,
                        own.row_scale_bytes);
    }

    const size_t row_bytes = own.row_code_bytes + own.row_scale_bytes;
    void *blocks = malloc(quantized->rows * row_bytes);
    FP4_NEED(blocks);
    fp4_status status = fp4_export(blocks, FP4_PACKING_GGML, quantized);
    if (status == FP4_OK)
        status = put_rows(t, FP4_CODES, at.codes + at.scales,
                          at.matrix.row_code_bytes + at.matrix.row_scale_bytes, blocks,
                          quantized->rows, row_bytes, row_bytes);
    free(blocks);
    return status;
}

/* A tensor scale or an input scale. */
static fp4_status put_number(const task *t, fp4_part part, const fp4_tensor *quantized)
{
    const fp4_scale_meaning meaning = naming_of(t)->meaning;
    const fp4_job *job = t->job;
    float number = quantized->tensor_scale;

    if (job->action == FP4_CONVERT && job->tensor->parts[part]) {
        FP4_TRY(fp4_load_number(&number, meaning, job->tensor, part, t->region, t->error));
    } else {
        if (part == FP4_INPUT_SCALE)
            FP4_TRY(fp4_load_input_scale(&number, job, t->region.expert));
        else if (job->own_scale)
            number *= fp4_array_number(job->own_scale, t->region.expert);
        FP4_TRY(fp4_restate_scale(&number, meaning, number, FP4_MEANS_MULTIPLIER));
    }
    return put(t, part, t->place.expert * sizeof number, &number, sizeof number);
}

static fp4_status put_rotation(const task *t)
{
    const fp4_rotation r = t->weight->rotation;
    const uint32_t words[FP4_ROTATION_WORDS] = {(uint32_t)r.points, (uint32_t)r.sign_seed,
                                                (uint32_t)(r.sign_seed >> 32)};

    return put(t, FP4_ROTATION, 0, words, sizeof words);
}

static fp4_status put_tensor(const task *t, const fp4_tensor *quantized)
{
    const bool is_first = t->place.row == 0 && t->place.col == 0;

    if (is_first && writes(t, FP4_TENSOR_SCALE) && !quantized->row_scales)
        FP4_TRY(put_number(t, FP4_TENSOR_SCALE, quantized));
    if (is_first && writes(t, FP4_INPUT_SCALE))
        FP4_TRY(put_number(t, FP4_INPUT_SCALE, quantized));
    if (is_first && t->place.expert == 0 && t->weight->rotation.points)
        FP4_TRY(put_rotation(t));
    if (quantized->row_scales)
        FP4_TRY(put(t, FP4_TENSOR_SCALE,
                    (t->place.expert * t->weight->rows + t->place.row) * sizeof(float),
                    quantized->row_scales, quantized->rows * sizeof(float)));
    return put_blocks(t, quantized);
}

fp4_status fp4_try_quantizing(fp4_error_stats *stats, fp4_tensor *quantized,
                              const fp4_floats *floats, fp4_quantize_options options)
{
    options.stride = floats->stride;
    FP4_TRY(fp4_quantize(quantized, floats->values, floats->dtype, &options));
    return fp4_measure_error(
        stats, quantized, floats->values, floats->dtype,
        &(fp4_error_options){.stride = floats->stride, .rotation = options.rotation});
}

static fp4_status encode(const task *t, fp4_tensor *quantized, const fp4_floats *floats,
                         fp4_error_stats *errors)
{
    const fp4_encoding encoding = fp4_job_encoding(t->plan, t->job);
    const fp4_quantize_options options = fp4_job_options(encoding, t->job, t->region);
    const bool is_at_risk = fp4_is_at_risk(encoding, t->job, t->region.expert);

    FP4_TRY(fp4_tensor_alloc(quantized, encoding.format, t->region.rows, t->region.cols));

    /* Statistics make a weight's own error larger on purpose, so damage is judged without them. */
    if (is_at_risk)
        FP4_TRY(fp4_try_quantizing(errors, quantized, floats, options));
    if (is_at_risk && !t->job->hessian && !t->job->importance)
        return FP4_OK;
    return fp4_quantize_informed(quantized, floats, options, t->plan, t->job, t->region);
}

static fp4_status quantize(const task *t, fp4_tensor *quantized, fp4_error_stats *errors)
{
    fp4_floats floats;
    fp4_status status = fp4_load_floats(&floats, t->job->tensor, t->region,
                                        (fp4_float_request){FP4_F32, true, t->error});

    if (status == FP4_OK)
        status = encode(t, quantized, &floats, errors);
    free(floats.allocation);
    if (status == FP4_ERROR_BAD_HESSIAN)
        return FP4_FAIL(t->error, status,
                        "%s: %s is not finite, symmetric and positive semidefinite",
                        t->job->hessian->file->path, t->job->hessian->name);
    if (status == FP4_ERROR_NOT_FINITE)
        return fp4_not_finite(t->job->tensor, t->region, t->error);
    return status == FP4_OK ? put_tensor(t, quantized) : status;
}

static fp4_status replace(const task *t, fp4_tensor *quantized)
{
    FP4_TRY(fp4_load_region(quantized, t->job->replacement, t->region, t->error));

    const fp4_status status = put_tensor(t, quantized);
    fp4_release_region(t->job->replacement, t->region);
    return status;
}

static fp4_status widen(const task *t, fp4_tensor *wide, const fp4_tensor *quantized)
{
    const float least = fp4_job_measure(t->job, t->region.expert);
    const float scale = least < LEAST_WIDENING_SCALE ? LEAST_WIDENING_SCALE : least;

    FP4_TRY(fp4_tensor_alloc(wide, FP4_NVFP4, quantized->rows, quantized->cols));
    if (fp4_mxfp4_to_nvfp4(wide, quantized, t->weight->has_tensor_scale ? scale : 1) == FP4_OK)
        return put_tensor(t, wide);
    return FP4_FAIL(
        t->error, FP4_ERROR_INEXACT,
        "%s: the MXFP4 scales of %s%s do not fit the 18 powers of two that NVFP4 holds, "
        "so values would change",
        t->entry->file, t->entry->name,
        t->job->fused == t->job ? "" : " and the weights fused with it");
}

static fp4_status widen_to_fp8(const task *t, fp4_tensor *wide, const fp4_tensor *quantized)
{
    FP4_TRY(fp4_tensor_alloc(wide, t->weight->format, quantized->rows, quantized->cols));
    if (fp4_mxfp4_to_fp8(wide, quantized, NULL) == FP4_OK)
        return put_tensor(t, wide);
    return FP4_FAIL(
        t->error, FP4_ERROR_INEXACT,
        "%s: in rows %zu to %zu of %s, an FP8 block's MXFP4 scales span more than the %d powers "
        "of two that FP8 holds, so values would change",
        t->entry->file, t->region.row, t->region.row + t->region.rows - 1, t->entry->name,
        FP4_MAX_FP8_SPAN);
}

static fp4_status convert(const task *t, fp4_tensor *quantized)
{
    FP4_TRY(fp4_load_region(quantized, t->job->tensor, t->region, t->error));
    if (t->weight->format == quantized->format)
        return put_tensor(t, quantized);

    fp4_tensor wide;
    const fp4_status status = t->weight->format == FP4_NVFP4 ? widen(t, &wide, quantized)
                                                             : widen_to_fp8(t, &wide, quantized);
    fp4_tensor_free(&wide);
    return status;
}

static fp4_status put_floats(const task *t, fp4_floats *floats)
{
    const fp4_weight *weight = t->weight;
    const size_t size = fp4_types[weight->type].block_bytes;
    const uint64_t matrix = (uint64_t)t->place.expert * weight->rows * weight->cols;
    const fp4_region r = t->place;
    float amax;

    FP4_TRY(fp4_convert_floats(floats, (fp4_dtype)weight->type));
    if ((t->entry->format || t->entry->dtype != floats->dtype) &&
        fp4_measure_amax(&amax, floats->values, floats->dtype, floats->rows, floats->cols,
                         &(fp4_quantize_options){.stride = floats->stride}) != FP4_OK)
        return FP4_FAIL(t->error, FP4_ERROR_NOT_FINITE, "%s: weight %s has values too large for %s",
                        t->entry->file, t->entry->name, fp4_types[weight->type].name);
    if (!weight->is_transposed)
        return put_rows(t, FP4_CODES, (matrix + r.row * weight->cols + r.col) * size,
                        weight->cols * size, floats->values, r.rows, floats->stride, r.cols * size);

    FP4_TRY(fp4_transpose_floats(floats));
    return put_rows(t, FP4_CODES, (matrix + r.col * weight->rows + r.row) * size,
                    weight->rows * size, floats->values, r.cols, floats->stride, r.rows * size);
}

static fp4_status dequantize(const task *t)
{
    fp4_floats floats;
    fp4_status status =
        fp4_load_floats(&floats, t->job->tensor, t->region,
                        (fp4_float_request){(fp4_dtype)t->weight->type, true, t->error});

    if (status == FP4_OK)
        status = put_floats(t, &floats);
    free(floats.allocation);
    return status;
}

static fp4_status copy(const task *t)
{
    const fp4_entry *entry = t->job->replacement ? &t->job->replacement->whole->entry : t->entry;
    const uint8_t *bytes = (const uint8_t *)entry->data + t->region.col;

    fp4_will_read(bytes, t->region.cols);
    FP4_TRY(put(t, FP4_CODES, t->region.col, bytes, t->region.cols));
    fp4_have_read(bytes, t->region.cols);
    return FP4_OK;
}

fp4_status fp4_write_piece(void *destination, fp4_piece *piece, fp4_io_error *error)
{
    const fp4_destination *to = destination;
    const fp4_job *job = piece->job;
    task t = {to,
              to->plan,
              job,
              job->weight,
              &fp4_whole_tensor(job->tensor)->entry,
              piece->region,
              piece->region,
              error};
    fp4_tensor quantized = {0};
    fp4_status status;

    t.place.expert += job->first_expert;
    t.place.row += job->first_row;
    if (job->action == FP4_COPY)
        return copy(&t);
    if (job->replacement)
        status = replace(&t, &quantized);
    else if (job->action == FP4_QUANTIZE)
        status = quantize(&t, &quantized, &piece->errors);
    else if (job->action == FP4_CONVERT)
        status = convert(&t, &quantized);
    else
        status = dequantize(&t);
    fp4_tensor_free(&quantized);
    fp4_release_region(job->tensor, piece->region);
    return status;
}

fp4_status fp4_check_piece(void *destination, const fp4_piece *piece)
{
    fp4_destination *to = destination;

    if (piece->errors.values == 0)
        return FP4_OK;
    fp4_pool_errors(&to->errors, &piece->errors);
    if (!piece->ends_matrix)
        return FP4_OK;
    if (fp4_is_destroyed(&to->errors, piece->job->weight->format))
        return fp4_refuse_destroyed(to->plan, piece->job, piece->region.expert, &to->errors);
    to->errors = (fp4_error_stats){0};
    return FP4_OK;
}
