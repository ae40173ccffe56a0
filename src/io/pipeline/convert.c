/* Plans the rewriting of a quantized model: as floats, or in another layout. */
#include "io/pipeline/plan.h"

#define NOT_QUANTIZED "not in one of libfp4's formats"

static fp4_status check_quantized(const fp4_plan *plan)
{
    const fp4_model *model = plan->model;

    for (size_t i = 0; i < model->tensor_count; i++)
        if (model->tensors[i].entry.format)
            return plan->keeps_config ? FP4_OK : fp4_plan_check_understood(plan);
    FP4_TRY(fp4_plan_check_understood(plan));
    return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                    "%s has no weight in any of libfp4's formats", model->path);
}

static fp4_status plan_dequantizing(fp4_plan *plan, fp4_dtype dtype)
{
    const fp4_model *model = plan->model;
    bool drops_scales = false;

    if ((unsigned)dtype > FP4_F16)
        return FP4_ERROR_UNKNOWN_DTYPE;
    plan->dtype = dtype;
    FP4_TRY(
        fp4_plan_aim(plan, fp4_most_general_layout(fp4_model_container(model)), FP4_READER_ANY));
    FP4_TRY(check_quantized(plan));

    for (size_t i = 0; i < model->tensor_count; i++) {
        const fp4_model_tensor *tensor = &model->tensors[i];

        plan->choices[i] = (fp4_choice){FP4_COPY, .reason = NOT_QUANTIZED, .is_skipped = true};
        if (tensor->entry.format)
            plan->choices[i] = (fp4_choice){FP4_DEQUANTIZE, .reason = "quantized"};
        else if (model->config.quantization && fp4_is_cache_scale(tensor->entry.name))
            plan->choices[i] = (fp4_choice){FP4_DROP, .reason = "a scale of the KV cache, dropped",
                                            .is_skipped = true};
        drops_scales |= tensor->parts[FP4_INPUT_SCALE] != NULL;
    }
    if (drops_scales)
        fp4_plan_note(plan, "dropped the scales of activations, which only a quantized model uses");
    return fp4_plan_jobs(plan);
}

fp4_status fp4_model_dequantize(fp4_written *written, const char *path, const fp4_model *model,
                                fp4_dtype dtype, const fp4_model_options *options,
                                fp4_io_error *error)
{
    fp4_plan plan;
    fp4_status status = fp4_plan_begin(&plan, model, options, error);

    if (status == FP4_OK)
        status = plan_dequantizing(&plan, dtype);
    return fp4_plan_end(&plan, status == FP4_OK ? fp4_plan_write(written, path, &plan) : status);
}

static bool has_unit_scale(const fp4_model_tensor *tensor)
{
    float scale = 1;

    /* Loading the weight will report one that is not valid. */
    for (fp4_region region = {0}; scale == 1 && region.expert < tensor->entry.experts;
         region.expert++)
        (void)fp4_load_number(&scale, FP4_MEANS_MULTIPLIER, tensor, FP4_TENSOR_SCALE, region, NULL);
    return scale == 1 && !fp4_has_unequal_halves(tensor);
}

/* What the tensor would lose in a format, as the end of a sentence; NULL if nothing. */
static const char *loss(const fp4_plan *plan, const fp4_model_tensor *tensor, fp4_format format)
{
    const fp4_layout_class *layout = plan->checkpoint.layout;
    const fp4_entry *entry = &tensor->entry;
    const bool holds_mxfp4 =
        format == FP4_NVFP4 || format == FP4_FP8_128X128 || format == FP4_FP8_1X128;
    const bool stays = entry->layout == layout->layout;

    if (format != entry->format && (entry->format != FP4_MXFP4 || !holds_mxfp4))
        return "only MXFP4 to nvfp4, fp8_128x128 or fp8_1x128 keeps the values";
    if (!fp4_layout_holds(layout, format))
        return "the layout does not have its format";
    if (entry->rotation.points && !layout->takes_rotations)
        return "the layout has no place for its rotation";
    if (tensor->parts[FP4_COLUMN_SCALES])
        return "the scales of its inputs' columns would be lost; dequantize it instead";
    if (tensor->entry.blocks_along_outputs && !stays)
        return "its blocks run along its outputs";
    if (tensor->parts[FP4_INPUT_SCALE] &&
        (!fp4_has_input_scale(tensor) || (!layout->takes_input_scales && !stays)))
        return "the layout has no place for its input scale";
    if (tensor->parts[FP4_TENSOR_SCALE] && !stays && !fp4_plan_applies_scale(plan, entry, format) &&
        !has_unit_scale(tensor))
        return "the layout has no place for its tensor scale";
    return stays && format == entry->format ? NULL : fp4_plan_skip_reason(plan, entry, format);
}

