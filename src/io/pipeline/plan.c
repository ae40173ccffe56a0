#include "io/pipeline/plan.h"

#include "base/version.h"

/* This keeps a tensor scale's reciprocal finite. No block is affected unless all are as tiny. */
#define LEAST_AMAX_TO_INVERT 0x1p-100F

fp4_status fp4_plan_begin(fp4_plan *plan, const fp4_model *model, const fp4_model_options *options,
                          fp4_io_error *error)
{
    *plan = (fp4_plan){.model = model, .error = error, .dtype = fp4_model_dtype(model)};
    fp4_clear_message(error);
    if (options)
        plan->options = *options;
    return model ? fp4_check_reserved(&plan->options.reserved) : FP4_ERROR_NULL_POINTER;
}

fp4_status fp4_plan_end(fp4_plan *plan, fp4_status status)
{
    fp4_store_free(&plan->imatrix);
    fp4_store_free(&plan->calibration);
    fp4_arena_free(&plan->arena);
    return fp4_explained(status, plan->error);
}

fp4_status fp4_plan_aim(fp4_plan *plan, const fp4_layout_class *layout, fp4_reader conventions)
{
    fp4_arena_free(&plan->arena);
    plan->checkpoint = (fp4_checkpoint){plan->model, layout, .conventions = conventions};
    plan->jobs = NULL;
    plan->count = 0;
    plan->keeps_config = false;
    FP4_NEED(plan->choices =
                 fp4_arena_alloc(&plan->arena, plan->model->tensor_count, sizeof(fp4_choice)));
    return FP4_OK;
}

fp4_status fp4_plan_expect(fp4_plan *plan, fp4_format format, fp4_scale_rule rule)
{
    const fp4_format_info *info = fp4_format_describe(format);

    if (!info)
        return FP4_ERROR_UNKNOWN_FORMAT;
    if (!fp4_scale_rule_fits(rule, format))
        return FP4_ERROR_RULE_MISMATCH;
    plan->has_2d_blocks |= info->block_rows > 1 || rule == FP4_SCALE_TILED;
    plan->wants_phase[rule == FP4_SCALE_SEARCH] |= format == FP4_MXFP4_PHASE;
    return FP4_OK;
}

bool fp4_is_side_format(const fp4_plan *plan, fp4_format format)
{
    return format != plan->format && fp4_format_describe(format)->element_bits == 8;
}

fp4_encoding fp4_job_encoding(const fp4_plan *plan, const fp4_job *job)
{
    const fp4_format format = job->weight->format;
    const fp4_scale_rule rule = plan->options.scale_rule;
    const bool takes_rule = fp4_scale_rule_fits(rule, format) && !fp4_is_side_format(plan, format);

    return (fp4_encoding){
        format, takes_rule ? rule : FP4_SCALE_STANDARD, job->weight->has_tensor_scale,
        plan->checkpoint.layout->naming_for(job->weight)->meaning == FP4_MEANS_DIVISOR};
}

fp4_quantize_options fp4_job_options(fp4_encoding encoding, const fp4_job *job, fp4_region region)
{
    fp4_quantize_options options = {encoding.scale_rule, .rotation = job->weight->rotation};

    if (!encoding.has_tensor_scale)
        options.tensor_scale = 1;
    else if (encoding.format == FP4_MXFP4_PHASE)
        options.tensor_scale = job->phases[region.expert][encoding.scale_rule == FP4_SCALE_SEARCH];
    else if (!fp4_format_describe(encoding.format)->has_row_scales ||
             region.cols < job->tensor->entry.cols)
        options.tensor_amax = fp4_job_measure(job, region.expert);
    if (encoding.inverts_scale && options.tensor_amax > 0 &&
        options.tensor_amax < LEAST_AMAX_TO_INVERT)
        options.tensor_amax = LEAST_AMAX_TO_INVERT;
    return options;
}

fp4_status fp4_plan_measure(fp4_plan *plan, fp4_job *job)
{
    const size_t experts = job->tensor->entry.experts;

    FP4_NEED(job->measures = fp4_arena_alloc(&plan->arena, experts, sizeof(float)));
    FP4_NEED(job->typical = fp4_arena_alloc(&plan->arena, experts, sizeof(float)));
    if (plan->wants_phase[0] || plan->wants_phase[1])
        FP4_NEED(job->phases = fp4_arena_alloc(&plan->arena, experts, sizeof *job->phases));
    return FP4_OK;
}

