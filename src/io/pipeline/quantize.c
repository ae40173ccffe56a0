/* Plans the quantizing of a model. */
#include "io/pipeline/damage.h"
#include "io/pipeline/statistics.h"

static bool has_stacks(const fp4_model *model)
{
    for (size_t i = 0; i < model->item_count; i++)
        if (model->items[i].entry.role == FP4_ROLE_LINEAR && model->items[i].entry.rank > 2)
            return true;
    return false;
}

const char *fp4_quantizing_obstacle(const fp4_plan *plan, const fp4_job *job, bool by_name)
{
    const fp4_entry *entry = &job->item->entry;

    if (job->item->parts[FP4_CODES]->type == FP4_TYPE_F64)
        return "float64";
    if (!by_name && plan->takes_only_stacks && entry->rank == 2)
        return "the gpt-oss layout quantizes only experts";
    if (!by_name && plan->layout == FP4_LAYOUT_GGUF && plan->format == FP4_NVFP4 &&
        !fp4_reader_applies_scale(plan, entry))
        return "llama.cpp would apply no tensor scale to it";
    if (!fp4_rotation_fits(plan->options.rotation, entry->cols))
        return "its input size is not a whole number of rotations";
    return fp4_plan_misfit(plan, entry, plan->format);
}

static fp4_layout default_layout(const fp4_plan *plan)
{
    const fp4_model *model = plan->model;
    const fp4_format format = plan->format;

    if (model->store.files->container == FP4_GGUF)
        return FP4_LAYOUT_GGUF;
    if (plan->options.rotation.points)
        return FP4_LAYOUT_LIBFP4;
    if (format == FP4_MXFP4 && model->config.is_gpt_oss)
        return FP4_LAYOUT_GPT_OSS;
    return fp4_layout_holds(FP4_LAYOUT_COMPRESSED_TENSORS, format) ? FP4_LAYOUT_COMPRESSED_TENSORS
                                                                   : FP4_LAYOUT_LIBFP4;
}

void fp4_plan_aim(fp4_plan *plan, fp4_format format, fp4_layout layout)
{
    plan->format = format;
    plan->layout = layout ? layout : default_layout(plan);
    plan->takes_only_stacks = plan->layout == FP4_LAYOUT_GPT_OSS && has_stacks(plan->model);
}

static fp4_status check_layout(const fp4_plan *plan)
{
    FP4_TRY(fp4_plan_check_layout(plan));
    if (!fp4_layout_holds(plan->layout, plan->format))
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST, "the %s layout cannot hold %s",
                        fp4_layout_name(plan->layout), fp4_format_describe(plan->format)->name);
    if (plan->options.rotation.points && plan->layout != FP4_LAYOUT_LIBFP4)
        return FP4_FAIL(plan->error, FP4_ERROR_BAD_REQUEST,
                        "readers of the %s layout would not apply a rotation; only the libfp4 "
                        "layout records one",
                        fp4_layout_name(plan->layout));
    return fp4_rotate(NULL, NULL, FP4_F32, 0, 0, plan->options.rotation, NULL);
}

static fp4_status plan_quantizing(fp4_plan *plan, fp4_format format, fp4_layout layout)
{
    const fp4_format_info *info = fp4_format_describe(format);

    FP4_TRY(fp4_plan_expect(plan, (fp4_candidate){format, plan->options.scale_rule, layout}));
    fp4_plan_aim(plan, format, layout);
    FP4_TRY(check_layout(plan));
    FP4_TRY(fp4_plan_select(plan, fp4_quantizing_obstacle));
    FP4_TRY(fp4_plan_statistics(plan));

    for (fp4_job *job = plan->jobs; job < plan->jobs + plan->count; job++) {
        if (job->action != FP4_QUANTIZE)
            continue;
        job->format = format;
        job->rotation = plan->options.rotation;
        job->is_unscaled = !fp4_reader_applies_scale(plan, &job->item->entry);
        if (info->has_tensor_scale || fp4_has_narrow_range(format))
            FP4_TRY(fp4_plan_measure(plan, job));
    }
    if (plan->layout == FP4_LAYOUT_MLX && info->has_tensor_scale)
        fp4_plan_note(plan, "MLX's layout has no tensor scale, which costs accuracy where weights "
                            "are below about 0.03");
    if (fp4_is_vllm_layout(plan->layout) && has_stacks(plan->model))
        fp4_plan_note(plan, "the experts stay unquantized: the %s layout cannot hold them stacked",
                      fp4_layout_name(plan->layout));
    fp4_plan_warn_of_readers(plan);
    return fp4_plan_fuse(plan);
}

fp4_status fp4_model_quantize(fp4_written *written, const char *path, const fp4_model *model,
                              fp4_format format, fp4_layout layout,
                              const fp4_model_options *options, fp4_io_error *error)
{
    fp4_plan plan;
    fp4_status status = fp4_plan_begin(&plan, model, options, error);

    if (status == FP4_OK)
        status = plan_quantizing(&plan, format, layout);
    return fp4_plan_end(&plan, status == FP4_OK ? fp4_plan_write(written, path, &plan) : status);
}