static fp4_format converted_format(const fp4_plan *plan, const fp4_entry *entry, bool has_mxfp4)
{
    const fp4_layout_class *layout = plan->checkpoint.layout;

    /* In a mixed model, a format is asked of the MXFP4 weights alone. */
    if (plan->format && (entry->format == FP4_MXFP4 || (!has_mxfp4 && fp4_is_fp4(entry->format))))
        return plan->format;
    if (entry->format == FP4_MXFP4 && !fp4_layout_holds(layout, FP4_MXFP4))
        return FP4_NVFP4;
    return entry->format;
}

/* Whether the tensor would be written just as its config describes it now. */
static bool is_unchanged(const fp4_plan *plan, const fp4_model_tensor *tensor, fp4_format format)
{
    const fp4_layout_class *layout = plan->checkpoint.layout;
    const fp4_format_info *info = fp4_format_describe(format);

    return format == tensor->entry.format && tensor->entry.layout == layout->layout &&
           (tensor->entry.rank == 2 || !layout->needs_known_experts) &&
           (!tensor->storage.scale_rows || (tensor->storage.scale_rows == info->block_rows &&
                                            tensor->storage.scale_cols == info->block_size));
}

static fp4_status check_cache(const fp4_plan *plan)
{
    const fp4_config *config = &plan->model->config;
    const fp4_layout_class *layout = plan->checkpoint.layout;

    if (plan->keeps_config ||
        !(config->cache_setting || (config->has_fp8_cache && !layout->cache_scale_name)))
        return FP4_OK;
    return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                    "%s quantizes its KV cache in a way that the %s layout would lose",
                    plan->model->path, layout->name);
}

static fp4_status choose_conversions(fp4_plan *plan)
{
    const fp4_model *model = plan->model;
    bool has_mxfp4 = false;

    for (size_t i = 0; i < model->tensor_count; i++)
        has_mxfp4 |= model->tensors[i].entry.format == FP4_MXFP4;
    plan->keeps_config = true;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const fp4_model_tensor *tensor = &model->tensors[i];
        const fp4_format format = converted_format(plan, &tensor->entry, has_mxfp4);

        plan->choices[i] =
            format ? (fp4_choice){FP4_CONVERT, format, .reason = "quantized"}
                   : (fp4_choice){FP4_COPY, .reason = NOT_QUANTIZED, .is_skipped = true};
        plan->keeps_config &= !format || is_unchanged(plan, tensor, format);
    }
    FP4_TRY(check_quantized(plan));
    FP4_TRY(check_cache(plan));
    plan->checkpoint.has_fp8_cache = model->config.has_fp8_cache;

    for (size_t i = 0; i < model->tensor_count; i++) {
        const fp4_entry *entry = &model->tensors[i].entry;
        const fp4_format format = plan->choices[i].format;
        const char *lost = format ? loss(plan, &model->tensors[i], format) : NULL;

        if (lost)
            return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                            "%s: cannot write the %s weight %s as %s in the %s layout: %s",
                            entry->file, entry->type, entry->name,
                            fp4_format_describe(format)->name, plan->checkpoint.layout->name, lost);
    }
    return FP4_OK;
}

static fp4_status plan_converting(fp4_plan *plan, fp4_format format, fp4_layout layout)
{
    bool has_input_scales = false;

    plan->packs = true;
    plan->format = format;
    if (format)
        FP4_TRY(fp4_plan_expect(plan, format, FP4_SCALE_STANDARD));
    if (!layout && !plan->options.reader)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "converting needs a layout or a reader");
    FP4_TRY(fp4_plan_for_readers(plan, layout, choose_conversions));

    for (fp4_job *job = plan->jobs; job; job = job->next) {
        if (fp4_job_widens(job))
            FP4_TRY(fp4_plan_measure(plan, job));
        has_input_scales |= job->weight->has_input_scale;
    }
    if (plan->model->config.quantizes_activations && !has_input_scales && !plan->keeps_config)
        fp4_plan_note(
            plan,
            "the new config does not ask for activations to be quantized, as the old one did");
    return FP4_OK;
}

fp4_status fp4_model_convert(fp4_written *written, const char *path, const fp4_model *model,
                             fp4_format format, fp4_layout layout, const fp4_model_options *options,
                             fp4_io_error *error)
{
    fp4_plan plan;
    fp4_status status = fp4_plan_begin(&plan, model, options, error);

    if (status == FP4_OK)
        status = plan_converting(&plan, format, layout);
    return fp4_plan_end(&plan, status == FP4_OK ? fp4_plan_write(written, path, &plan) : status);
}