float fp4_job_measure(const fp4_job *job, size_t expert)
{
    if (!job->measures)
        return 0;

    float largest = job->measures[expert];
    for (const fp4_job *other = job->fused; other != job; other = other->fused)
        if (other->measures && other->measures[expert] > largest)
            largest = other->measures[expert];
    return largest;
}

bool fp4_plan_applies_scale(const fp4_plan *plan, const fp4_entry *entry, fp4_format format)
{
    const fp4_layout_class *layout = plan->checkpoint.layout;

    return fp4_format_describe(format)->has_tensor_scale &&
           (!layout->applies_scale || layout->applies_scale(&plan->checkpoint, entry, format));
}

const char *fp4_plan_skip_reason(const fp4_plan *plan, const fp4_entry *entry, fp4_format format)
{
    const fp4_layout_class *layout = plan->checkpoint.layout;
    const fp4_format_info *info = fp4_format_describe(format);
    const bool blocks_along_outputs =
        layout->blocks_along_outputs && layout->blocks_along_outputs(&plan->checkpoint, entry);
    const size_t cols = blocks_along_outputs ? entry->rows : entry->cols;

    /* Only our own layout lets a block of single bytes be short, unless its scale is a float. */
    if (cols % (layout->formats && info->scale_bytes == 1 ? info->block_size
                                                          : fp4_stored_unit(format)) !=
        0)
        return blocks_along_outputs ? "its output size is not a whole number of blocks"
                                    : FP4_RAGGED_BLOCKS;
    if (info->has_row_scales && cols > FP4_REGION_VALUES)
        return "its rows are too long to scale one by one";
    if (fp4_tensor_of(entry)->unknown_member && !layout->takes_unknown_members)
        return "its layer has another tensor, of unknown use";
    return layout->skip_reason ? layout->skip_reason(&plan->checkpoint, entry, format) : NULL;
}

fp4_status fp4_plan_check_understood(const fp4_plan *plan)
{
    const fp4_model *model = plan->model;
    const char *start = plan->quantizes ? "is already quantized, and " : "";
    size_t block_shape[2];

    if (model->config.unknown_setting)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s %shas the setting %s in its config, which libfp4 does not understand",
                        model->path, start, model->config.unknown_setting);
    if (model->foreign && fp4_has_unread_blocks(block_shape, model))
        return FP4_FAIL(
            plan->error, FP4_ERROR_BAD_REQUEST,
            "%s %shas FP8 scales for blocks of %zu x %zu, which libfp4 does not read; a "
            "block's width must be a multiple of 128, or of 32 under E8M0 scales",
            model->path, start, block_shape[0], block_shape[1]);
    if (model->foreign)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "%s %shas %s, in %s, of a quantization that libfp4 does not read",
                        model->foreign->entry.file, start, model->foreign->entry.name,
                        model->foreign->entry.type);
    return FP4_OK;
}

void fp4_plan_report(const fp4_plan *plan)
{
    const fp4_observer *observer = &plan->options.observer;
    const fp4_layout_class *layout = plan->checkpoint.layout;

    for (size_t i = 0; i < plan->model->tensor_count; i++) {
        const fp4_entry *entry = &plan->model->tensors[i].entry;
        const fp4_choice *choice = &plan->choices[i];
        fp4_decision decision = {choice->format, entry->type, choice->reason,
                                 .bytes = choice->bytes, .fused_with = choice->fused_with};

        if (choice->format) {
            decision.type = fp4_format_describe(choice->format)->name;
            decision.is_quantized_anew = choice->action == FP4_QUANTIZE;
            decision.has_tensor_scale = fp4_plan_applies_scale(plan, entry, choice->format);
            decision.blocks_along_outputs = layout->blocks_along_outputs &&
                                            layout->blocks_along_outputs(&plan->checkpoint, entry);
        } else if (choice->action == FP4_DEQUANTIZE) {
            decision.type = fp4_types[plan->dtype].name;
        }
        if (observer->decided)
            observer->decided(observer->context, entry, choice->is_skipped ? choice->reason : NULL);
        if (observer->planned && choice->action != FP4_DROP)
            observer->planned(observer->context, entry, &decision);
    }
}
